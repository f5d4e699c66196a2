"""A suite's gates on one rollout: conversations in, gate results out."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from noslip.canary.live_tests import LiveNeverTest, LiveTest, start_live_test
from noslip.canary.ruler import LiveRuler
from noslip.core.records import USAGE_METRICS
from noslip.core.results import Cause, GateResult, Verdict
from noslip.core.text import plural, some
from noslip.gates import KINDS
from noslip.gates.base import SMALLEST_GROUP, Assessment, GateOptions
from noslip.gates.coverage import MOST_UNANSWERED
from noslip.gates.gate_set import alpha_share
from noslip.gates.level import LevelOptions
from noslip.stats.basics import benjamini_hochberg
from noslip.store.canary.results import Violations
from noslip.store.canary.traffic import Labels

MOST_GROUPS = 100  # of one gate; further values share a group
_OTHERS = "(others)"
NOTABLE_LOSS = 0.02  # the share of unmeasured conversations that makes an undecided gate an error

_CAUSES: dict[Verdict, Cause] = {
    "pass": "cleared",
    "error": "unmeasured",
    "inconclusive": "undecided",
    "skipped": "not_applicable",
}

# Suffixes of a score's key, for the values that are stored beside it.
CHECKED = "!"  # a `never` gate saw an answer, which a crash does not give
CORRECTED = "~"  # with a cascade's correction, for floors and ceilings
AUDITED = "?"  # a cascade's judge on the turns drawn for an audit, for regression gates


class LiveGateSet:
    def __init__(self, ruler: LiveRuler, previous: str | None) -> None:
        self._ruler, self._gates, self._previous = ruler, ruler.gates, previous
        self._alpha = alpha_share(ruler.alpha, self._gates)
        self._tests: list[dict[str | None, LiveTest]] = [{} for _ in self._gates]
        self.keys = self.current_keys()
        self._counted: Counter[str] = Counter()  # the new deployment's conversations, by key
        self._unanswered: Counter[str] = Counter()  # those that only crashed, likewise

    def current_keys(self) -> list[str]:
        """The stored value that each gate reads. They change when a judge's model does."""
        return [self._ruler.key(gate.metric) + self._key_suffix(gate) for gate in self._gates]

    def _key_suffix(self, gate: GateOptions) -> str:
        if gate.needs_baseline and self._ruler.metrics[gate.metric].is_cascade:
            return AUDITED
        return CHECKED if gate.zero_tolerance else CORRECTED if self._overshoot(gate) else ""

    def _overshoot(self, gate: GateOptions) -> float:
        on_mean = isinstance(gate, LevelOptions) and not gate.quantile
        return self._ruler.corrections.get(gate.metric, 0.0) if on_mean else 0.0

    @property
    def conversations(self) -> int:
        return max((self._counted + self._unanswered).values(), default=0)

    def add(self, values: Mapping[str, float | None], labels: Labels, *, new: bool) -> None:
        """One conversation. A metric that is absent does not apply to it."""
        if new:
            self._counted.update(values.keys() & self.keys)
        for gate, name, tests in zip(self._gates, self.keys, self._tests, strict=True):
            if name not in values:
                if new and name.endswith(CHECKED) and name.removesuffix(CHECKED) in values:
                    self._unanswered[name] += 1
                continue
            for label in labels.get(gate.by, ()) if _grouped(gate) and gate.by else (None,):
                if label not in tests and len(tests) >= MOST_GROUPS:
                    label = _OTHERS
                if label not in tests:
                    # A group's significance level is only known at a look, so assume the lowest.
                    alpha = self._alpha / (1 if label is None else MOST_GROUPS)
                    metric, overshoot = self._ruler.metrics[gate.metric], self._overshoot(gate)
                    tests[label] = start_live_test(gate, metric, alpha, self._previous, overshoot)
                tests[label].add(values[name], new=new)

    def finish(self) -> None:
        for tests in self._tests:
            for test in tests.values():
                test.finish()

    def results(
        self, violations: Mapping[str, Violations], obstacles: Mapping[str, str]
    ) -> list[GateResult]:
        """`obstacles` says, by metric, why it cannot be measured at present."""
        results = []
        for gate, name, tests in zip(self._gates, self.keys, self._tests, strict=True):
            obstacle, unanswered = obstacles.get(gate.metric), self._unanswered[name]
            total = unanswered + self._counted[name]
            if gate.zero_tolerance and (found := violations[gate.metric]).total:
                reason = f"Violated in {plural(found.total, 'trace')}: {some(found.traces, 3)}."
                results.append(self._result(gate, "fail", reason, violations=found.traces))
            elif unanswered > MOST_UNANSWERED * total and not obstacle:
                reason = (
                    f"{unanswered:,} of {plural(total, 'conversation')} gave no answer to check."
                )
                results.append(self._result(gate, "inconclusive", reason, cause="unanswered"))
            elif any(test.count or test.missing for test in tests.values()):
                results += self._group_results(gate, tests, obstacle)
            else:
                results.append(self._result(gate, *_without_scores(gate, obstacle)))
        return results

    def _group_results(
        self, gate: GateOptions, tests: Mapping[str | None, LiveTest], obstacle: str | None
    ) -> list[GateResult]:
        assessments = {label: test.assess() for label, test in tests.items()}
        # Small groups count in the multiple-testing correction too, since they will grow.
        level = benjamini_hochberg([each.p for each in assessments.values()], self._alpha)
        results = []
        for label, assessment in sorted(assessments.items(), key=lambda item: item[0] or ""):
            test = tests[label]
            verdict, reason = _verdict(test, assessment, level, obstacle)
            blocking = label is None or test.count + test.missing >= SMALLEST_GROUP
            if not blocking:
                reason += f" Under {SMALLEST_GROUP} conversations, so it does not block."
            figures = assessment.figures | {"slice": label, "blocking": blocking}
            results.append(self._result(gate, verdict, reason, **figures))
        return results

    def _result(
        self, gate: GateOptions, verdict: Verdict, reason: str, **fields: Any
    ) -> GateResult:
        return GateResult(
            type=gate.type,
            metric=gate.metric,
            by=gate.by if fields.get("slice") is not None else None,
            verdict=verdict,
            cause=fields.pop("cause", _CAUSES.get(verdict, KINDS[gate.type].gate.failure)),
            reason=reason,
            on_inconclusive=gate.on_inconclusive or self._ruler.on_inconclusive,
            measure=gate.measure(1),
            **fields,
        )


