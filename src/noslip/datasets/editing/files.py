"""An edit is made on a copy and read back. Only if that is as intended does it replace the file."""

import codecs
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from noslip.core.errors import NoslipError
from noslip.core.files import digest, reading, replacing, shown
from noslip.datasets.cases import canonical, mapped
from noslip.datasets.editing import Edit, Values, documents, tables
from noslip.datasets.formats import format_of, header_names, read_rows, split_sheet
from noslip.datasets.row import Row, column_key


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Hold this from reading a dataset to saving it, so that two edits cannot lose each other."""
    name = f"noslip-{digest(str(path.resolve()))}.lock"  # not beside the file, which is in git
    with FileLock(Path(tempfile.gettempdir(), name), mode=0o666):
        yield


def edited(path: Path, edit: Edit, columns: Collection[str] = ()) -> bytes:
    """The file's new content. A file that does not exist counts as empty."""
    file = split_sheet(path)[0]
    rows = list(read_rows(path, columns)) if file.exists() else []
    content = _content(path, rows, edit, columns)
    intended = [mapped(row) for row in rows] + [{} for _ in edit.additions]
    for index, values in (*edit.changes.items(), *enumerate(edit.additions, len(rows))):
        intended[index] |= {column_key(k): v for k, v in values.items() if v not in (None, "")}
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, file.name).write_bytes(content)
        try:
            found = [mapped(row) for row in read_rows(Path(scratch, path.name), columns)]
        except NoslipError:
            found = []
    if len(found) != len(intended) or not all(map(_equivalent, found, intended)):
        raise NoslipError(
            f"{shown(file)} cannot be edited without disturbing its other content, so it is "
            "unchanged. Make the edit by hand, or keep the cases in JSON Lines."
        )
    return content


def save(path: Path, content: bytes) -> None:
    with replacing(split_sheet(path)[0]) as file:
        file.write(content)


def _content(path: Path, rows: list[Row], edit: Edit, columns: Collection[str]) -> bytes:
    kind, names = format_of(path), header_names(columns)
    if kind == "workbook":
        return tables.edit_workbook(*split_sheet(path), rows, edit, names)
    text, mark = "", b""
    if path.exists():
        with reading(path) as file, path.open("rb") as raw:
            text, mark = file.read(), raw.read(3)
    if kind == "delimited":
        text = tables.edit_delimited(path, text, rows, edit, names)
    elif kind == "yaml":
        text = documents.edit_yaml(path, text, edit)
    else:
        text = documents.edit_json(path, text, rows, edit)
    return text.encode("utf-8-sig" if mark == codecs.BOM_UTF8 else "utf-8")


def _equivalent(one: Values, other: Values) -> bool:
    return one == other or (
        one.keys() == other.keys() and all(canonical(one[k]) == canonical(other[k]) for k in one)
    )
