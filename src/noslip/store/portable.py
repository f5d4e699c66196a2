"""The portable run: one `.jsonl` file that holds all that the store knows of a run.

The first line is the result. Each suite follows with its table, then each case before its
samples. The last line counts the samples, so a file that was cut short is never read as a
smaller run.
"""

import re
from collections.abc import Iterator, Sized
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from noslip.core.errors import LocatedError, NoslipError
from noslip.core.files import reading, replacing, shown
from noslip.core.masking import MASK
from noslip.core.records import Case, Sample, to_json
from noslip.core.results import CaseTable, RunResult
from noslip.store.held_out import forget_held_out
from noslip.store.privacy import with_default_masked_flag
from noslip.store.runs import Store, TemporaryStore

FORMAT = 1
MAX_LINE_CHARACTERS = 2**28  # the table of a million cases fits
_BATCH_LINES = 1000


class RunLine(Struct, tag_field="kind", tag="noslip-run"):
    format: int
    result: RunResult
    setup: Any = None


class SuiteLine(Struct, tag_field="kind", tag="suite"):
    """The cases and samples that follow are this suite's."""

    name: str
    table: CaseTable


class CaseLine(Struct, tag_field="kind", tag="case"):
    """Held-out cases have none."""

    case: Case


class SampleLine(Struct, tag_field="kind", tag="sample"):
    sample: Sample


class _EndLine(Struct, tag_field="kind", tag="end"):
    samples: int


Line = RunLine | SuiteLine | CaseLine | SampleLine
_lines = msgspec.json.Decoder(Line | _EndLine)


def stored_lines(store: Store, result: RunResult) -> Iterator[Line]:
    """The lines of a stored run, as `read_run` would read them from its file."""
    yield RunLine(FORMAT, result, store.setup(result.id))
    for suite in result.suites:
        if (table := store.table(result.id, suite.name)) is None:
            continue
        yield SuiteLine(suite.name, table)
        # A case that is held out today may be in the store from a time when it was not.
        unwritten = {case: at for at, case in enumerate(table.ids) if not table.held_out[at]}
        for sample in store.samples(result.id, suite.name):
            at = unwritten.pop(sample.case, None)
            if at is not None and (case := store.case(table.hashes[at])):
                yield CaseLine(replace(case, id=sample.case, slice=table.slices[at]))
            yield SampleLine(sample)


def write_run(store: Store, result: RunResult, path: Path) -> None:
    samples = 0
    with replacing(path) as file:
        for line in stored_lines(store, result):
            samples += isinstance(line, SampleLine)
            file.write(to_json(line) + b"\n")
        file.write(to_json(_EndLine(samples)) + b"\n")


def is_run(path: Path) -> bool:
    with reading(path) as file:
        return '"noslip-run"' in file.readline(40)


def read_run(path: Path) -> Iterator[Line]:
    """Streamed, so read to the end before trusting any of it."""
    samples = 0
    known: set[str] = set()
    with reading(path) as file:
        for number, text in enumerate(iter(lambda: file.readline(MAX_LINE_CHARACTERS), ""), 1):
            try:
                if number == 1:
                    _check_header(path, text)
                line = _lines.decode(text)
            except (msgspec.DecodeError, RecursionError) as error:
                raise _damaged(path, number, str(error)) from None
            if isinstance(line, _EndLine):
                if line.samples != samples or file.read(2**16).strip():
                    raise _damaged(path, number, "lines were added or removed")
                return
            if isinstance(line, SuiteLine):
                if not _has_equal_columns(line.table):
                    raise _damaged(path, number, "the table's columns differ in length")
                if not re.fullmatch(r"\w[\w-]*", line.name):  # promotion makes a file name of it
                    raise _damaged(path, number, "that is no suite's name")
                known = set(line.table.ids)
            elif isinstance(line, SampleLine):
                if line.sample.case not in known:
                    raise _damaged(path, number, "the sample is of no known case")
                if MASK in text:
                    line.sample = with_default_masked_flag(line.sample)
                samples += 1
            yield line
    raise NoslipError(f"{shown(path)} was cut short. Write it again with `noslip report -o`.")


def import_run(store: Store, path: Path) -> str:
    """Put a portable run in the store, unless it is there already, and return its id."""
    header, *_ = (line for line in read_run(path) if isinstance(line, RunLine))  # checks it all
    result = header.result
    if any(run.id == result.id and run.verdict for run in store.runs()):
        return result.id
    store.begin_run(result.id, result.config, result.started, result.tier, header.setup)
    suite, hashes, lines = 0, dict[str, str](), read_run(path)
    while batch := list(islice(lines, _BATCH_LINES)):
        samples, cases = [], []
        for line in batch:
            match line:
                case SuiteLine(name=name, table=table):
                    suite = store.begin_suite(result.id, name)
                    store.finish_suite(result.id, name, table)
                    forget_held_out(store, result.id, name, table)
                    hashes = dict(zip(table.ids, table.hashes, strict=True))
                case CaseLine(case=case) if case.id in hashes:
                    cases.append((hashes[case.id], to_json(case)))
                case SampleLine(sample=sample):
                    samples.append((suite, sample.case, sample.repeat, to_json(sample)))
        store.add_samples(samples, cases)
    store.finish_run(result)
    return result.id


def open_run_file(path: Path) -> tuple[Store, RunResult]:
    """Loads a portable run into a temporary store, so that it can be read by case."""
    store = TemporaryStore()
    return store, store.result(import_run(store, path))


def _check_header(path: Path, text: str) -> None:
    header = msgspec.json.decode(text, type=dict[str, Any])
    if header.get("kind") != "noslip-run":
        raise NoslipError(f"{shown(path)} is not a run that `noslip run -o FILE.jsonl` wrote.")
    if isinstance(version := header.get("format"), int) and version > FORMAT:
        raise NoslipError(
            f"{shown(path)} has format {version}, from a newer noslip. This one reads up to "
            f"format {FORMAT}: upgrade it."
        )


def _has_equal_columns(table: CaseTable) -> bool:
    columns: list[Sized] = [table.hashes, table.slices, table.held_out, *table.evidence.values()]
    return all(len(column) == len(table.ids) for column in columns)


def _damaged(path: Path, line: int, cause: str) -> NoslipError:
    return LocatedError(f"{shown(path)}, line {line}: the run is damaged ({cause}).")
