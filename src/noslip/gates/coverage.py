"""How many of its cases a gate measured, and the verdict when that is too few for a pass."""

import math
from collections.abc import Collection

import numpy as np

from noslip.core.records import Metric
from noslip.core.results import Coverage
from noslip.core.text import plural
from noslip.gates.base import SMALLEST_GROUP, GateVerdict, Group
from noslip.gates.reference import Reference
from noslip.gates.score_matrix import ScoreMatrix
from noslip.stats.basics import TINY, Mask, ratio, z_for
from noslip.stats.level import wilson

MOST_UNANSWERED = 0.1  # of a `never` gate's cases, or of the answers that lack a cost or the like
MOST_LOST = 0.2  # of the baseline's scores; a run that lost more must not be promoted
MOST_CRASHED = 0.5  # of the samples; with more the agent fails, whatever its gates say
_MOST_UNGATED = 0.2  # of a suite, outside every group that can block
_MOST_QUARANTINED = 0.5
_LOST_Z, _CRASHED_Z = z_for(0.01), z_for(0.001)


def lost_scores(metric: Metric, matrix: ScoreMatrix, reference: Reference) -> Mask | None:
    """The samples that the grader no longer applies to, beyond its usual share of them."""
    usual = reference.scored_share(metric) if metric.name in matrix.not_applicable else None
    if usual is None:
        return None
    answered = matrix.taken & ~matrix.missing[metric.name] & ~np.isnan(usual)[:, None]
    blank, usual = answered & np.isnan(matrix.values[metric.name]), np.nan_to_num(usual)
    weight = ratio(np.ones(len(usual)), matrix.inclusion * answered.sum(1))  # of one sample
    gained = (answered & ~blank).sum(1) * (usual == 0)
    expected = float(weight @ (usual * answered.sum(1)))
    excess = expected - float(weight @ (answered & ~blank).sum(1))
    accepted = max((a.lost for a in reference.allowances if a.metric == metric.name), default=0.0)
    excess -= accepted * expected
    # Some graders apply to a case only on some tries, and then the share varies by chance.
    rate = 1 - float(usual[usual > 0].mean())
    variance = rate * (1 - rate) * float(weight**2 @ (answered.sum(1) * (usual > 0)))
    if excess <= _LOST_Z * math.sqrt(max(variance, 2 * float(weight**2 @ gained))) + 1e-9:
        return None
    cases, repeats = np.nonzero(blank & (usual > 0)[:, None])
    order = np.argsort(-usual[cases], kind="stable")
    before = np.cumsum(weight[cases[order]]) - weight[cases[order]]
    chosen, lost = order[before < excess - 1e-9], np.zeros_like(blank)
    lost[cases[chosen], repeats[chosen]] = True
    return lost


def mostly_crashed(
    matrix: ScoreMatrix, quarantined: Mask, excused: Mask | None = None
) -> bool | None:
    """True if most samples crash, False if that is estimated but not significant, else None."""
    crashed = matrix.crashed if excused is None else matrix.crashed & ~excused
    if not crashed.any():
        return None
    # Samples that were due and never ran count as answered, as unmeasured ones do.
    due = (matrix.taken | matrix.any_missing()).sum(1)
    counted = (due > 0) & (~quarantined | quarantined[due > 0].all())
    shares, weight = crashed.sum(1)[counted] / due[counted], 1 / matrix.inclusion[counted]
    if (share := float(weight @ shares / weight.sum())) <= MOST_CRASHED + 1e-9:
        return None
    least = wilson(min(share, float(shares.mean())), len(shares), _CRASHED_Z)[0]
    return bool((weight == 1).all() or (shares == 1).all() or least > MOST_CRASHED)


