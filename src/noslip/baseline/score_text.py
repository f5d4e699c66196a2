"""A case's scores as short text: commas separate samples, spaces separate runs, and "-" is none.

"nan" is a sample that the grader did not apply to, in a run where it applied to others.
"""

import operator
from collections.abc import Iterable, Mapping, Sequence
from itertools import dropwhile

import numpy as np

from noslip.core.errors import NoslipError
from noslip.stats.basics import Floats, Mask

ABSENT = "-"
_NOT_APPLICABLE = "nan"


def write_runs(values: Floats, answered: Mask | None = None) -> list[str]:
    """One run's text for each row of samples. `answered` marks those that could have a score."""
    texts: dict[bytes, str] = {}
    for row in values:
        if (key := row.tobytes()) not in texts:
            texts[key] = ",".join(f"{v:.6g}" for v in row.tolist() if v == v) or ABSENT
    written = [texts[row.tobytes()] for row in values]
    if answered is not None:
        blank = (answered & np.isnan(values)).sum(1) * ~np.isnan(values).all(1)
        for case in np.flatnonzero(blank).tolist():
            written[case] += f",{_NOT_APPLICABLE}" * int(blank[case])
    return written


def join_runs(runs: Iterable[str]) -> str:
    """One case's text, from its runs, the oldest first. Empty if it has no score at all."""
    return " ".join(dropwhile(ABSENT.__eq__, runs))


def scored_share(text: str, repeats: Mapping[int, int]) -> float:
    """How often the case's samples got a score. Recent runs without any are left out.

    `repeats` gives, by age from 1, how many samples a run took if its text does not show them all.
    """
    runs, shares = text.split(), []
    for age, run in enumerate(reversed(runs), 1):
        written = run.count(",") + 1
        scored = 0 if run == ABSENT else written - run.count(_NOT_APPLICABLE)
        shares.append(scored / max(written, repeats.get(age, 0)))
    if runs[-2:] == [ABSENT] * 2 or (runs[-1:] == [ABSENT] and "," in text):  # unlikely by chance
        shares = list(dropwhile(operator.not_, shares))
    return sum(shares) / max(len(shares), 1)


def read_runs(texts: Sequence[str]) -> tuple[Floats, list[int]]:
    """Scores by distinct text, run and repeat, padded with NaN; and each text's row in that.

    Most cases of a pass/fail suite have the same history, so this stays small.
    """
    rows: dict[str, int] = {}
    index = [rows.setdefault(text, len(rows)) for text in texts]
    depth = max((text.count(" ") + 1 for text in rows), default=1)
    width = max((run.count(",") + 1 for text in rows for run in text.split()), default=1)
    values = np.full((len(rows), depth, width), np.nan)
    for row, text in enumerate(rows):
        runs = text.split()
        for column, run in enumerate(runs, depth - len(runs)):
            if run != ABSENT:
                try:
                    scores = [float(score) for score in run.split(",")]
                except ValueError:
                    raise NoslipError(
                        f'The baseline is damaged: "{run}" is not a list of scores. '
                        "Restore it from git."
                    ) from None
                values[row, column, : len(scores)] = scores
    return values, index
