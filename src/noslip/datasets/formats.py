"""Rows from a file in any of the supported formats, or from all the files that a glob names."""

import glob
from collections.abc import Collection, Iterator
from pathlib import Path

from noslip.core.errors import NoslipError
from noslip.core.files import shown
from noslip.datasets.documents import json_rows, yaml_rows
from noslip.datasets.row import Row, column_key
from noslip.datasets.table import delimited_rows

FORMATS = {
    ".jsonl": "json",
    ".ndjson": "json",
    ".json": "json",
    ".yaml": "yaml",
    ".yml": "yaml",
    ".csv": "delimited",
    ".tsv": "delimited",
    ".xlsx": "workbook",
}
_USUAL_COLUMNS = frozenset({"id", "input", "expected", "slice", "case", "output", "score"})


class NoFiles(NoslipError):
    """A folder or glob holds no file of cases."""


def split_sheet(path: Path) -> tuple[Path, str | None]:
    """`cases.xlsx#Refunds` names one sheet of a workbook."""
    end = path.name.lower().find(".xlsx#") + len(".xlsx")
    if end < len(".xlsx"):
        return path, None
    return path.with_name(path.name[:end]), path.name[end + 1 :]


def format_of(path: Path) -> str:
    suffix = split_sheet(path)[0].suffix.lower()
    if suffix not in FORMATS:
        raise NoslipError(f"{shown(path)}: the name must end in one of {', '.join(FORMATS)}.")
    return FORMATS[suffix]


def header_names(columns: Collection[str]) -> frozenset[str]:
    return _USUAL_COLUMNS | set(map(column_key, columns))


def read_rows(path: Path, columns: Collection[str] = ()) -> Iterator[Row]:
    """`columns` are names that the caller expects; they tell a table's header from its title."""
    match format_of(path):
        case "json":
            return json_rows(path)
        case "yaml":
            return yaml_rows(path)
        case "delimited":
            return delimited_rows(path, header_names(columns))
    from noslip.datasets.workbook import workbook_rows  # zipfile is slow to import

    return workbook_rows(*split_sheet(path), header_names(columns))


def find_files(root: Path, pattern: str) -> list[Path]:
    """The file itself, or the files in a folder or under a glob, in a fixed order."""
    path = root / pattern
    if path.is_dir():
        found = [file for file in path.iterdir() if file.suffix.lower() in FORMATS]
    elif path.exists() or set("*?[").isdisjoint(pattern):
        return [path]
    else:
        names = glob.glob(pattern, root_dir=root, recursive=True)  # noqa: PTH207 (may be absolute)
        found = [root / name for name in names]
    # Excel keeps a lock file beside an open workbook.
    if files := sorted(f for f in found if f.is_file() and not f.name.startswith(("~$", "."))):
        return files
    raise NoFiles(f"No file of cases matches {shown(path)}.")
