"""Runs, their samples, and the cases that they ran."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

import msgspec

from noslip.errors import NoslipError
from noslip.files import shown
from noslip.records import Case, Sample, to_json
from noslip.results import CaseTable, Result
from noslip.store.database import FOLDER, connect, storage_errors
from noslip.store.forgetting import without_cases
from noslip.store.privacy import scores_only

T = TypeVar("T")

COMPARISONS = "compare"  # stands in for a config's name in what `noslip compare` stores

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
    """As much of a `CaseTable` as says which cases it has."""

    hashes: list[str]


class Store:
    def __init__(self, root: Path) -> None:
        self.root, self.path = root, root / FOLDER / "runs.db"
        self._db = connect(self.path, MIGRATIONS)

    @classmethod
    def beside(cls, config: Path) -> Self:
        """The store of a config file or its folder, for commands that must not start one."""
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
        if any(table.held_out):
            self._forget_held_out(run, suite, table)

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
        return self.result_as(run, Result)

    def result_as(self, run: str, shape: type[T]) -> T:
        """A `shape` with only some of a result's fields is quicker to read."""
        stored = self._one("SELECT result FROM runs WHERE id = ?", run)
        if stored is None:
            raise NoslipError(f"Run {run} has not finished. `noslip run --resume` carries it on.")
        return msgspec.json.decode(stored, type=shape)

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

    def sample(self, run: str, suite: str, case: str, repeat: int) -> Sample | None:
        sql = "SELECT sample FROM samples WHERE (suite, case_id, repeat) = (?, ?, ?)"
        stored = self._one(sql, self._suite(run, suite), case, repeat)
        return None if stored is None else _samples.decode(stored)

    def case(self, content_hash: str) -> Case | None:
        """A case's content; its id and slice are the run's to give. None if it is held out."""
        stored = self._one("SELECT content FROM cases WHERE hash = ?", content_hash)
        return None if stored is None else msgspec.json.decode(stored, type=Case)

    def size(self) -> int:
        """In bytes."""
        return int(self._one("PRAGMA page_count") * self._one("PRAGMA page_size"))

    def remove(self, runs: Collection[str]) -> None:
        """Delete these runs, and the cases that only they had, and give the space back."""
        ids = [(run,) for run in runs]
        self._write(
            ("DELETE FROM samples WHERE suite IN (SELECT number FROM suites WHERE run = ?)", ids),
            ("DELETE FROM suites WHERE run = ?", ids),
            ("DELETE FROM runs WHERE id = ?", ids),
        )
        unused = {content for (content,) in self._read("SELECT hash FROM cases")}
        for (table,) in self._read("SELECT case_table FROM suites"):
            # A run that is under way has no table yet, so any case may be one of its own.
            used = msgspec.json.decode(table, type=_Hashes).hashes if table else list(unused)
            unused.difference_update(used)
        self._write(("DELETE FROM cases WHERE hash = ?", [(content,) for content in unused]))
        self._compact()

    def _compact(self) -> None:
        """Until the file is rewritten, deleted rows keep their space and their bytes."""
        with storage_errors(self.path):
            self._db.execute("VACUUM")
            self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def _forget_held_out(self, run: str, suite: str, table: CaseTable) -> None:
        """Delete what earlier runs stored of the cases that are held out now."""
        config = self._one("SELECT config FROM runs WHERE id = ?", run)
        earlier = list(
            self._read(
                "SELECT suites.number, run FROM suites JOIN runs ON runs.id = run"
                " WHERE name = ?1 AND run != ?2 AND config IN (?3, ?4)"
                " AND started <= (SELECT started FROM runs WHERE id = ?2)"
                " ORDER BY config = ?3 DESC, suites.number DESC",
                *(suite, run, config, COMPARISONS),
            )
        )
        if config == COMPARISONS or not earlier:
            return
        cases = list(zip(table.ids, table.hashes, table.held_out, strict=True))
        ids = {case for case, _, hidden in cases if hidden}
        hashes = {content for _, content, hidden in cases if hidden}
        hashes -= {content for _, content, hidden in cases if not hidden}
        stored = {h for h in hashes if self._one("SELECT 1 FROM cases WHERE hash = ?", h)}
        last = self.table(earlier[0][1], suite)
        if last and not stored and ids <= set(compress(last.ids, last.held_out)):
            return  # as on most nights: the last run held them out too
        forgotten = [self._forget(number, old, suite, ids, hashes) for number, old in earlier]
        self._write(("DELETE FROM cases WHERE hash = ?", [(content,) for content in stored]))
        if stored or any(forgotten):
            self._compact()

    def _forget(self, number: int, run: str, suite: str, ids: set[str], hashes: set[str]) -> bool:
        """Leave one run as if it had held these cases out, and say whether that changed it."""
        table = self.table(run, suite)
        exposed = _exposed(table, ids, hashes) if table else dict.fromkeys(ids, "")
        samples = [
            (to_json(scores_only(sample)), number, case, sample.repeat)
            for case in exposed
            for sample in self.samples(run, suite, case)
        ]
        tables, results = [], []
        if table and exposed:
            table.held_out[:] = [
                hidden or case in exposed
                for case, hidden in zip(table.ids, table.held_out, strict=True)
            ]
            tables.append((to_json(table), number))
        if exposed and self._one("SELECT verdict FROM runs WHERE id = ?", run):
            results.append((to_json(without_cases(self.result(run), suite, exposed)), run))
        self._write(
            ("UPDATE samples SET sample = ? WHERE (suite, case_id, repeat) = (?, ?, ?)", samples),
            ("UPDATE suites SET case_table = ? WHERE number = ?", tables),
            ("UPDATE runs SET result = ? WHERE id = ?", results),
            ("DELETE FROM cases WHERE hash = ?", [(content,) for content in exposed.values()]),
        )
        return bool(samples)


def _exposed(table: CaseTable, ids: set[str], hashes: set[str]) -> dict[str, str]:
    """The hash of each case that the table shows and that has one of these ids or contents."""
    cases = zip(table.ids, table.hashes, table.held_out, strict=True)
    return {
        case: content
        for case, content, hidden in cases
        if not hidden and (case in ids or content in hashes)
    }
