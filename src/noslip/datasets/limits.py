"""How large a file of cases may be. Each limit lies well above real use."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from noslip.core.errors import NoslipError
from noslip.core.files import shown

MIB = 2**20
MAX_STREAMED_BYTES = 2048 * MIB  # JSONL, CSV and TSV, which are read a row at a time
MAX_WHOLE_BYTES = 256 * MIB  # JSON, and what a workbook unpacks to
MAX_CASE_CHARACTERS = 16 * MIB
MAX_DEPTH = 100

TOO_LARGE = f"the case is over the limit of {MAX_CASE_CHARACTERS // MIB} MiB."
TOO_DEEP = f"nested over the limit of {MAX_DEPTH} levels."


def check_size(path: Path, limit: int, advice: str = "Split it into several files.") -> None:
    try:
        size = path.stat().st_size
    except OSError as error:
        raise NoslipError(f"Cannot read {shown(path)}: {error.strerror}.") from None
    if size > limit:
        raise NoslipError(
            f"{shown(path)} is over the limit of {limit // MIB:,} MiB for its format. {advice}"
        )


def may_be_deep(json_text: str) -> bool:
    """A quick look that spares nearly every case the walk in `exceeded_limit`."""
    return len(json_text) > MAX_DEPTH and json_text.count("[") + json_text.count("{") > MAX_DEPTH


def exceeded_limit(value: Any) -> str | None:
    """Which limit one case's data is past, if any."""
    level, characters = [value], 0
    for _ in range(MAX_DEPTH + 1):
        below: list[Any] = []
        for item in level:
            if isinstance(item, str):
                characters += len(item)
            elif isinstance(item, dict):
                below += item.values()
            elif isinstance(item, list):
                below += item
        if characters > MAX_CASE_CHARACTERS:
            return TOO_LARGE
        if not (level := below):
            return None
    return TOO_DEEP


@contextmanager
def opened_zip(path: Path, kind: str, limit: int, reader: Callable[[Path], Any]) -> Iterator[Any]:
    """`reader` is a `ZipFile` class. `limit` is on the unpacked size, which that class enforces."""
    check_size(path, limit)
    try:
        with reader(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > limit:
                size = f"{limit // MIB:,} MiB"
                raise NoslipError(f"{shown(path)} unpacks to over the limit of {size}.")
            yield archive
    except NoslipError:
        raise
    except Exception as error:  # zipfile, zlib and XML readers have no common base for damage
        raise NoslipError(
            f"{shown(path)} is not {kind}, or is damaged or locked with a password ({error})."
        ) from None
