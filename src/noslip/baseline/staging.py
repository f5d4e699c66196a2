"""Changing several committed files at once: all of them, or none."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from noslip.core.errors import StorageError
from noslip.core.files import shown


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """Files written to the given folder move into `folder` at the end, which needs no space."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".staged-", dir=folder) as name:
            yield Path(name)
            for draft in sorted(Path(name).iterdir()):
                target = (folder / draft.name).resolve()
                if target.exists():
                    shutil.copymode(target, draft)
                draft.replace(target)
    except (OSError, StorageError) as error:
        cause = error if isinstance(error, OSError) else error.__context__
        why = getattr(cause, "strerror", None) or error
        raise StorageError(
            f"Cannot write to {shown(folder)}: {why}. Nothing was changed."
        ) from None
