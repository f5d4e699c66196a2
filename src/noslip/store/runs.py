"""Runs, their samples, and the cases that they ran."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import msgspec

from noslip.errors import NoslipError
from noslip.records import Case, Sample, to_json
from noslip.results import CaseTable, Result
from noslip.store.database import FOLDER, connect, storage_errors

MIGRATIONS = {
    "first": """
        CREATE TABLE runs (
            number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE,
            config TEXT NOT NULL, started TEXT NOT NULL, tier TEXT NOT NULL,
            setup BLOB NOT NULL, verdict TEXT, result BLOB, promoted INTEGER NOT NULL DEFAULT 0);
        CREATE TABLE suites (
            number INTEGER PRIMARY KEY AUTOINCREMENT, run TEXT NOT NULL, name TEXT NOT NULL,
            case_table BLOB, UNIQUE (run, name));
        CREATE TABLE samples (
            suite INTEGER NOT NULL, case_id TEXT NOT NULL, repeat INTEGER NOT NULL,
            sample BLOB NOT NULL, UNIQUE (suite, case_id, repeat));
        CREATE TABLE cases (hash TEXT PRIMARY KEY, content BLOB NOT NULL)
    """
}

_samples = msgspec.json.Decoder(Sample)


class StoredRun(NamedTuple):
    id: str
    config: str
    started: str
    tier: str
    verdict: str | None  # None while it runs, and after it was killed
    promoted: bool


class Store:
    def __init__(self, root: Path) -> None:
        self.path = root / FOLDER / "runs.db"
        self._db = connect(self.path, MIGRATIONS)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._db.close()

    def _read(self, sql: str, *values: Any) -> Iterator[Any]:
        with storage_errors(self.path):
            yield from self._db.execute(sql, values)

    def _one(self, sql: str, *values: Any) -> Any:
        return next((row[0] for row in list(self._read(sql, *values))), None)

    def _write(self, *statements: tuple[str, Iterable[Sequence[Any]]]) -> None:
        with storage_errors(self.path), self._db:
            for sql, rows in statements:
                self._db.executemany(sql, rows)

    def begin_run(self, run: str, config: str, started: str, tier: str, setup: Any) -> None:
        """`setup` is what a later process must know to carry the run on."""
        sql = "INSERT OR IGNORE INTO runs (id, config, started, tier, setup) VALUES (?,?,?,?,?)"
        self._write((sql, [(run, config, started, tier, to_json(setup))]))

    def begin_suite(self, run: str, suite: str) -> int:
        self._write(("INSERT OR IGNORE INTO suites (run, name) VALUES (?, ?)", [(run, suite)]))
        return int(self._suite(run, suite))

    def _suite(self, run: str, suite: str) -> Any:
        return self._one("SELECT number FROM suites WHERE run = ? AND name = ?", run, suite)

    def add_samples(
        self,
        samples: Sequence[tuple[int, str, int, bytes]],
        cases: Sequence[tuple[str, bytes]],
        masked_cases: Sequence[tuple[str, bytes]] = (),
    ) -> None:
        """One transaction. A sample that was tried again replaces its earlier try."""
        self._write(
            ("INSERT OR REPLACE INTO samples VALUES (?, ?, ?, ?)", samples),
            ("INSERT OR IGNORE INTO cases VALUES (?, ?)", cases),
            ("INSERT OR REPLACE INTO cases VALUES (?, ?)", masked_cases),
        )

    def finish_suite(self, run: str, suite: str, table: CaseTable) -> None:
        sql = "UPDATE suites SET case_table = ? WHERE run = ? AND name = ?"
        self._write((sql, [(to_json(table), run, suite)]))

    def finish_run(self, result: Result) -> None:
        sql = "UPDATE runs SET verdict = ?, result = ? WHERE id = ?"
        self._write((sql, [(result.verdict, to_json(result), result.id)]))

    def mark_promoted(self, run: str) -> None:
        self._write(("UPDATE runs SET promoted = 1 WHERE id = ?", [(run,)]))

    def runs(self, config: str | None = None) -> list[StoredRun]:
        """The newest first."""
        rows = self._read(
            "SELECT id, config, started, tier, verdict, promoted FROM runs"
            " WHERE config = coalesce(?, config) ORDER BY number DESC",
            config,
        )
        return [StoredRun(*row) for row in rows]

    def find(self, reference: str = "latest", config: str | None = None) -> StoredRun:
        """A run by `latest`, its id, or the start or end of its id."""
        runs = self.runs(config)
        if not runs:
            raise NoslipError("No run is stored here yet. Start with `noslip run`.")
        if reference == "latest":
            return runs[0]
        found = [run for run in runs if run.id.startswith(reference) or run.id.endswith(reference)]
        if len(found) != 1:
            raise NoslipError(
                f'"{reference}" fits {len(found)} stored runs. The latest is {runs[0].id}.'
            )
        return found[0]

    def setup(self, run: str) -> Any:
        return msgspec.json.decode(self._one("SELECT setup FROM runs WHERE id = ?", run))

    def result(self, run: str) -> Result:
        stored = self._one("SELECT result FROM runs WHERE id = ?", run)
        if stored is None:
            raise NoslipError(f"Run {run} has not finished. `noslip run --resume` carries it on.")
        return msgspec.json.decode(stored, type=Result)

    def table(self, run: str, suite: str) -> CaseTable | None:
        stored = self._one("SELECT case_table FROM suites WHERE run = ? AND name = ?", run, suite)
        return None if stored is None else msgspec.json.decode(stored, type=CaseTable)

    def samples(self, run: str, suite: str, case: str | None = None) -> Iterator[Sample]:
        """Streamed by case id and repeat. Of a held-out case, only the scores were stored."""
        one_case = () if case is None else (case,)
        rows = self._read(
            f"SELECT sample FROM samples WHERE suite = ? {'AND case_id = ?' * len(one_case)}"
            " ORDER BY case_id, repeat",
            self._suite(run, suite),
            *one_case,
        )
        return (_samples.decode(row[0]) for row in rows)

    def case(self, content_hash: str) -> Case | None:
        """A case's content; its id and slice are the run's to give. None if it is held out."""
        stored = self._one("SELECT content FROM cases WHERE hash = ?", content_hash)
        return None if stored is None else msgspec.json.decode(stored, type=Case)
