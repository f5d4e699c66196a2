"""`baselines/<suite>.quarantine.json`: cases that run and are reported, but do not block."""

from pathlib import Path

from msgspec import Struct

from noslip.core.files import read_stored, write_json

FORMAT = 1
LARGEST_SHARE = 0.05  # of a suite; automatic entry stops there


class QuarantineEntry(Struct, frozen=True):
    reason: str
    date: str
    hash: str  # an edit to the case ends its quarantine
    night: int = 0  # the baseline's count of nightly runs when the case entered
    automatic: bool = False


class _QuarantineFile(Struct):
    format: int
    cases: dict[str, QuarantineEntry]


def quarantine_path(folder: Path, suite: str) -> Path:
    return folder / f"{suite}.quarantine.json"


def read_quarantine(folder: Path, suite: str) -> dict[str, QuarantineEntry]:
    path = quarantine_path(folder, suite)
    return read_stored(path, _QuarantineFile, FORMAT).cases if path.exists() else {}


def write_quarantine(folder: Path, suite: str, entries: dict[str, QuarantineEntry]) -> None:
    write_json(
        quarantine_path(folder, suite), _QuarantineFile(FORMAT, dict(sorted(entries.items())))
    )
