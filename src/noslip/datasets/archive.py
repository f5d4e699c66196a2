"""Zip files, which is what workbooks and Inspect's logs are."""

import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from noslip.core.errors import NoslipError
from noslip.core.files import shown
from noslip.datasets.limits import MIB, check_size


@contextmanager
def opened_zip(
    path: Path, kind: str, limit: int, reader: Callable[[Path], Any] = zipfile.ZipFile
) -> Iterator[zipfile.ZipFile]:
    """`limit` is on the unpacked size. No member can be read past the size that it states."""
    check_size(path, limit)
    try:
        with reader(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > limit:
                raise NoslipError(
                    f"{shown(path)} unpacks to over the limit of {limit // MIB:,} MiB."
                )
            yield archive
    except NoslipError:
        raise
    except Exception as error:  # zipfile, zlib and XML readers have no common base for damage
        raise NoslipError(
            f"{shown(path)} is not {kind}, or is damaged or locked with a password ({error})."
        ) from None
