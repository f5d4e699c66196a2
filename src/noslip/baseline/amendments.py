"""Amendments: how a pull request accepts a drop or a changed ruler without editing the baseline.

Each amendment is a file of its own, named by its content, so it conflicts neither with another
pull request nor with the promotion that deletes an earlier one.
"""

from pathlib import Path
from typing import Literal

from msgspec import Struct, field

from noslip.baseline.file import today
from noslip.core.files import digest, read_stored, write_json

FORMAT = 1


class Allowance(Struct, frozen=True):
    """How far one regression gate may drop, in the unit of its `min_effect`."""

    metric: str
    by: str | None
    slice: str | None
    drop: float
    lost: float = 0.0  # the share of the baseline's scores that may become not applicable


class Amendment(Struct, frozen=True, kw_only=True, omit_defaults=True):
    format: int = field(default_factory=lambda: FORMAT)  # a plain default would not be written
    kind: Literal["rebaseline", "accept"]
    date: str = field(default_factory=today)
    reason: str = ""
    cases: dict[str, str | None] = {}  # the new hash, or None for a removal
    graders: dict[str, str | None] = {}
    regraded: dict[str, dict[str, str]] = {}  # by metric and case, as score text
    allowances: list[Allowance] = []
    broken: dict[str, list[str]] = {}  # by metric, the cases that are no longer to be listed


def read_amendments(folder: Path, suite: str) -> dict[str, Amendment]:
    """By file name."""
    paths = (p for kind in ("rebaseline", "accept") for p in folder.glob(f"{suite}.{kind}-*.json"))
    return {path.name: read_stored(path, Amendment, FORMAT) for path in sorted(paths)}


def write_amendment(folder: Path, suite: str, amendment: Amendment) -> Path:
    path = folder / f"{suite}.{amendment.kind}-{digest(amendment)[:8]}.json"
    write_json(path, amendment)
    return path
