"""A suite's cases: a light index in memory, and their content in a spool file."""

import tempfile
import weakref
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from noslip.config.project import DatasetOptions, Project, SuiteOptions
from noslip.core.errors import NoslipError, suggest
from noslip.core.files import digest, shown
from noslip.core.records import Case, to_json
from noslip.datasets.cases import (
    as_row,
    case_from,
    case_hash,
    derived_id,
    label,
    mapped,
    source_columns,
)
from noslip.datasets.documents import json_row
from noslip.datasets.formats import find_files, read_rows, split_sheet
from noslip.datasets.row import Row, column_key

RowAndCase = tuple[Row, Case]

_SPOOL_IN_MEMORY_BYTES = 16 * 2**20
_decoder = msgspec.json.Decoder(Case)


class FileSummary(NamedTuple):
    columns: set[str]  # empty ones too
    ids: list[str]


class Dataset(Sequence[Case]):
    """Cases in the order of their ids, so that the order of a file's rows changes nothing."""

    def __init__(self, cases: Iterable[Case], files: Sequence[Path] = ()) -> None:
        self.files = list(files)
        self._spool = tempfile.SpooledTemporaryFile(_SPOOL_IN_MEMORY_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._spool.close)
        self.fields: set[str] = set()
        self.parts: dict[str, FileSummary] = {}  # by file, when there are several
        self.has_graders = False
        index, end = [], 0
        for case in cases:
            self.fields.update(case.fields)
            self.has_graders |= bool(case.graders)
            start, end = end, end + self._spool.write(to_json(case))
            index.append((case.id, case_hash(case), start, end, case.slice, case.tags, case.split))
        index.sort(key=itemgetter(0))
        self.ids: list[str] = [entry[0] for entry in index]
        self.hashes: list[str] = [entry[1] for entry in index]
        self._starts = [entry[2] for entry in index]
        self._ends = [entry[3] for entry in index]
        self.slices: list[str | None] = [entry[4] for entry in index]
        self.tags: list[tuple[str, ...]] = [entry[5] for entry in index]
        self.held_out: list[bool] = [entry[6] == "holdout" for entry in index]
        self.positions = {case_id: position for position, case_id in enumerate(self.ids)}
        self._groups: dict[str, dict[str, list[int]]] = {}

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, position: int) -> Case:  # type: ignore[override]
        """A fresh copy each time, so an agent that edits its input spoils no other sample."""
        start = self._spool.seek(self._starts[position])
        return _decoder.decode(self._spool.read(self._ends[position] - start))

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
        part = Dataset((self[self.positions[i]] for i in ids if i in self.positions), self.files)
        part.hashes = [self.hashes[self.positions[i]] for i in part.ids]  # graders add to them
        return part


def dataset_options(source: str | DatasetOptions) -> DatasetOptions:
    return DatasetOptions(path=source) if isinstance(source, str) else source


def load_dataset(source: str | DatasetOptions, root: Path) -> Dataset:
    options = dataset_options(source)
    paths = find_files(root, options.path)
    files = [split_sheet(path)[0] for path in paths]
    parts: defaultdict[str, FileSummary] = defaultdict(lambda: FileSummary(set(), []))

    def cases() -> Iterator[Case]:
        for row, case in read_cases(paths, options):
            if len(paths) > 1:
                parts[row.file].columns.update(row.columns or row.values)
                parts[row.file].ids.append(case.id)
            yield case

    dataset = Dataset(cases(), files)
    if len(dataset.positions) < len(dataset):
        pairs = with_unique_ids(lambda: read_cases(paths, options))
        dataset = Dataset(distinct_cases(pairs), files)
    if not dataset:
        raise NoslipError(
            f"{shown(root / options.path)} holds no cases, so there is nothing to measure."
        )
    for file, (names, ids) in parts.items():
        header = Row("", 0, {column_key(name): True for name in names if name})
        dataset.parts[file] = FileSummary(set(mapped(header, options.columns)), ids)
    return dataset


def dataset_from_rows(rows: Iterable[Mapping[str, Any] | Case], place: str) -> Dataset:
    """Cases that are given in Python. Each is read as the line of a .jsonl file would be."""
    pairs = []
    for number, given in enumerate(rows, 1):
        text = to_json(as_row(given) if isinstance(given, Case) else given).decode()
        row = json_row(text, place, number, "case")
        pairs.append((row, case_from(row, {})))
    if not pairs:
        raise NoslipError(f"{place}: the dataset holds no cases, so there is nothing to measure.")
    return Dataset(distinct_cases(with_unique_ids(lambda: pairs)))


def read_cases(paths: Iterable[Path], options: DatasetOptions) -> Iterator[RowAndCase]:
    """Each case with the row that it came from, in the files' order."""
    columns, wanted = options.columns, source_columns(options.columns)
    present: set[str] = set()
    for path in paths:
        for row in read_rows(path, wanted):
            if wanted:
                present.update(row.values)
            yield row, case_from(row, columns)
    present = set(map(column_key, present))
    for name in wanted if present else ():
        if column_key(name) not in present:
            raise NoslipError(f'{options.path} has no "{name}". {suggest(name, present)}')


def with_unique_ids(read: Callable[[], Iterable[RowAndCase]]) -> Iterator[RowAndCase]:
    """Where different cases derive the same id from their input, each gets its hash appended."""
    contents: dict[str, set[str]] = {}
    for _, case in read():
        if case.id == derived_id(case.input):
            contents.setdefault(case.id, set()).add(case_hash(case))
    for row, case in read():
        clash = len(contents.get(case.id, ())) > 1
        yield row, replace(case, id=f"{case.id}-{case_hash(case)[:6]}") if clash else case


def distinct_cases(pairs: Iterable[RowAndCase]) -> Iterator[Case]:
    """A row without an id that only repeats another is the same case. Other clashes are errors."""
    first: dict[str, tuple[str, int, str]] = {}
    for row, case in pairs:
        if case.id not in first:
            first[case.id] = row.file, row.line, full_hash(case)
            yield case
            continue
        file, line, content = first[case.id]
        if not case.id.startswith(derived_id(case.input)) or content != full_hash(case):
            elsewhere = "" if file == row.file else f" of {file}"
            raise row.error(
                f'the id "{case.id}" is already used on {row.unit} {line}{elsewhere}.\n'
                "Cases are matched to the baseline by id, so give one of them another. "
                "A case without an id gets one from its input."
            )


def full_hash(case: Case) -> str:
    """Unlike `case_hash`, it also covers the slice, tags and split."""
    return digest([case_hash(case), case.slice, case.tags, case.split])


def dataset_files(project: Project) -> Iterator[Path]:
    for suite in project.suites().values():
        with suppress(NoslipError):  # which that suite will report
            pattern = dataset_options(suite.parse(SuiteOptions).dataset).path
            yield from (split_sheet(path)[0] for path in find_files(project.root, pattern))
