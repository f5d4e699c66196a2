"""`never`: one violation fails."""

from typing import ClassVar

import numpy as np

from noslip.errors import NoslipError
from noslip.gates.base import Finding, Gate, GateOptions, Group, Stage, undecided
from noslip.gates.board import Board, oriented
from noslip.records import Metric
from noslip.results import Verdict
from noslip.stats.basics import Floats
from noslip.text import plural, some

_LISTED = 50


class NeverOptions(GateOptions, frozen=True, kw_only=True):
    type: str = "never"
    tag: str | None = None  # these cases run in every tier

    def check(self, metric: Metric) -> None:
        if metric.bounds is None:
            raise NoslipError(f"never needs a grader. To limit {metric.name}, use a ceiling.")


class NeverGate(Gate):
    statistical: ClassVar[bool] = False

    def assess(self, group: Group, values: Floats, board: Board, stage: Stage) -> Finding:
        # A crash scores as a failure, but a violation has to be seen.
        graded = ~np.isnan(values) & ~board.crashed[group.cases]
        seen = int(graded.any(1).sum())
        if not seen:
            return undecided("No answer could be checked.")
        guilty = group.cases[((oriented(self.metric, values) < 1) & graded).any(1)]
        dataset = self.setting.dataset
        named = [dataset.ids[case] for case in guilty if not dataset.held_out[case]]

        def explain(verdict: Verdict, level: float) -> str:
            if not len(guilty):
                return f"None in {seen:,} of {plural(len(group.cases), 'case')}."
            hidden = len(guilty) - len(named)
            parts = [some(named)] * bool(named) + [f"{hidden} held out"] * bool(hidden)
            return f"Violated in {len(guilty):,} of {plural(seen, 'case')}: {', '.join(parts)}."

        return Finding(
            explain,
            p=0.0 if len(guilty) else 1.0,
            cleared=not len(guilty),
            figures={"cases": seen, "violations": tuple(named[:_LISTED])},
        )
