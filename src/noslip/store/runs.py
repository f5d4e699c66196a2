"""Runs, their samples, and the cases that they ran."""

import sqlite3
import weakref
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

import msgspec

from noslip.core.errors import NoslipError
from noslip.core.files import shown
from noslip.core.masking import MASK
from noslip.core.records import Case, Sample, to_json
from noslip.core.results import CaseTable, RunResult
from noslip.store.database import FOLDER, Database, connect, connect_when_full, storage_errors
from noslip.store.disk_space import shrink
from noslip.store.privacy import with_default_masked_flag
from noslip.store.rewriting import keep_reserve, size_on_disk

T = TypeVar("T")

COMPARISONS = "compare"  # the config name of the runs that `noslip compare` stores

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


class _Hashes(msgspec.Struct):
    """The part of a `CaseTable` that says which cases it has."""

    hashes: list[str]


class Store(Database):
    def __init__(self, root: Path, *, to_prune: bool = False) -> None:
        self.root, path = root, root / FOLDER / "runs.db"
        super().__init__(path, (connect_when_full if to_prune else connect)(path, MIGRATIONS))

    @classmethod
    def existing(cls, config: Path) -> Self:
        """The store of a config file or its folder, for commands that must not create one."""
        root = config if config.is_dir() else config.parent
        if not (root / FOLDER).is_dir():
            raise NoslipError(
                f"No run is stored in {shown(root.absolute() / FOLDER)} yet. "
                "Start with `noslip run`, or name a config with -c."
            )
        return cls(root.resolve())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _load(self, shape: type[T], sql: str, *values: Any) -> T | None:
        """Decodes the JSON that the query selects, if there is any."""
        with storage_errors(self.path):
            stored = self.one(sql, *values)
            return None if stored is None else msgspec.json.decode(stored, type=shape)

    def begin_run(self, run: str, config: str, started: str, tier: str, setup: Any = None) -> None:
        """`setup` is what a later process needs to resume the run."""
        sql = "INSERT OR IGNORE INTO runs (id, config, started, tier, setup) VALUES (?,?,?,?,?)"
        self.write((sql, [(run, config, started, tier, to_json(setup))]))

    def begin_suite(self, run: str, suite: str) -> int:
        self.write(("INSERT OR IGNORE INTO suites (run, name) VALUES (?, ?)", [(run, suite)]))
        return int(self._suite(run, suite))

    def _suite(self, run: str, suite: str) -> Any:
        return self.one("SELECT number FROM suites WHERE run = ? AND name = ?", run, suite)

    def add_samples(
        self,
        samples: Sequence[tuple[int, str, int, bytes]],
        cases: Sequence[tuple[str, bytes]],
        masked_cases: Sequence[tuple[str, bytes]] = (),
    ) -> None:
        """One transaction. A sample that was tried again replaces its earlier try."""
        self.write(
            ("INSERT OR REPLACE INTO samples VALUES (?, ?, ?, ?)", samples),
            ("INSERT OR IGNORE INTO cases VALUES (?, ?)", cases),
            ("INSERT OR REPLACE INTO cases VALUES (?, ?)", masked_cases),
        )

    def remove_samples(self, run: str, suite: str, places: Iterable[tuple[str, int]]) -> None:
        number, sql = self._suite(run, suite), "DELETE FROM samples WHERE (suite, case_id, repeat)"
        self.write((f"{sql} = (?, ?, ?)", [(number, *place) for place in places]))

    def finish_suite(self, run: str, suite: str, table: CaseTable) -> None:
        sql = "UPDATE suites SET case_table = ? WHERE run = ? AND name = ?"
        self.write((sql, [(to_json(table), run, suite)]))

    def finish_run(self, result: RunResult) -> None:
        sql = "UPDATE runs SET verdict = ?, result = ? WHERE id = ?"
        self.write((sql, [(result.verdict, to_json(result), result.id)]))
        if not isinstance(self, TemporaryStore):  # which is never pruned
            keep_reserve(self.path)

    def mark_promoted(self, run: str) -> None:
        self.write(("UPDATE runs SET promoted = 1 WHERE id = ?", [(run,)]))

    def runs(self, config: str | None = None) -> list[StoredRun]:
        """The newest first."""
        rows = self.read(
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
            fits = f"{len(found)} stored runs" if found else "no stored run"
            raise NoslipError(f'"{reference}" fits {fits}. The latest is {runs[0].id}.')
        return found[0]

    def setup(self, run: str) -> Any:
        return self._load(object, "SELECT setup FROM runs WHERE id = ?", run)

    def result(self, run: str) -> RunResult:
        return self.result_as(run, RunResult)

    def result_as(self, run: str, shape: type[T]) -> T:
        """A `shape` with only some of a result's fields is quicker to read."""
        if (result := self._load(shape, "SELECT result FROM runs WHERE id = ?", run)) is None:
            raise NoslipError(f"Run {run} has not finished. `noslip run --resume` carries it on.")
        return result

    def table(self, run: str, suite: str) -> CaseTable | None:
        sql = "SELECT case_table FROM suites WHERE run = ? AND name = ?"
        return self._load(CaseTable, sql, run, suite)

    def samples(self, run: str, suite: str, case: str | None = None) -> Iterator[Sample]:
        """Streamed by case id and repeat. Of a held-out case, only the scores were stored."""
        one_case = () if case is None else (case,)
        rows = self.read(
            f"SELECT sample FROM samples WHERE suite = ? {'AND case_id = ?' * len(one_case)}"
            " ORDER BY case_id, repeat",
            self._suite(run, suite),
            *one_case,
        )
        with storage_errors(self.path):
            yield from (_sample(row[0]) for row in rows)

    def sample(self, run: str, suite: str, case: str, repeat: int) -> Sample | None:
        sql = "SELECT sample FROM samples WHERE (suite, case_id, repeat) = (?, ?, ?)"
        stored = self.one(sql, self._suite(run, suite), case, repeat)
        with storage_errors(self.path):
            return None if stored is None else _sample(stored)

    def case(self, content_hash: str) -> Case | None:
        """None if it is held out. Take its id and slice from the run's table, not from here."""
        return self._load(Case, "SELECT content FROM cases WHERE hash = ?", content_hash)

    def compact(self) -> None:
        """Until the file is rewritten, deleted rows keep their space and their bytes."""
        with storage_errors(self.path):
            self._db.execute("VACUUM")
            self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")


class TemporaryStore(Store):
    """One that belongs to no project, and is gone when it is closed or collected."""

    def __init__(self) -> None:
        self.root = self.path = Path("a temporary database")
        self._db = sqlite3.connect("", check_same_thread=False)  # SQLite deletes its file
        self._db.executescript(";".join(MIGRATIONS.values()))
        weakref.finalize(self, self._db.close)


def _sample(stored: bytes) -> Sample:
    sample = _samples.decode(stored)
    return with_default_masked_flag(sample) if MASK.encode() in stored else sample


def remove_runs(path: Path, runs: Collection[str]) -> int:
    """Delete these runs, and the cases that only they had. Returns the bytes freed."""

    def delete(db: sqlite3.Connection) -> None:
        if not (ids := [(run,) for run in runs]):
            return
        suites = "SELECT number FROM suites WHERE run = ?"
        db.executemany(f"DELETE FROM samples WHERE suite IN ({suites})", ids)
        db.executemany("DELETE FROM suites WHERE run = ?", ids)
        db.executemany("DELETE FROM runs WHERE id = ?", ids)
        unused = {content for (content,) in db.execute("SELECT hash FROM cases")}
        for (table,) in db.execute("SELECT case_table FROM suites"):
            if table is None:  # a run is under way, and may use any case
                unused.clear()
            else:
                unused.difference_update(msgspec.json.decode(table, type=_Hashes).hashes)
        db.executemany("DELETE FROM cases WHERE hash = ?", [(content,) for content in unused])

    size = size_on_disk(path)
    shrink(path, MIGRATIONS, delete)
    return max(size - size_on_disk(path), 0)
