"""A gate on one rollout: conversations in, gate results out."""

from collections.abc import Iterator, Mapping
from typing import Any

from noslip.canary.live_tests import LiveTest, start_live_test
from noslip.canary.ruler import AUDITED, CHECKED, CORRECTED, LiveRuler
from noslip.core.records import USAGE_METRICS
from noslip.core.results import Cause, GateResult, Verdict
from noslip.core.text import plural, some
from noslip.gates import KINDS
from noslip.gates.base import SMALLEST_GROUP, Assessment, GateOptions
from noslip.gates.coverage import MOST_UNANSWERED
from noslip.gates.gate_set import alpha_share
from noslip.gates.level import LevelOptions
from noslip.stats.basics import benjamini_hochberg
from noslip.store.canary.results import ResultTables
from noslip.store.canary.traffic import Labels

MOST_GROUPS = 100  # of one gate; further values share a group
_OTHERS = "(others)"
_TRACES_NAMED = 50
NOTABLE_LOSS = 0.02  # the share of unmeasured conversations that makes an undecided gate an error

_CAUSES: dict[Verdict, Cause] = {
    "pass": "cleared",
    "error": "unmeasured",
    "inconclusive": "undecided",
    "skipped": "not_applicable",
}


class LiveGate:
    def __init__(self, options: GateOptions, ruler: LiveRuler, previous: str | None) -> None:
        self._options, self._metric = options, ruler.metrics[options.metric]
        self._alpha, self._previous = alpha_share(ruler.alpha, ruler.gates), previous
        self._policy = options.on_inconclusive or ruler.on_inconclusive
        self._by = None if options.zero_tolerance else options.by
        on_mean = isinstance(options, LevelOptions) and not options.quantile
        self._overshoot = ruler.corrections.get(options.metric, 0.0) if on_mean else 0.0
        suffix = CHECKED if options.zero_tolerance else CORRECTED if self._overshoot else ""
        if options.needs_baseline and self._metric.is_cascade:
            suffix = AUDITED
        self._score_key = ruler.key(options.metric)
        self._key = self._score_key + suffix  # of the value that it tests
        self._tests: dict[str | None, LiveTest] = {}  # by group
        self.conversations = 0  # of the new deployment
        self._unanswered = 0  # those of them that only crashed, under a `never` gate

    def add(self, values: Mapping[str, float | None], labels: Labels, *, new: bool) -> None:
        """One conversation. A metric that is absent does not apply to it."""
        if self._key in values:
            self.conversations += new
            for label in labels.get(self._by, ()) if self._by else (None,):
                self._test_of(label).add(values[self._key], new=new)
        elif new and self._options.zero_tolerance and self._score_key in values:
            self.conversations += 1
            self._unanswered += 1

    def _test_of(self, label: str | None) -> LiveTest:
        if label not in self._tests and len(self._tests) >= MOST_GROUPS:
            label = _OTHERS
        if label not in self._tests:
            # A group's significance level is only known at a look, so assume the lowest.
            alpha = self._alpha / (1 if label is None else MOST_GROUPS)
            self._tests[label] = start_live_test(
                self._options, self._metric, alpha, self._previous, self._overshoot
            )
        return self._tests[label]

    def finish(self) -> None:
        for test in self._tests.values():
            test.finish()

    def results(
        self, stored: ResultTables, new: str | None, obstacles: Mapping[str, str]
    ) -> list[GateResult]:
        """`obstacles` says, by metric, why it cannot be measured at present."""
        name, never = self._metric.name, self._options.zero_tolerance
        obstacle, total = obstacles.get(name), self.conversations
        if never and (found := stored.violations(new, self._score_key, _TRACES_NAMED)).total:
            reason = f"Violated in {plural(found.total, 'trace')}: {some(found.traces, 3)}."
            return [self._result("fail", reason, violations=found.traces)]
        if self._unanswered > MOST_UNANSWERED * total and not obstacle:
            count = f"{self._unanswered:,} of {plural(total, 'conversation')}"
            reason = f"{count} gave no answer to check."
            return [self._result("inconclusive", reason, cause="unanswered")]
        if any(test.count or test.missing for test in self._tests.values()):
            return list(self._group_results(obstacle))
        if obstacle:
            return [self._result("error", obstacle)]
        if self._by:
            reason = f'No graded conversation has a "{self._by}". Map it with canary.columns.'
            return [self._result("skipped", reason)]
        if never or name in USAGE_METRICS:
            return [self._result("inconclusive", f"No {name} was measured.")]
        return [self._result("skipped", f"{name} has applied to no conversation.")]

    def _group_results(self, obstacle: str | None) -> Iterator[GateResult]:
        assessments = {label: test.assess() for label, test in self._tests.items()}
        # Small groups count in the multiple-testing correction too, since they will grow.
        level = benjamini_hochberg([each.p for each in assessments.values()], self._alpha)
        for label, assessment in sorted(assessments.items(), key=lambda item: item[0] or ""):
            test = self._tests[label]
            verdict, reason = self._verdict(test, assessment, level, obstacle)
            blocking = label is None or test.count + test.missing >= SMALLEST_GROUP
            if not blocking:
                reason += f" Under {SMALLEST_GROUP} conversations, so it does not block."
            group = {"by": self._by, "slice": label, "blocking": blocking}
            yield self._result(verdict, reason, **group, **assessment.figures)

    def _verdict(
        self, test: LiveTest, assessment: Assessment, level: float, obstacle: str | None
    ) -> tuple[Verdict, str]:
        if assessment.p <= level:
            return "fail", assessment.explain("fail", level)
        if obstacle:
            return "error", obstacle
        total = test.count + test.missing
        lost = f"{test.missing:,} of {plural(total, 'conversation')} went unmeasured"
        # The sequential tests already count what is missing against a pass. `never` has no test.
        allowed_for = assessment.cleared and not self._options.zero_tolerance
        if test.missing > NOTABLE_LOSS * total and not allowed_for:
            return "error", f"{lost}, enough to change the verdict."
        verdict: Verdict = "pass" if assessment.cleared else "inconclusive"
        return verdict, assessment.explain(verdict, level) + (f" {lost}." if test.missing else "")

    def _result(self, verdict: Verdict, reason: str, **fields: Any) -> GateResult:
        fields.setdefault("cause", _CAUSES.get(verdict, KINDS[self._options.type].gate.failure))
        return GateResult(
            type=self._options.type,
            metric=self._metric.name,
            verdict=verdict,
            reason=reason,
            on_inconclusive=self._policy,
            measure=self._options.measure(1),
            **fields,
        )
