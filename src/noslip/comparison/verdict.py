"""Runs the gates on pairs of suites, and stores both sides as runs."""

from collections.abc import Sequence
from dataclasses import replace

from msgspec import structs

from noslip.baseline.state import BaselineState
from noslip.comparison import pairing
from noslip.comparison.finished_suite import FinishedSuite
from noslip.comparison.options import CompareOptions, assign_ranges, gates_for
from noslip.comparison.pairing import Side
from noslip.config.tiers import Tier
from noslip.core.errors import NoslipError
from noslip.core.records import USAGE_METRICS
from noslip.core.results import Notice, RunRecord, RunResult
from noslip.core.text import some
from noslip.datasets.dataset import Dataset
from noslip.gates.never import NeverOptions
from noslip.gates.verdict import Conclusion
from noslip.runner.external_samples import evaluate_samples
from noslip.runner.results.header import RunHeader
from noslip.runner.suites.prepared import PreparedSuite
from noslip.store.runs import COMPARISONS, Store

SuitePair = tuple[Side | None, FinishedSuite]  # the baseline's side, if any, and the candidate's


def match_suites(before: Sequence[Side], after: Sequence[FinishedSuite]) -> list[SuitePair]:
    """By name. A suite that only the candidate has is included if the baseline is a whole run."""
    if len(before) == len(after) == 1:
        return [(before[0], after[0])]
    named = {side.name: side for side in after}
    if absent := [side.name for side in before if side.name not in named]:
        raise NoslipError(
            f"{after[0].origin} has no suite {some(absent)}, only {some(named)}. "
            "Choose one with --suite, or after a # in each file's name."
        )
    pairs: list[SuitePair] = [(side, named.pop(side.name)) for side in before]
    whole_run = isinstance(before[0], FinishedSuite) and before[0].whole_run
    return pairs + [(None, side) for side in named.values() if whole_run]


def gate_pairs(
    pairs: Sequence[SuitePair],
    options: CompareOptions,
    store: Store | None = None,
    *,
    tier: str = COMPARISONS,
    code: str = "",
) -> RunResult:
    """Both sides are saved in `store`, if there is one. `code` goes into the run's record.

    This modifies the sides: it drops ungated metrics and adds missing cases.
    """
    suites = [replace(_prepare(before, after, options), code=code) for before, after in pairs]
    earlier = [before for before, _ in pairs if isinstance(before, FinishedSuite)]
    records = _store_baseline(earlier, store) if earlier and store else {}
    for suite in suites:
        if suite.name in records and suite.baseline_state.baseline:
            suite.baseline_state.baseline.runs.append(records[suite.name])
    result = _evaluate(suites, [after for _, after in pairs], options, store, tier)
    if store:
        store.finish_run(result)
    return result


def _store_baseline(sides: Sequence[FinishedSuite], store: Store) -> dict[str, RunRecord]:
    """Store the baseline's side as a run of its own, where reports find its answers."""
    prepared = [replace(_without_gates(side), gated_elsewhere=True) for side in sides]
    result = _evaluate(prepared, sides, CompareOptions(), store, "baseline")
    reason = f"The baseline of a comparison: {sides[0].origin}."
    suites = tuple(structs.replace(suite, reason=reason) for suite in result.suites)
    store.finish_run(structs.replace(result, reason=reason, suites=suites))
    return {suite.name: suite.record for suite in suites if suite.record}


def _evaluate(
    suites: Sequence[PreparedSuite],
    sides: Sequence[FinishedSuite],
    options: CompareOptions,
    store: Store | None,
    tier: str,
) -> RunResult:
    header = RunHeader(COMPARISONS, tier)
    if store:
        header = RunHeader.begin(store.root / COMPARISONS, tier)
        store.begin_run(header.id, header.config, header.started, header.tier)
    samples = ((side.name, sample) for side in sides for sample in side.all_samples())
    rule = Tier(on_inconclusive=options.on_inconclusive)
    results = evaluate_samples(suites, samples, rule, options.alpha, header.record, store)
    return header.result(results)


def _without_gates(side: FinishedSuite) -> PreparedSuite:
    pairing.check_matrix_size(side)
    dataset = Dataset(side.cases[case_id] for case_id in side.samples)
    for position, case_id in enumerate(dataset.ids):
        # The store keys content by hash, so a case that lacks its content cannot keep its hash.
        if side.cases[case_id].input is not None or dataset.held_out[position]:
            dataset.hashes[position] = side.hash_of(case_id)
    return PreparedSuite(
        name=side.name,
        dataset=dataset,
        metrics=side.metrics | {name: USAGE_METRICS[name] for name in pairing.usage_in(side)},
        gates=(),
        available={case_id: len(samples) for case_id, samples in side.samples.items()},
        graders=side.graders,
        baseline_metrics=frozenset(side.metrics),
        partial=side.partial,
    )


def _prepare(before: Side | None, after: FinishedSuite, options: CompareOptions) -> PreparedSuite:
    if before is not None:
        pairing.align(before, after)
    sides = [side for side in (before, after) if isinstance(side, FinishedSuite)]
    notices, baseline_state = assign_ranges(sides, options), BaselineState()
    if before is not None:
        baseline_state, found = pairing.pair_cases(before, after, options)
        compared = Notice("compared", f"{before.origin} against {after.origin}", warning=False)
        notices = [compared, *notices, *found]
    suite = _without_gates(after)
    if absent := [n for n in options.metrics if n in USAGE_METRICS and n not in suite.metrics]:
        raise NoslipError(f"{after.origin} does not record {some(absent)}.")
    names = [name for name in options.metrics if name in suite.metrics]
    names = names or pairing.distinct_metrics(baseline_state.baseline, after)
    gates = gates_for(after.name, names, suite.metrics, suite.dataset, options)
    if not options.gates.get(after.name):
        gates += [NeverOptions(metric=m) for m in after.never_metrics if m in suite.metrics]
    kept = suite.baseline_metrics | {gate.metric for gate in gates if gate.needs_baseline}
    suite = replace(suite, gates=gates, baseline_state=baseline_state, baseline_metrics=kept)
    if change := baseline_state.unacknowledged:
        reason = (
            f"The ruler changed: {change}. The two sides' scores are not comparable. "
            "If you meant it, --rebaseline compares the rest."
        )
        return replace(suite, obstacle=Conclusion.error("ruler_changed", reason))
    # Without the dataset, a case removed on purpose looks like a lost one, so neither may pass.
    gap = next((notice for notice in notices if notice.kind == pairing.MISSING_CASES), None)
    incomplete = Conclusion.error("missing_cases", gap.message) if gap else None
    return replace(suite, notices=notices, incomplete=incomplete)
