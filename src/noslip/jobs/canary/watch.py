"""A suite's gates on one rollout: conversations in, gate results out."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from noslip.gates.base import SMALLEST_GROUP, Finding, GateOptions
from noslip.gates.level import LevelOptions
from noslip.gates.panel import alpha_share
from noslip.jobs.canary.ruler import Ruler
from noslip.jobs.canary.trials import NeverTrial, Trial, start_trial
from noslip.records import USAGE_METRICS
from noslip.results import GateResult, Verdict, worst
from noslip.stats.basics import benjamini_hochberg
from noslip.text import plural, some

MOST_GROUPS = 100  # of one gate; further values share a group
_OTHERS = "(others)"
NOTABLE_LOSS = 0.02  # the share of unmeasured conversations that makes an open gate an error

Labels = Mapping[str, Sequence[str]]
Values = Mapping[str, float | None]


# Endings of a metric's name, for the values that are kept beside its score.
CHECKED = "!"  # a `never` gate saw an answer, which a crash does not give
CORRECTED = "~"  # with a cascade's correction, which levels take and comparisons do not


class Violations(NamedTuple):
    total: int
    traces: tuple[str, ...]  # the first few


class Watch:
    def __init__(self, ruler: Ruler, alpha: float, previous: str | None) -> None:
        self._ruler, self._gates, self._previous = ruler, ruler.gates, previous
        self._alpha = alpha_share(alpha, self._gates)
        self._trials: list[dict[str | None, Trial]] = [{} for _ in self._gates]
        self.keys = self.present_keys()
        self._counted: Counter[str] = Counter()  # the new deployment's conversations, by key

    def present_keys(self) -> list[str]:
        """The stored value that each gate reads. They change when a judge's model does."""
        return [self._ruler.key(gate.metric) + self._ending(gate) for gate in self._gates]

    def _ending(self, gate: GateOptions) -> str:
        return CHECKED if gate.type == "never" else CORRECTED if self._overshoot(gate) else ""

    def _overshoot(self, gate: GateOptions) -> float:
        on_mean = isinstance(gate, LevelOptions) and not gate.quantile
        return self._ruler.corrections.get(gate.metric, 0.0) if on_mean else 0.0

    @property
    def conversations(self) -> int:
        return max(self._counted.values(), default=0)

    def add(self, values: Values, labels: Labels, *, new: bool) -> None:
        """One conversation. A metric that is absent does not apply to it."""
        if new:
            self._counted.update(values.keys() & self.keys)
        for gate, name, trials in zip(self._gates, self.keys, self._trials, strict=True):
            if name not in values:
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
        for gate, trials in zip(self._gates, self._trials, strict=True):
            stall = stalled.get(gate.metric)
            if gate.type == "never" and (broken := violations.get(gate.metric)):
                reason = f"Violated in {plural(broken.total, 'trace')}: {some(broken.traces, 3)}."
                results.append(_result(gate, "fail", reason, violations=broken.traces))
            elif any(trial.count or trial.missing for trial in trials.values()):
                results += self._rule(gate, trials, stall)
            else:
                results.append(_result(gate, *_without_scores(gate, stall)))
        return results

    def _rule(
        self, gate: GateOptions, trials: Mapping[str | None, Trial], stall: str | None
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
            results.append(_result(gate, verdict, reason, **figures))
        return results


def _grouped(gate: GateOptions) -> bool:
    return gate.by is not None and gate.type != "never"


def _verdict(
    trial: Trial, finding: Finding, level: float, stall: str | None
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


def _result(gate: GateOptions, verdict: Verdict, reason: str, **figures: Any) -> GateResult:
    share = gate.quantile if isinstance(gate, LevelOptions) else None
    return GateResult(
        type=gate.type,
        metric=gate.metric,
        by=gate.by if figures.get("slice") is not None else None,
        verdict=verdict,
        reason=reason,
        on_inconclusive=gate.on_inconclusive or "warn",
        measure=f"p{share * 100:g}" if share else None,
        **figures,
    )


def conclude(gates: Sequence[GateResult]) -> tuple[Verdict, str]:
    blocking = [gate for gate in gates if gate.blocking]
    verdict = worst(gate.verdict for gate in blocking)
    if verdict == "skipped":
        return "inconclusive", "No gate could be evaluated."
    deciding = [gate for gate in blocking if gate.verdict == verdict]
    if verdict == "pass":
        return verdict, f"{plural(len(deciding), 'gate')} passed."
    more = f" ({plural(len(deciding) - 1, 'more gate')} too.)" if len(deciding) > 1 else ""
    return verdict, f"{deciding[0].title}: {deciding[0].reason}{more}"
