"""The scores that a bisection has measured, in `.noslip/bisect.db`. No input or answer is kept.

Resuming runs the same search again with the same seed. It asks for the same samples and finds them
here, so it reaches the point where it stopped without a call.
"""

import secrets
from collections.abc import Iterable
from pathlib import Path

import msgspec

from noslip.core.errors import NoslipError
from noslip.core.records import Failure, Output, Sample, Score
from noslip.store.database import FOLDER, Database, connect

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
    """A sample without its output, but with the two facts about it that a search needs."""

    shown: tuple[str, ...] | None = None  # `Output.shown`; an older journal did not keep it
    same_code: str = ""  # why the agent may be the same at every commit


_decoder = msgspec.json.Decoder(CommitSample)


class BisectJournal(Database):
    def __init__(self, root: Path) -> None:
        path = root / FOLDER / "bisect.db"
        super().__init__(path, connect(path, _MIGRATIONS))
        self._search = 0

    def begin(self, ends: str, ruler: str, seed: int | None) -> int:
        """Starts a search and returns its seed. `ends` names the suite and its two commits."""
        seed = secrets.randbelow(2**31) if seed is None else seed
        self.write(("INSERT INTO searches VALUES (NULL, ?, ?, ?)", [(ends, ruler, seed)]))
        self._search = self.one("SELECT last_insert_rowid()")
        expired = [(self._search - _KEPT_SEARCHES,)]
        self.write(
            ("DELETE FROM searches WHERE id <= ?", expired),
            ("DELETE FROM samples WHERE search <= ?", expired),
        )
        return seed

    def resume(self, ends: str, ruler: str) -> int:
        query = "SELECT id, seed, ruler = ? FROM searches WHERE ends = ? ORDER BY 3 DESC, id DESC"
        row = next(self.read(query, ruler, ends), None)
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
        rows = self.read(query, self._search, commit)
        return {(position, repeat): _decode(sample) for position, repeat, sample in rows}

    def add(self, commit: str, job: Job, sample: CommitSample) -> None:
        row = self._search, commit, *job, _encode(sample)
        self.write(("INSERT OR REPLACE INTO samples VALUES (?, ?, ?, ?, ?)", [row]))

    def remove(self, commit: str, jobs: Iterable[Job]) -> None:
        sql = "DELETE FROM samples WHERE (search, commit_hash, position, repeat) = (?, ?, ?, ?)"
        self.write((sql, [(self._search, commit, *job) for job in jobs]))

    def forget(self, commits: Iterable[str]) -> None:
        """For commits that could not run, so that a resumed search tries them again."""
        rows = [(self._search, commit) for commit in commits]
        self.write(("DELETE FROM samples WHERE search = ? AND commit_hash = ?", rows))


def _encode(sample: CommitSample) -> bytes:
    """Drops all text. `shown` and `same_code` are stored as the output's metadata."""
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
