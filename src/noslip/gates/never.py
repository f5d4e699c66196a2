"""`never`: one violation fails, and a pass needs every case."""

from typing import ClassVar

import numpy as np

from noslip.core.errors import NoslipError
from noslip.core.records import Metric
from noslip.core.results import Cause, Coverage
from noslip.core.text import plural, some
from noslip.gates.base import Assessment, Gate, GateOptions, GateVerdict, Group, Stage
from noslip.gates.coverage import MOST_UNANSWERED
from noslip.gates.score_matrix import ScoreMatrix, oriented
from noslip.stats.basics import Floats

_LISTED = 50


class NeverOptions(GateOptions, frozen=True, kw_only=True):
    zero_tolerance: ClassVar[bool] = True

    type: str = "never"
    tag: str | None = None  # only these cases have to be seen, and they run past a tier's limits

    def check(self, metric: Metric) -> None:
        if metric.bounds is None:
            raise NoslipError(f"never needs a grader. To limit {metric.name}, use a ceiling.")


class NeverGate(Gate):
    failure: ClassVar[Cause] = "violation"
    options: NeverOptions

    def required_cases(self) -> Group:
        if not (tag := self.options.tag):
            return self.group
        tagged = self.context.dataset.groups("tags").get(tag, [])
        return Group(self.group.label, self.cases[np.isin(self.cases, tagged)])

    def assess(self, values: Floats, matrix: ScoreMatrix, stage: Stage) -> Assessment:
        # A crash scores as a failure, but a violation has to be seen.
        graded = ~np.isnan(values) & ~matrix.crashed[self.cases]
        violated = (oriented(self.metric, values) < 1) & graded
        if self.metric.name in matrix.violated:
            violated |= matrix.violated[self.metric.name][self.cases]
        violating, seen = self.cases[violated.any(1)], int((graded | violated).any(1).sum())
        if not seen:
            return Assessment("No answer could be checked.")
        if not len(violating):
            reason = f"None in {seen:,} of {plural(len(self.cases), 'case')}."
            return Assessment(reason, cleared=True, figures={"cases": seen})
        dataset = self.context.dataset
        named = [dataset.ids[case] for case in violating if not dataset.held_out[case]]
        hidden = len(violating) - len(named)
        parts = [some(named)] * bool(named) + [f"{hidden} held out"] * bool(hidden)
        reason = f"Violated in {len(violating):,} of {plural(seen, 'case')}: {', '.join(parts)}."
        figures = {"cases": seen, "violations": tuple(named[:_LISTED])}
        return Assessment(reason, p=0.0, figures=figures)

    def check_coverage(self, coverage: Coverage) -> GateVerdict | None:
        cases = plural(coverage.cases, "case")
        if coverage.sampled < coverage.cases:
            reason = (
                f"The tier's limit stopped it after {coverage.sampled:,} of {cases}. Raise "
                "max_samples or max_minutes, or give the gate a tag."
            )
            return GateVerdict("inconclusive", "limit", reason)
        if coverage.unanswered > MOST_UNANSWERED * coverage.cases:
            reason = f"{coverage.unanswered:,} of {cases} gave no answer to check."
            return GateVerdict("inconclusive", "unanswered", reason)
        return None
