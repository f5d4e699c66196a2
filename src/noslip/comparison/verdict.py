"""From two sides to a stored result."""

from collections.abc import Sequence
from dataclasses import replace

from msgspec import structs

from noslip.baseline.state import BaselineState
from noslip.comparison.finished_suite import TABLE, FinishedSuite
from noslip.comparison.options import CompareOptions, gates_for, settle_scales
from noslip.comparison.pairing import (
    MISSING_CASES,
    Committed,
    baseline_of,
    check_grid,
    distinct,
    pair,
    rename_metric,
    usage_in,
)
from noslip.config.tiers import Tier
from noslip.core.errors import NoslipError
from noslip.core.records import USAGE_METRICS, Case, Metric
from noslip.core.results import Notice, RunRecord, RunResult, SuiteResult
from noslip.core.text import some
from noslip.datasets.dataset import Dataset
from noslip.gates.never import NeverOptions
from noslip.gates.verdict import Conclusion
from noslip.runner.finished_samples import evaluate_samples
from noslip.runner.results.header import RunHeader
from noslip.runner.suites.prepared import PreparedSuite
from noslip.store.runs import COMPARISONS, Store

Side = FinishedSuite | Committed


def match_suites(
    before: Sequence[Side], after: Sequence[FinishedSuite]
) -> list[tuple[Side | None, FinishedSuite]]:
    """A suite that only the candidate ran is not passed over, unless the baseline is one file."""
    if len(before) == len(after) == 1:
        return [(before[0], after[0])]
    named = {side.name: side for side in after}
    if absent := [side.name for side in before if side.name not in named]:
        raise NoslipError(
            f"{after[0].origin} has no suite {some(absent)}, only {some(named)}. "
            "Choose one with --suite, or after a # in each file's name."
        )
    pairs: list[tuple[Side | None, FinishedSuite]] = [
        (side, named.pop(side.name)) for side in before
    ]
    whole_run = isinstance(before[0], FinishedSuite) and before[0].whole_run
    return pairs + [(None, side) for side in named.values() if whole_run]


def decide(
    pairs: Sequence[tuple[Side | None, FinishedSuite]],
    options: CompareOptions,
    store: Store | None = None,
    *,
    tier: str = COMPARISONS,
    code: str = "",
) -> RunResult:
    """Both sides are kept in `store`, if there is one. `code` goes into the run's record.

    The sides are used up: metrics are dropped from them, and gaps are filled.
    """
    suites = [replace(_suite(before, after, options), code=code) for before, after in pairs]
    earlier = [before for before, _ in pairs if isinstance(before, FinishedSuite)]
    records = _store_baseline(earlier, store) if earlier and store else {}
    for suite in suites:
        if suite.name in records and suite.baseline_state.baseline:
            suite.baseline_state.baseline.runs.append(records[suite.name])
    header = _header(store, tier)
    result = header.result(_evaluate(header, suites, [after for _, after in pairs], options, store))
    if store:
        store.finish_run(result)
    return result


def _header(store: Store | None, tier: str) -> RunHeader:
    return (
        RunHeader.begin(store.root / COMPARISONS, tier) if store else RunHeader(COMPARISONS, tier)
    )


def _evaluate(
    header: RunHeader,
    suites: Sequence[PreparedSuite],
    sides: Sequence[FinishedSuite],
    options: CompareOptions,
    store: Store | None,
) -> list[SuiteResult]:
    if store:
        store.begin_run(header.id, header.config, header.started, header.tier)
    samples = ((side.name, s) for side in sides for case in side.samples.values() for s in case)
    tier = Tier(on_inconclusive=options.on_inconclusive)
    return evaluate_samples(suites, samples, tier, options.alpha, header.record, store)


def _ungated(side: FinishedSuite) -> PreparedSuite:
    check_grid(side)
    dataset = Dataset(side.cases[case_id] for case_id in side.samples)
    for position, case_id in enumerate(dataset.ids):
        # The store files content by hash, so a case without its content must not claim one.
        if side.cases[case_id].input is not None or dataset.held_out[position]:
            dataset.hashes[position] = side.hash_of(case_id)
    return PreparedSuite(
        name=side.name,
        dataset=dataset,
        metrics=side.metrics | {name: USAGE_METRICS[name] for name in usage_in(side)},
        gates=(),
        available={case_id: len(samples) for case_id, samples in side.samples.items()},
        graders=side.graders,
        baseline_metrics=frozenset(side.metrics),
        partial=side.partial,
    )


def _suite(before: Side | None, after: FinishedSuite, options: CompareOptions) -> PreparedSuite:
    sides = [side for side in (before, after) if isinstance(side, FinishedSuite)]
    if before is not None:
        _align(before, after)
    notices, baseline_state = settle_scales(sides, options), BaselineState()
    if before is not None:
        if isinstance(before, FinishedSuite):
            baseline, path = baseline_of(before), None
        else:
            baseline, path = before.baseline, before.path
        baseline_state, found = pair(baseline, path, after, options)
        compared = Notice("compared", f"{before.origin} against {after.origin}", warning=False)
        notices = [compared, *notices, *found]
    suite = _ungated(after)
    if absent := [n for n in options.metrics if n in USAGE_METRICS and n not in suite.metrics]:
        raise NoslipError(f"{after.origin} does not record {some(absent)}.")
    names = [name for name in options.metrics if name in suite.metrics]
    names = names or distinct(list(after.metrics), baseline_state.baseline, after)
    gates = gates_for(after.name, names, suite.metrics, suite.dataset, options)
    if not options.gates.get(after.name):
        gates += [NeverOptions(metric=name) for name in after.guards if name in suite.metrics]
    kept = suite.baseline_metrics | {gate.metric for gate in gates if gate.needs_baseline}
    suite = replace(suite, gates=gates, baseline_state=baseline_state, baseline_metrics=kept)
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


def _store_baseline(sides: Sequence[FinishedSuite], store: Store) -> dict[str, RunRecord]:
    """Store the baseline's side as a run of its own, where reports find its answers."""
    header, reason = _header(store, "baseline"), f"The baseline of a comparison: {sides[0].origin}."
    suites = [replace(_ungated(side), gated_elsewhere=True) for side in sides]
    results = _evaluate(header, suites, sides, CompareOptions(), store)
    results = [structs.replace(result, reason=reason) for result in results]
    store.finish_run(structs.replace(header.result(results), reason=reason))
    return {result.name: result.record for result in results if result.record}