def _grouped(gate: GateOptions) -> bool:
    return gate.by is not None and not gate.zero_tolerance


def _verdict(
    test: LiveTest, assessment: Assessment, level: float, obstacle: str | None
) -> tuple[Verdict, str]:
    if assessment.p <= level:
        return "fail", assessment.explain("fail", level)
    if obstacle:
        return "error", obstacle
    total = test.count + test.missing
    lost = f"{test.missing:,} of {plural(total, 'conversation')} went unmeasured"
    # The sequential tests already count what is missing against a pass. `never` gates have none.
    allowed_for = assessment.cleared and not isinstance(test, LiveNeverTest)
    if test.missing > NOTABLE_LOSS * total and not allowed_for:
        return "error", f"{lost}, enough to change the verdict."
    verdict: Verdict = "pass" if assessment.cleared else "inconclusive"
    return verdict, assessment.explain(verdict, level) + (f" {lost}." if test.missing else "")


def _without_scores(gate: GateOptions, obstacle: str | None) -> tuple[Verdict, str]:
    if obstacle:
        return "error", obstacle
    if _grouped(gate):
        return "skipped", f'No graded conversation has a "{gate.by}". Map it with canary.columns.'
    if gate.metric in USAGE_METRICS or gate.zero_tolerance:
        return "inconclusive", f"No {gate.metric} was measured."
    return "skipped", f"{gate.metric} has applied to no conversation."
