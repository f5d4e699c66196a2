"""From ratings to the figures that say how far a judge can be trusted."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal

import numpy as np
from msgspec import Struct

from noslip.baseline.certificate import Certificate
from noslip.calibration.ratings import Label, Ratings, label_text
from noslip.core.masking import redact
from noslip.core.text import clip
from noslip.stats import agreement
from noslip.stats.agreement import Figure
from noslip.stats.basics import Floats

_WORST = 10


class Disagreement(Struct, frozen=True):
    id: str
    human: str
    judge: str
    reason: str


class Calibration(Struct, frozen=True, kw_only=True):
    """One judge's calibration. A figure is None where the data cannot give it."""

    name: str
    verdict: Literal["certified", "rejected", "measured"] = "measured"
    reason: str = ""
    model: str | None = None
    cases: int
    unreadable: int  # verdicts, each counted as a disagreement
    accuracy: Figure
    kappa: Figure | None
    weighted_kappa: Figure | None = None
    spearman: Figure | None = None
    positional_agreement: Figure | None = None  # the same verdict in both orders
    first_position: Figure | None = None  # how often the answer shown first won; fair is a half
    length_bias: Figure | None = None  # among answers that people scored alike; fair is 0
    unlabelled: int = 0
    judge_rate: float | None = None  # on the unlabelled cases
    corrected_rate: Figure | None = None
    confusion: dict[str, dict[str, int]]  # by people's label, then by the judge's
    disagreements: list[Disagreement]
    cost_usd: float | None = None
    versus: "Calibration | None" = None
    accuracy_gap: Figure | None = None  # this judge's accuracy minus that of `versus`
    history: list[Certificate] = []

    @property
    def deciding_kappa(self) -> Figure | None:
        return self.weighted_kappa or self.kappa


def measure_agreement(name: str, ratings: Ratings, unlabelled: Sequence[float] = ()) -> Calibration:
    """`unlabelled` are the judge's scores of further cases, beside those among the ratings."""
    rows = ratings.rows
    codes: dict[Label | None, int] = {}
    human = np.array([codes.setdefault(row.human, len(codes)) for row in rows])
    judge = np.array([[codes.setdefault(v, len(codes)) for v in row.verdicts] for row in rows])
    people, scores = _scores(ratings)
    read = ~np.isnan(scores).any(1) & ~np.isnan(people)
    distance = 1 - match_rates(ratings)
    weighted = rank = judge_rate = corrected = None
    rest = np.array([*unlabelled, *ratings.unlabelled], float)
    if ratings.bounds:
        low, high = ratings.bounds
        if ratings.graded:
            furthest = np.where(people > (low + high) / 2, low, high)[:, None]
            filled = np.where(np.isnan(scores), furthest, scores)
            weighted = agreement.weighted_kappa(people, filled)
            rank = agreement.spearman(people[read], scores[read].mean(1))
            distance = np.abs(filled - people[:, None]).mean(1)
        if len(rest) and read.any() and high > low:
            shares = ((v - low) / (high - low) for v in (people[read], scores[read].mean(1), rest))
            estimate = agreement.prediction_powered(*shares)
            judge_rate = float(rest.mean())
            corrected = Figure(*(low + value * (high - low) for value in estimate))
    both_orders = judge.shape[1] > 1
    return Calibration(
        name=name,
        cases=len(rows),
        unreadable=sum(v is None for row in rows for v in row.verdicts),
        accuracy=agreement.share(match_rates(ratings)),
        kappa=agreement.kappa(human, judge),
        weighted_kappa=weighted,
        spearman=rank,
        positional_agreement=agreement.share(judge[:, 0] == judge[:, -1]) if both_orders else None,
        first_position=_first_position(ratings),
        length_bias=_length_bias(ratings, people, scores.mean(1)),
        unlabelled=len(rest) if corrected else 0,
        judge_rate=judge_rate,
        corrected_rate=corrected,
        confusion=_confusion(ratings),
        disagreements=_worst(ratings, distance),
    )


def match_rates(ratings: Ratings) -> Floats:
    """For each labelled case, the share of the judge's verdicts that match the label."""
    return np.array([r.verdicts.count(r.human) / len(r.verdicts) for r in ratings.rows])


def _scores(ratings: Ratings) -> tuple[Floats, Floats]:
    """The labels as numbers, or NaN. A pair gets the score of its first answer."""
    points: dict[Label | None, float] = {}
    if ratings.pair:
        points = {"tie": 0.5, 0.5: 0.5, ratings.pair[0]: 1.0, ratings.pair[1]: 0.0}

    def number(value: Label | None) -> float:
        return value if ratings.bounds and isinstance(value, float) else points.get(value, np.nan)

    people = np.array([number(row.human) for row in ratings.rows])
    return people, np.array([[number(value) for value in row.verdicts] for row in ratings.rows])


def _first_position(ratings: Ratings) -> Figure | None:
    if not (pair := ratings.pair):
        return None
    decided = [row.verdicts for row in ratings.rows if all(value in pair for value in row.verdicts)]
    firsts = [((plain == pair[0]) + (swapped == pair[1])) / 2 for plain, swapped in decided]
    return agreement.share(np.array(firsts)) if firsts else None


def _length_bias(ratings: Ratings, people: Floats, scores: Floats) -> Figure | None:
    lengths = np.array([row.length for row in ratings.rows], float)
    known = ~np.isnan([lengths, people, scores]).any(0)
    if not known.any():
        return None
    return agreement.spearman_within(lengths[known], scores[known], people[known].round(1))


def _display_label(ratings: Ratings, value: Label | None) -> str:
    if ratings.bounds == (0, 1) and isinstance(value, float):
        if ratings.pair:
            return {1.0: "win", 0.0: "loss"}.get(value, "tie")
        if not ratings.graded and value in (0, 1):
            return "pass" if value else "fail"
    return redact(label_text(value))


def _confusion(ratings: Ratings) -> dict[str, dict[str, int]]:
    def binned(value: Label | None) -> Label | None:
        return round(value, 1) if ratings.graded and isinstance(value, float) else value

    def order(value: Label | None) -> tuple[int, Label]:
        return (2, "") if value is None else (isinstance(value, str), value)

    counts = Counter((binned(row.human), binned(v)) for row in ratings.rows for v in row.verdicts)
    table: dict[str, dict[str, int]] = {}
    for human, judge in sorted(counts, key=lambda cell: (order(cell[0]), order(cell[1]))):
        row = table.setdefault(_display_label(ratings, human), {})
        row[_display_label(ratings, judge)] = counts[human, judge]
    return table


def _worst(ratings: Ratings, distance: Floats) -> list[Disagreement]:
    wrong = (ratings.rows[i] for i in np.argsort(-distance, kind="stable") if distance[i] > 0)
    return [
        Disagreement(
            row.id,
            _display_label(ratings, row.human),
            " then ".join(_display_label(ratings, value) for value in row.verdicts),
            clip(redact(row.reason), 300),
        )
        for row in [row for row in wrong if not row.held_out][:_WORST]
    ]