def coverage_of(
    metric: Metric, group: Group, matrix: ScoreMatrix, reference: Reference, lost: Mask | None
) -> Coverage:
    cases = group.cases
    taken, missing = matrix.taken[cases], matrix.missing[metric.name][cases]
    scored = ~np.isnan(matrix.values[metric.name][cases])
    gone = np.zeros_like(taken) if lost is None else lost[cases]
    sampled, applies = taken.any(1), (scored | missing | gone).any(1)
    weight = ratio(sampled.astype(float), matrix.inclusion[cases])
    usual = reference.scored_share(metric)
    usual = np.full(len(cases), np.nan) if usual is None else usual[cases]
    added, inapplicable = np.isnan(usual), sampled & ~applies
    # The added cases that were not sampled are taken to be like those that were.
    applying = 1 - weight[added & inapplicable].sum() / max(weight[added].sum(), TINY)
    unanswered = (matrix.crashed[cases] | missing | gone | ~taken).all(1)
    return Coverage(
        cases=len(cases) + group.quarantined,
        sampled=int(sampled.sum()),
        unanswered=int((sampled & unanswered).sum()),
        not_applicable=int(inapplicable.sum()),
        known=int((usual > 0).sum()),
        new=round(added.sum() * applying + weight[(usual == 0) & applies].sum()),
        lost=min(math.ceil(weight @ ratio(gone.sum(1), taken.sum(1)) - 1e-9), len(cases)),
        quarantined=group.quarantined,
    )


def why_unseen(metric: Metric, shown: Collection[str]) -> str | None:
    """An error if the metric reads a part of the trace that no answer came with."""
    part = next((part for part in metric.reads if part not in shown), None)
    if part in ("chunks", "messages"):
        return f"No answer came with {part}, which {metric.name} reads. Return them in the trace."
    return part and (
        f"noslip cannot see the agent's tool calls, which {metric.name} reads. Set `meter: true`, "
        "mock the tools, call `trial.trace.tool_call`, or return `tool_calls` with the answer "
        "(an empty list when there were none)."
    )


def unseen_trace(metric: Metric, matrix: ScoreMatrix) -> GateVerdict | None:
    reason = why_unseen(metric, matrix.shown)
    if reason and (matrix.taken & ~matrix.crashed & ~matrix.missing[metric.name]).any():
        return GateVerdict("error", "unseen_trace", reason)
    return None


def lost_verdict(metric: Metric, coverage: Coverage) -> GateVerdict:
    reason = (
        f"{metric.name} no longer applies to {coverage.lost:,} of the "
        f"{plural(coverage.known, 'case')} that the baseline scored, enough to change the verdict. "
        "If you meant it, `noslip accept` it."
    )
    too_many = coverage.lost > MOST_LOST * coverage.known
    return GateVerdict("error" if too_many else "inconclusive", "lost_scores", reason)


def too_many_quarantined(coverage: Coverage) -> GateVerdict | None:
    if coverage.quarantined <= _MOST_QUARANTINED * coverage.cases:
        return None
    reason = f"{coverage.quarantined:,} of {plural(coverage.cases, 'case')} are in quarantine."
    return GateVerdict("inconclusive", "quarantined", reason)


def too_many_ungated(
    others: Coverage, total: int, by: str | None, reference: Reference
) -> GateVerdict | None:
    """`others` are the cases that are in no group which can block."""
    scored = others.known + others.new if reference.exists else others.cases - others.not_applicable
    if scored <= _MOST_UNGATED * total:
        return None
    reason = (
        f"{scored:,} of {plural(total, 'case')} are in no {by} of {SMALLEST_GROUP} or more, so "
        "nothing gates them. Add a gate without `by`."
    )
    return GateVerdict("inconclusive", "ungated", reason)


def too_many_unreported(metric: Metric, group: Group, matrix: ScoreMatrix) -> GateVerdict | None:
    """A gate on a quantity, such as cost, cannot pass when many answers did not report it."""
    if metric.bounds:
        return None
    answered = (matrix.taken & ~matrix.crashed & ~matrix.missing[metric.name])[group.cases]
    unseen = int((answered & np.isnan(matrix.values[metric.name][group.cases])).sum())
    if unseen <= MOST_UNANSWERED * answered.sum():
        return None
    reason = f"{unseen:,} of {plural(int(answered.sum()), 'answer')} came without a {metric.name}."
    return GateVerdict("inconclusive", "unanswered", reason)
