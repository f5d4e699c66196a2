"""The scores that a search has paid for, in `.noslip/bisect.db`. No input or answer is kept.

To resume is to run the same search again with the same seed. It asks for the same samples, finds
them here, and so comes to where it stopped without a call.
"""

import secrets
from collections.abc import Iterable
from pathlib import Path

import msgspec

from noslip.core.errors import NoslipError
from noslip.core.records import Failure, Output, Sample, Score
from noslip.store.database import FOLDER, connect, storage_errors

_KEPT_SEARCHES = 20
_MIGRATIONS = {
    "searches and their scores": """
        CREATE TABLE searches (
            id INTEGER PRIMARY KEY AUTOINCREMENT, ends TEXT, ruler TEXT, seed INTEGER
        );
        CREATE TABLE samples (
            search INTEGER, commit_hash TEXT, position INTEGER, repeat INTEGER, sample BLOB,
            PRIMARY KEY (search, commit_hash, position, repeat)
        ) WITHOUT ROWID
    """
}

Job = tuple[int, int]  # the case's position, and the repeat


class CommitSample(Sample, frozen=True):
    """A sample with all that a search needs of its output, which is then dropped."""

    shown: tuple[str, ...] | None = None  # `Output.shown`; an older journal did not keep it
    same_code: str = ""  # why the agent may be the same at every commit


_decoder = msgspec.json.Decoder(CommitSample)


class BisectJournal:
    def __init__(self, root: Path) -> None:
        self._path = root / FOLDER / "bisect.db"
        self._db = connect(self._path, _MIGRATIONS)
        self._search = 0

    def begin(self, ends: str, ruler: str, seed: int | None) -> int:
        """`ends` names the suite and its two commits, and `ruler` the measure. Returns the seed."""
        seed = secrets.randbelow(2**31) if seed is None else seed
        with storage_errors(self._path), self._db as db:
            row = db.execute("INSERT INTO searches VALUES (NULL, ?, ?, ?)", (ends, ruler, seed))
            self._search = row.lastrowid or 0
            db.execute("DELETE FROM searches WHERE id <= ?", [self._search - _KEPT_SEARCHES])
            db.execute("DELETE FROM samples WHERE search <= ?", [self._search - _KEPT_SEARCHES])
        return seed

    def resume(self, ends: str, ruler: str) -> int:
        query = "SELECT id, seed, ruler = ? FROM searches WHERE ends = ? ORDER BY 3 DESC, id DESC"
        with storage_errors(self._path):
            row = self._db.execute(query, (ruler, ends)).fetchone()
        if row is None:
            raise NoslipError("No search between these commits is stored. Leave out --resume.")
        self._search, seed, same_ruler = row
        if not same_ruler:
            raise NoslipError(
                "The ruler changed: the cases or graders are not those of the stored search, so "
                "its scores cannot be compared. Leave out --resume."
            )
        return int(seed)

    def samples(self, commit: str) -> dict[Job, CommitSample]:
        query = "SELECT position, repeat, sample FROM samples WHERE search = ? AND commit_hash = ?"
        with storage_errors(self._path):
            rows = self._db.execute(query, (self._search, commit)).fetchall()
        return {(position, repeat): _decode(sample) for position, repeat, sample in rows}

    def add(self, commit: str, job: Job, sample: CommitSample) -> None:
        row = self._search, commit, *job, _encode(sample)
        with storage_errors(self._path), self._db as db:
            db.execute("INSERT OR REPLACE INTO samples VALUES (?, ?, ?, ?, ?)", row)

    def remove(self, commit: str, jobs: Iterable[Job]) -> None:
        sql = "DELETE FROM samples WHERE (search, commit_hash, position, repeat) = (?, ?, ?, ?)"
        with storage_errors(self._path), self._db as db:
            db.executemany(sql, [(self._search, commit, *job) for job in jobs])

    def forget(self, commits: Iterable[str]) -> None:
        """A commit that did not run may do so next time, once what it lacked is there."""
        rows = [(self._search, commit) for commit in commits]
        with storage_errors(self._path), self._db as db:
            db.executemany("DELETE FROM samples WHERE search = ? AND commit_hash = ?", rows)

    def close(self) -> None:
        self._db.close()


def _encode(sample: CommitSample) -> bytes:
    """Without any text. In the file, the two further fields are the output's metadata."""
    failure = sample.failure and Failure(sample.failure.kind, sample.failure.kind)
    scores = {
        name: Score(s.value, status=s.status, correction=s.correction)
        for name, s in sample.scores.items()
    }
    output = Output(metadata={"shown": sample.shown, "same": sample.same_code})
    kept = "", sample.repeat, sample.outcome, output, scores, sample.usage, failure
    calls = dict.fromkeys(sample.failed_calls, "a call")
    return msgspec.json.encode(Sample(*kept, failed_calls=calls))


def _decode(row: bytes) -> CommitSample:
    sample = _decoder.decode(row)
    if not (stored := sample.output.metadata):
        return sample
    shown, same_code = tuple(stored["shown"]), stored.get("same", "")
    return msgspec.structs.replace(sample, output=Output(), shown=shown, same_code=same_code)
