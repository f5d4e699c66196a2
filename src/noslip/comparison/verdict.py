"""From two sides to a stored result."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from noslip.baseline.state import BaselineState
from noslip.comparison.finished_suite import TABLE, FinishedSuite
from noslip.comparison.options import CompareOptions, gates_for, settle_scales
from noslip.comparison.pairing import (
    MISSING_CASES,
    Committed,
    baseline_of,
    distinct,
    pair,
    rename_metric,
)
from noslip.comparison.replay import replayed
from noslip.config.tiers import Tier
from noslip.core.errors import NoslipError
from noslip.core.records import USAGE_METRICS, Case, Metric
from noslip.core.results import Notice, RunRecord, RunResult
from noslip.core.text import some
from noslip.gates.never import NeverOptions
from noslip.gates.verdict import Conclusion
from noslip.runner.options import RunOptions
from noslip.runner.session import Session
from noslip.runner.suite import PreparedSuite
from noslip.store.runs import COMPARISONS, Store

Side = FinishedSuite | Committed


def match_suites(
    before: Sequence[Side], after: Sequence[FinishedSuite]
) -> list[tuple[Side | None, FinishedSuite]]:
    """A suite that only the candidate ran is not passed over, unless the baseline is one file."""
    if len(before) == len(after) == 1:
        return [(before[0], after[0])]
    named = {recording.name: recording for recording in after}
    if absent := [side.name for side in before if side.name not in named]:
        raise NoslipError(
            f"{after[0].origin} has no suite {some(absent)}, only {some(named)}. "
            "Choose one with --suite, or after a # in each file's name."
        )
    pairs: list[tuple[Side | None, FinishedSuite]] = [
        (side, named.pop(side.name)) for side in before
    ]
    whole_run = isinstance(before[0], FinishedSuite) and before[0].whole_run
    return pairs + [(None, recording) for recording in named.values() if whole_run]


async def decide(
    pairs: Sequence[tuple[Side | None, FinishedSuite]],
    terms: CompareOptions,
    store: Store,
    root: Path,
    tier: str = COMPARISONS,
) -> RunResult:
    """The recordings are used up: metrics are dropped from them, and gaps are filled."""
    suites = [_suite(before, after, terms) for before, after in pairs]
    recorded = [before for before, _ in pairs if isinstance(before, FinishedSuite)]
    records = await _remember(recorded, store, root)
    for suite, (before, _) in zip(suites, pairs, strict=True):
        if isinstance(before, FinishedSuite) and suite.baseline_state.baseline:
            suite.baseline_state.baseline.runs.append(records[before.name])
    return await _session(store, root, tier, terms).run(suites)


def _session(store: Store, root: Path, tier: str, terms: CompareOptions) -> Session:
    sampling = Tier(on_inconclusive=terms.on_inconclusive)
    return Session(root / COMPARISONS, store, sampling, RunOptions(tier=tier, seed=0), terms.alpha)


def _suite(before: Side | None, after: FinishedSuite, terms: CompareOptions) -> PreparedSuite:
    recordings = [side for side in (before, after) if isinstance(side, FinishedSuite)]
    if before is not None:
        _align(before, after)
    notices, baseline_state = settle_scales(recordings, terms), BaselineState()
    if before is not None:
        if isinstance(before, FinishedSuite):
            baseline, path = baseline_of(before), None
        else:
            baseline, path = before.baseline, before.path
        baseline_state, found = pair(baseline, path, after, terms)
        sides = Notice("compared", f"{before.origin} against {after.origin}", warning=False)
        notices = [sides, *notices, *found]
    suite = replayed(after)
    if absent := [n for n in terms.metrics if n in USAGE_METRICS and n not in suite.metrics]:
        raise NoslipError(f"{after.origin} does not record {some(absent)}.")
    names = [name for name in terms.metrics if name in suite.metrics]
    names = names or distinct(list(after.metrics), baseline_state.baseline, after)
    gates = gates_for(after.name, names, suite.metrics, suite.dataset, terms)
    if not terms.gates.get(after.name):
        gates += [NeverOptions(metric=name) for name in after.guards if name in suite.metrics]
    remembered = suite.remembered | {gate.metric for gate in gates if gate.type == "regression"}
    suite = replace(suite, gates=gates, baseline_state=baseline_state, remembered=remembered)
    if change := baseline_state.unacknowledged:
        reason = (
            f"The ruler changed: {change}. The two sides' scores are not comparable. "
            "If you meant it, --rebaseline compares the rest."
        )
        return replace(suite, obstacle=Conclusion.error("ruler_changed", reason))
    # Without a dataset, a removed case cannot be told from a lost one. Neither may be green.
    gap = next((notice for notice in notices if notice.kind == MISSING_CASES), None)
    incomplete = Conclusion.error("missing_cases", gap.message) if gap else None
    return replace(suite, notices=notices, incomplete=incomplete)


def _align(before: Side, after: FinishedSuite) -> None:
    """The two sides take the candidate's suite name and slices, and hide what either holds out."""
    graders = before.graders if isinstance(before, FinishedSuite) else before.baseline.graders
    if not after.metrics:  # in an outage, no metric gets to show itself
        after.metrics, after.graders = {name: Metric(name) for name in graders}, dict(graders)
    if len(graders) == len(after.metrics) == 1 and graders.keys() != after.metrics.keys():
        if after.tool == TABLE:  # whose score has no name of its own
            rename_metric(after, *graders)
        elif isinstance(before, FinishedSuite) and before.tool == TABLE:
            rename_metric(before, *after.metrics)
    if not isinstance(before, FinishedSuite):
        after.name = before.name
        return
    before.name = after.name
    for case_id, earlier in before.cases.items():
        case = after.cases.setdefault(case_id, Case(case_id, None))  # a gap is in its slice too
        if case.held_out != earlier.held_out:
            before.cases[case_id] = structs.replace(earlier, split="holdout")
            after.cases[case_id] = case = structs.replace(case, split="holdout")
        if case.slice is None and earlier.slice:
            after.cases[case_id] = structs.replace(case, slice=earlier.slice)


async def _remember(
    sides: Sequence[FinishedSuite], store: Store, root: Path
) -> dict[str, RunRecord]:
    """Store the baseline's side as a run of its own, where reports find its answers."""
    if not sides:
        return {}
    session = _session(store, root, "baseline", CompareOptions())
    result = await session.run([replace(replayed(side), gated_elsewhere=True) for side in sides])
    reason = f"The baseline of a comparison: {sides[0].origin}."
    suites = tuple(structs.replace(suite, reason=reason) for suite in result.suites)
    store.finish_run(structs.replace(result, reason=reason, suites=suites))
    return {suite.name: suite.record for suite in suites if suite.record}
