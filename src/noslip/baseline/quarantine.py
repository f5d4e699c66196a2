"""`baselines/<suite>.quarantine.json`: cases that run and are reported, but do not block."""

from pathlib import Path

from msgspec import Struct

from noslip.files import read_stored, write_json

FORMAT = 1
LARGEST_SHARE = 0.05  # of a suite; automatic entry stops there


class Entry(Struct, frozen=True):
    reason: str
    date: str
    hash: str  # an edit to the case ends its quarantine
    night: int = 0  # the baseline's count of nights when the case entered
    automatic: bool = False


class _File(Struct):
    format: int
    cases: dict[str, Entry]


def quarantine_path(folder: Path, suite: str) -> Path:
    return folder / f"{suite}.quarantine.json"


def read_quarantine(folder: Path, suite: str) -> dict[str, Entry]:
    path = quarantine_path(folder, suite)
    return read_stored(path, _File, FORMAT).cases if path.exists() else {}


def write_quarantine(folder: Path, suite: str, entries: dict[str, Entry]) -> None:
    write_json(quarantine_path(folder, suite), _File(FORMAT, dict(sorted(entries.items()))))
