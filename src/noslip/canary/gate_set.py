"""A suite's gates on one rollout: conversations in, gate results out."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from noslip.canary.live_tests import LiveTest, NeverTrial, start_trial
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

MOST_GROUPS = 100  # of one gate; further values share a group
_OTHERS = "(others)"
NOTABLE_LOSS = 0.02  # the share of unmeasured conversations that makes an open gate an error

_CAUSES: dict[Verdict, Cause] = {
    "pass": "cleared",
    "error": "unmeasured",
    "inconclusive": "undecided",
    "skipped": "not_applicable",
}

Labels = Mapping[str, Sequence[str]]
Values = Mapping[str, float | None]


# Endings of a metric's name, for the values that are kept beside its score.
CHECKED = "!"  # a `never` gate saw an answer, which a crash does not give
CORRECTED = "~"  # with a cascade's correction, which levels take
AUDITED = "?"  # a cascade's judge on the turns that were drawn for an audit, which comparisons take


class Violations(NamedTuple):
    total: int
    traces: tuple[str, ...]  # the first few


class LiveGateSet:
    def __init__(self, ruler: LiveRuler, alpha: float, previous: str | None) -> None:
        self._ruler, self._gates, self._previous = ruler, ruler.gates, previous
        self._alpha = alpha_share(alpha, self._gates)
        self._trials: list[dict[str | None, LiveTest]] = [{} for _ in self._gates]
        self.keys = self.present_keys()
        self._counted: Counter[str] = Counter()  # the new deployment's conversations, by key
        self._unanswered: Counter[str] = Counter()  # those that only crashed, likewise

    def present_keys(self) -> list[str]:
        """The stored value that each gate reads. They change when a judge's model does."""
        return [self._ruler.key(gate.metric) + self._ending(gate) for gate in self._gates]

    def _ending(self, gate: GateOptions) -> str:
        if gate.type == "regression" and self._ruler.metrics[gate.metric].is_cascade:
            return AUDITED
        return CHECKED if gate.type == "never" else CORRECTED if self._overshoot(gate) else ""

    def _overshoot(self, gate: GateOptions) -> float:
        on_mean = isinstance(gate, LevelOptions) and not gate.quantile
        return self._ruler.corrections.get(gate.metric, 0.0) if on_mean else 0.0

    @property
    def conversations(self) -> int:
        return max((self._counted + self._unanswered).values(), default=0)

    def add(self, values: Values, labels: Labels, *, new: bool) -> None:
        """One conversation. A metric that is absent does not apply to it."""
        if new:
            self._counted.update(values.keys() & self.keys)
        for gate, name, trials in zip(self._gates, self.keys, self._trials, strict=True):
            if name not in values:
                if new and name.endswith(CHECKED) and name.removesuffix(CHECKED) in values:
                    self._unanswered[name] += 1
                continue
            for label in labels.get(gate.by, ()) if _grouped(gate) and gate.by else (None,):
                if label not in trials and len(trials) >= MOST_GROUPS:
                    label = _OTHERS
                if label not in trials:
                    # A group's level is only known at a look, so its past is held to the least.
                    alpha = self._alpha / (1 if label is None else MOST_GROUPS)
                    metric, overshoot = self._ruler.metrics[gate.metric], self._overshoot(gate)
                    trials[label] = start_trial(gate, metric, alpha, self._previous, overshoot)
                trials[label].add(values[name], new=new)

    def finish(self) -> None:
        for trials in self._trials:
            for trial in trials.values():
                trial.finish()

    def results(
        self, violations: Mapping[str, Violations], stalled: Mapping[str, str]
    ) -> list[GateResult]:
        """`stalled` says, by metric, why it cannot be measured at present."""
        results = []
        for gate, name, trials in zip(self._gates, self.keys, self._trials, strict=True):
            stall, unanswered = stalled.get(gate.metric), self._unanswered[name]
            total = unanswered + self._counted[name]
            if gate.type == "never" and (broken := violations.get(gate.metric)):
                reason = f"Violated in {plural(broken.total, 'trace')}: {some(broken.traces, 3)}."
                results.append(self._result(gate, "fail", reason, violations=broken.traces))
            elif unanswered > MOST_UNANSWERED * total and not stall:
                reason = (
                    f"{unanswered:,} of {plural(total, 'conversation')} gave no answer to check."
                )
                results.append(self._result(gate, "inconclusive", reason, cause="unanswered"))
            elif any(trial.count or trial.missing for trial in trials.values()):
                results += self._rule(gate, trials, stall)
            else:
                results.append(self._result(gate, *_without_scores(gate, stall)))
        return results

    def _rule(
        self, gate: GateOptions, trials: Mapping[str | None, LiveTest], stall: str | None
    ) -> list[GateResult]:
        findings = {label: trial.finding() for label, trial in trials.items()}
        # Small groups are in the family too: they will grow, and their evidence has to be paid for.
        level = benjamini_hochberg([finding.p for finding in findings.values()], self._alpha)
        results = []
        for label, finding in sorted(findings.items(), key=lambda item: item[0] or ""):
            trial = trials[label]
            verdict, reason = _verdict(trial, finding, level, stall)
            blocking = label is None or trial.count + trial.missing >= SMALLEST_GROUP
            if not blocking:
                reason += f" Under {SMALLEST_GROUP} conversations, so it does not block."
            figures = finding.figures | {"slice": label, "blocking": blocking}
            results.append(self._result(gate, verdict, reason, **figures))
        return results

    def _result(
        self, gate: GateOptions, verdict: Verdict, reason: str, **fields: Any
    ) -> GateResult:
        share = gate.quantile if isinstance(gate, LevelOptions) else None
        return GateResult(
            type=gate.type,
            metric=gate.metric,
            by=gate.by if fields.get("slice") is not None else None,
            verdict=verdict,
            cause=fields.pop("cause", _CAUSES.get(verdict, KINDS[gate.type][1].failure)),
            reason=reason,
            on_inconclusive=gate.on_inconclusive or self._ruler.on_inconclusive,
            measure=f"p{share * 100:g}" if share else None,
            **fields,
        )


def _grouped(gate: GateOptions) -> bool:
    return gate.by is not None and gate.type != "never"


def _verdict(
    trial: LiveTest, finding: Assessment, level: float, stall: str | None
) -> tuple[Verdict, str]:
    if finding.p <= level:
        return "fail", finding.explain("fail", level)
    if stall:
        return "error", stall
    total = trial.count + trial.missing
    lost = f"{trial.missing:,} of {plural(total, 'conversation')} went unmeasured"
    # The bets have already counted what is missing against a pass. A `never` gate has no bet.
    allowed_for = finding.cleared and not isinstance(trial, NeverTrial)
    if trial.missing > NOTABLE_LOSS * total and not allowed_for:
        return "error", f"{lost}, enough to change the verdict."
    verdict: Verdict = "pass" if finding.cleared else "inconclusive"
    return verdict, finding.explain(verdict, level) + (f" {lost}." if trial.missing else "")


def _without_scores(gate: GateOptions, stall: str | None) -> tuple[Verdict, str]:
    if stall:
        return "error", stall
    if _grouped(gate):
        return "skipped", f'No graded conversation has a "{gate.by}". Map it with canary.columns.'
    if gate.metric in USAGE_METRICS or gate.type == "never":
        return "inconclusive", f"No {gate.metric} was measured."
    return "skipped", f"{gate.metric} has applied to no conversation."
