"""A suite's cases: a light index in memory, and their content in a spool file."""

import tempfile
import weakref
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

import msgspec

from noslip.config.project import DatasetOptions
from noslip.datasets.cases import case_from, case_hash, label
from noslip.datasets.rows import Row, column_key, read_rows
from noslip.errors import NoslipError, suggest
from noslip.files import shown
from noslip.records import Case, to_json

_SPOOL_IN_MEMORY_BYTES = 16 * 2**20
_decoder = msgspec.json.Decoder(Case)


class Dataset(Sequence[Case]):
    """Cases in the order of their ids, so that the order of a file's rows changes nothing."""

    def __init__(self, cases: Iterable[Case], files: Sequence[Path] = ()) -> None:
        self.files = list(files)
        self._spool = tempfile.SpooledTemporaryFile(_SPOOL_IN_MEMORY_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._spool.close)
        self.fields: set[str] = set()
        self.has_expected = self.has_graders = False
        index = sorted(self._add(case) for case in cases)
        self.ids: list[str] = [entry[0] for entry in index]
        self.hashes: list[str] = [entry[1] for entry in index]
        self._extents = [entry[2] for entry in index]
        self.slices: list[str | None] = [entry[3] for entry in index]
        self.tags: list[tuple[str, ...]] = [entry[4] for entry in index]
        self.held_out: list[bool] = [entry[5] for entry in index]
        self.positions = {case_id: position for position, case_id in enumerate(self.ids)}
        self._groups: dict[str, dict[str, list[int]]] = {}

    def _add(
        self, case: Case
    ) -> tuple[str, str, tuple[int, int], str | None, tuple[str, ...], bool]:
        self.fields.update(case.fields)
        self.has_expected |= case.expected is not None
        self.has_graders |= bool(case.graders)
        extent = self._spool.tell(), self._spool.write(to_json(case))
        return case.id, case_hash(case), extent, case.slice, case.tags, case.held_out

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, position: int) -> Case:  # type: ignore[override]
        """A fresh copy each time, so an agent that edits its input spoils no other sample."""
        start, size = self._extents[position]
        self._spool.seek(start)
        return _decoder.decode(self._spool.read(size))

    def groups(self, field: str) -> dict[str, list[int]]:
        """The positions of the cases under each value of a field. A list is several values."""
        if field not in self._groups:
            indexed: dict[str, Iterable[object]] = {"slice": self.slices, "tags": self.tags}
            values = indexed.get(field) or (case.get(column_key(field)) for case in self)
            groups: dict[str, list[int]] = {}
            for position, value in enumerate(values):
                for part in set(map(label, value if isinstance(value, list | tuple) else [value])):
                    if part is not None:
                        groups.setdefault(part, []).append(position)
            self._groups[field] = dict(sorted(groups.items()))
        return self._groups[field]

    def only(self, ids: Collection[str]) -> "Dataset":
        return Dataset((self[self.positions[i]] for i in ids if i in self.positions), self.files)


def load_dataset(source: str | DatasetOptions, root: Path) -> Dataset:
    options = DatasetOptions(path=source) if isinstance(source, str) else source
    path = root / options.path
    dataset = Dataset(_cases(read_rows(path), options), [path])
    if not dataset:
        raise NoslipError(f"{shown(path)} holds no cases, so there is nothing to measure.")
    return dataset


def _cases(rows: Iterable[Row], options: DatasetOptions) -> Iterator[Case]:
    first_lines: dict[str, int] = {}
    columns: set[str] = set()
    for row in rows:
        case = case_from(row, options.columns)
        if case.id in first_lines:
            raise row.error(
                f'the id "{case.id}" is already used on line {first_lines[case.id]}.\n'
                "Cases are matched to the baseline by id, so give one of them another. "
                "A case without an id gets one from its input."
            )
        first_lines[case.id] = row.line
        columns.update(row.values)
        yield case
    present = set(map(column_key, columns))
    for source in options.columns.values() if first_lines else ():
        for name in [source] if isinstance(source, str) else source:
            if column_key(name) not in present:
                raise NoslipError(f'{options.path} has no "{name}". {suggest(name, present)}')
