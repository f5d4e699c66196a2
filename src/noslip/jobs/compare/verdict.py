"""From two sides to a stored result."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from noslip.baseline.standing import Standing
from noslip.config.tiers import Tier
from noslip.errors import NoslipError
from noslip.gates.never import NeverOptions
from noslip.gates.verdict import Conclusion
from noslip.jobs.compare.pairing import (
    MISSING_CASES,
    Committed,
    baseline_of,
    distinct,
    pair,
    rename_metric,
)
from noslip.jobs.compare.recording import TABLE, Recording
from noslip.jobs.compare.replay import replayed
from noslip.jobs.compare.terms import Terms, gates_for, settle_scales
from noslip.records import USAGE_METRICS, Case, Metric
from noslip.results import Notice, Result, RunRecord
from noslip.runner.request import Request
from noslip.runner.session import Session
from noslip.runner.suite import Suite
from noslip.store.runs import COMPARISONS, Store
from noslip.text import some

Side = Recording | Committed


def match_suites(
    before: Sequence[Side], after: Sequence[Recording]
) -> list[tuple[Side | None, Recording]]:
    """A suite that only the candidate ran is not passed over, unless the baseline is one file."""
    if len(before) == len(after) == 1:
        return [(before[0], after[0])]
    named = {recording.name: recording for recording in after}
    if absent := [side.name for side in before if side.name not in named]:
        raise NoslipError(
            f"{after[0].origin} has no suite {some(absent)}, only {some(named)}. "
            "Choose one with --suite, or after a # in each file's name."
        )
    pairs: list[tuple[Side | None, Recording]] = [(side, named.pop(side.name)) for side in before]
    whole_run = isinstance(before[0], Recording) and before[0].whole_run
    return pairs + [(None, recording) for recording in named.values() if whole_run]


async def decide(
    pairs: Sequence[tuple[Side | None, Recording]],
    terms: Terms,
    store: Store,
    root: Path,
    tier: str = COMPARISONS,
) -> Result:
    """The recordings are used up: metrics are dropped from them, and gaps are filled."""
    suites = [_suite(before, after, terms) for before, after in pairs]
    recorded = [before for before, _ in pairs if isinstance(before, Recording)]
    records = await _remember(recorded, store, root)
    for suite, (before, _) in zip(suites, pairs, strict=True):
        if isinstance(before, Recording) and suite.standing.baseline:
            suite.standing.baseline.runs.append(records[before.name])
    return await _session(store, root, tier, terms).run(suites)


def _session(store: Store, root: Path, tier: str, terms: Terms) -> Session:
    sampling = Tier(on_inconclusive=terms.on_inconclusive)
    return Session(root / COMPARISONS, store, sampling, Request(tier=tier, seed=0), terms.alpha)


def _suite(before: Side | None, after: Recording, terms: Terms) -> Suite:
    recordings = [side for side in (before, after) if isinstance(side, Recording)]
    if before is not None:
        _align(before, after)
    notices, standing = settle_scales(recordings, terms), Standing()
    if before is not None:
        if isinstance(before, Recording):
            baseline, path = baseline_of(before), None
        else:
            baseline, path = before.baseline, before.path
        standing, found = pair(baseline, path, after, terms)
        sides = Notice("compared", f"{before.origin} against {after.origin}", warning=False)
        notices = [sides, *notices, *found]
    suite = replayed(after)
    if absent := [n for n in terms.metrics if n in USAGE_METRICS and n not in suite.metrics]:
        raise NoslipError(f"{after.origin} does not record {some(absent)}.")
    names = [name for name in terms.metrics if name in suite.metrics]
    names = names or distinct(list(after.metrics), standing.baseline, after)
    gates = gates_for(after.name, names, suite.metrics, suite.dataset, terms)
    if not terms.gates.get(after.name):
        gates += [NeverOptions(metric=name) for name in after.guards if name in suite.metrics]
    remembered = suite.remembered | {gate.metric for gate in gates if gate.type == "regression"}
    suite = replace(suite, gates=gates, standing=standing, remembered=remembered)
    if change := standing.unacknowledged:
        reason = (
            f"The ruler changed: {change}. The two sides' scores are not comparable. "
            "If you meant it, --rebaseline compares the rest."
        )
        return replace(suite, obstacle=Conclusion.error("ruler_changed", reason))
    # Without a dataset, a removed case cannot be told from a lost one. Neither may be green.
    gap = next((notice for notice in notices if notice.kind == MISSING_CASES), None)
    incomplete = Conclusion.error("missing_cases", gap.message) if gap else None
    return replace(suite, notices=notices, incomplete=incomplete)


def _align(before: Side, after: Recording) -> None:
    """The two sides take the candidate's suite name and slices, and hide what either holds out."""
    graders = before.graders if isinstance(before, Recording) else before.baseline.graders
    if not after.metrics:  # in an outage, no metric gets to show itself
        after.metrics, after.graders = {name: Metric(name) for name in graders}, dict(graders)
    if len(graders) == len(after.metrics) == 1 and graders.keys() != after.metrics.keys():
        if after.tool == TABLE:  # whose score has no name of its own
            rename_metric(after, *graders)
        elif isinstance(before, Recording) and before.tool == TABLE:
            rename_metric(before, *after.metrics)
    if not isinstance(before, Recording):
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


async def _remember(sides: Sequence[Recording], store: Store, root: Path) -> dict[str, RunRecord]:
    """Store the baseline's side as a run of its own, where reports find its answers."""
    if not sides:
        return {}
    session = _session(store, root, "baseline", Terms())
    result = await session.run([replace(replayed(side), gated_elsewhere=True) for side in sides])
    reason = f"The baseline of a comparison: {sides[0].origin}."
    suites = tuple(structs.replace(suite, reason=reason) for suite in result.suites)
    store.finish_run(structs.replace(result, reason=reason, suites=suites))
    return {suite.name: suite.record for suite in suites if suite.record}
