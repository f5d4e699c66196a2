"""A case's scores as short text: commas part a run's samples, spaces the runs, "-" is none."""

from collections.abc import Sequence

import numpy as np

from noslip.errors import NoslipError
from noslip.stats.basics import Floats

ABSENT = "-"


def write_runs(values: Floats) -> list[str]:
    """One run's text for each row of samples."""
    texts: dict[bytes, str] = {}
    for row in values:
        if (key := row.tobytes()) not in texts:
            texts[key] = ",".join(f"{v:.6g}" for v in row.tolist() if v == v) or ABSENT
    return [texts[row.tobytes()] for row in values]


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
