"""A canary's database, one for each suite: its schema, transactions, and what commands read."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from noslip.core.errors import StorageError
from noslip.core.records import Case
from noslip.store.canary.results import CanaryStatus, ResultTables
from noslip.store.canary.traffic import TrafficTables
from noslip.store.database import FOLDER, connect, storage_errors
from noslip.store.rewriting import files_of

MIGRATIONS = {
    "first": """
        CREATE TABLE traces (
            id TEXT PRIMARY KEY, rooted INTEGER NOT NULL, heard REAL NOT NULL,
            due REAL, forget REAL
        ) WITHOUT ROWID;
        CREATE INDEX traces_due ON traces (due) WHERE due IS NOT NULL;
        CREATE INDEX traces_forget ON traces (forget) WHERE forget IS NOT NULL;
        CREATE TABLE pieces (trace TEXT NOT NULL, body BLOB NOT NULL);
        CREATE INDEX pieces_trace ON pieces (trace);
        CREATE TABLE conversations (
            id TEXT PRIMARY KEY, deployment TEXT NOT NULL, labels BLOB NOT NULL,
            counted BLOB NOT NULL, opened REAL NOT NULL, closes REAL
        ) WITHOUT ROWID;
        CREATE INDEX conversations_closes ON conversations (closes) WHERE closes IS NOT NULL;
        CREATE INDEX conversations_opened ON conversations (opened);
        CREATE TABLE turns (
            id INTEGER PRIMARY KEY, conversation TEXT NOT NULL, deployment TEXT NOT NULL,
            body BLOB, scores BLOB NOT NULL, tries INTEGER NOT NULL, due REAL, at REAL NOT NULL
        );
        CREATE INDEX turns_conversation ON turns (conversation);
        CREATE INDEX turns_due ON turns (due) WHERE due IS NOT NULL;
        CREATE TABLE observations (
            id INTEGER PRIMARY KEY, deployment TEXT NOT NULL, labels BLOB NOT NULL,
            scores BLOB NOT NULL
        );
        CREATE INDEX observations_deployment ON observations (deployment);
        CREATE TABLE violations (
            deployment TEXT NOT NULL, metric TEXT NOT NULL, trace TEXT NOT NULL, at REAL NOT NULL,
            PRIMARY KEY (deployment, metric, trace)
        ) WITHOUT ROWID;
        CREATE TABLE deployments (
            name TEXT PRIMARY KEY, arrival INTEGER NOT NULL, heard REAL NOT NULL,
            conversations INTEGER NOT NULL, day TEXT NOT NULL, today INTEGER NOT NULL
        );
        CREATE TABLE decisions (
            deployment TEXT NOT NULL, verdict TEXT NOT NULL, body BLOB NOT NULL,
            PRIMARY KEY (deployment, verdict)
        );
        CREATE TABLE deliveries (
            key TEXT NOT NULL, target TEXT NOT NULL, PRIMARY KEY (key, target)
        );
        CREATE TABLE failures (id TEXT PRIMARY KEY, body BLOB NOT NULL, at REAL NOT NULL);
        CREATE TABLE served (
            grader TEXT PRIMARY KEY, version TEXT NOT NULL, changes INTEGER NOT NULL
        );
        CREATE TABLE counters (name TEXT PRIMARY KEY, value REAL NOT NULL);
        CREATE TABLE status (only INTEGER PRIMARY KEY, body BLOB NOT NULL)
    """
}


def database_path(root: Path, suite: str) -> Path:
    return root / FOLDER / "canary" / f"{suite}.db"


def _connect(path: Path) -> sqlite3.Connection:
    """Traffic is stored unmasked until it is graded, so the files are their owner's alone."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):
        path.touch(0o600, exist_ok=False)  # SQLite gives its other files the same mode
    for file in files_of(path):  # an earlier version may have left them readable
        with suppress(FileNotFoundError, PermissionError):
            file.chmod(0o600)
    db = connect(path, MIGRATIONS)
    db.execute("PRAGMA secure_delete = ON")
    db.execute("PRAGMA fullfsync = ON")  # or macOS leaves a synced write in the drive's cache
    return db


class CanaryStore:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db, self.traffic, self.results = db, TrafficTables(db), ResultTables(db)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self.traffic.counts.clear()
        with self._db:
            yield
            self._db.executemany(
                "INSERT INTO counters VALUES (?, ?) ON CONFLICT DO UPDATE SET value = value + ?",
                [(name, change, change) for name, change in self.traffic.counts.items() if change],
            )

    @contextmanager
    def durable_transaction(self) -> Iterator[None]:
        """Survives a power cut. Ordinary ones do not wait for the disk, as they can be redone."""
        self._db.execute("PRAGMA synchronous = FULL")
        try:
            with self.transaction():
                yield
        except sqlite3.Error as error:
            raise StorageError(str(error)) from None
        finally:
            self._db.execute("PRAGMA synchronous = NORMAL")


@contextmanager
def open_store(path: Path) -> Iterator[CanaryStore]:
    with storage_errors(path), closing(_connect(path)) as db:
        yield CanaryStore(db)


def queued_cases(root: Path, suite: str) -> list[Case]:
    """Production's failures, masked, oldest first."""
    if not (path := database_path(root, suite)).exists():
        return []
    with open_store(path) as store:
        return store.results.failures()


def dequeue(root: Path, suite: str, ids: Iterable[str]) -> None:
    if (path := database_path(root, suite)).exists():
        with open_store(path) as store, store.transaction():
            store.results.remove_failures(ids)


def canary_status(root: Path) -> list[CanaryStatus]:
    """One for each suite that has had a canary."""
    found = []
    for path in sorted(database_path(root, "any").parent.glob("*.db")):
        with open_store(path) as store:
            if status := store.results.status():
                found.append(status)
    return found
