"""From a finished suite to its result, and to the table of its cases."""

import numpy as np
from msgspec.structs import replace

from noslip.baseline.score_text import write_runs
from noslip.core.results import CaseTable, Estimate, RunRecord, SampleCounts, SuiteResult
from noslip.core.text import plural
from noslip.gates.outages import failure_shares
from noslip.gates.score_matrix import ScoreMatrix
from noslip.gates.verdict import Conclusion, SuiteContext, evaluate, left_out
from noslip.runner.evaluation import SuiteEvaluation
from noslip.runner.results.estimates import Estimates
from noslip.runner.results.notices import model_notices, score_notices
from noslip.runner.suites.prepared import PreparedSuite
from noslip.stats.basics import Floats, Mask


def without_samples(suite: PreparedSuite, why: Conclusion) -> SuiteResult:
    return replace(why.of_suite(suite.name), notices=tuple(suite.notices))


def summarise(
    evaluation: SuiteEvaluation, run: RunRecord, halted: Conclusion | None = None
) -> tuple[SuiteResult, CaseTable]:
    suite, matrix, totals = evaluation.suite, evaluation.matrix, evaluation.totals
    estimates, failures = Estimates(evaluation), totals.failures()
    context = SuiteContext(
        on_inconclusive=evaluation.tier.on_inconclusive,
        failures=failures,
        incomplete=halted or suite.incomplete,
        left_out=[
            left_out(gate, f"The {run.tier} tier does not run this judge.")
            for gate in suite.left_out
        ],
        awaits_promotion=suite.awaits_promotion,
        gated_elsewhere=suite.gated_elsewhere,
    )
    conclusion, gates = evaluate(evaluation.gate_set, matrix, evaluation.schedule.stage, context)
    if conclusion.cause == "no_gate" and not gates and suite.partial:
        conclusion = conclusion._replace(reason=f"No gate was applied: {suite.partial}.")
    counts = SampleCounts(
        total=int(matrix.taken.sum()),
        cached=int(matrix.cached.sum()),
        crashed=int(matrix.crashed.sum()),
        unmeasured=totals.incomplete,
    )

    def by_metric(cases: Mask) -> dict[str, Estimate]:
        return {metric.name: estimates.estimate(metric, cases) for metric in estimates.graded}

    new, held_out = evaluation.reference.new, estimates.held_out
    metrics = {name: estimates.estimate(metric) for name, metric in suite.metrics.items()}
    holdout = by_metric(held_out) if held_out.any() else {}
    baseline = suite.baseline_state.baseline
    known = baseline.files if baseline else suite.files
    models, history = tuple(sorted(totals.models)), tuple(baseline.runs) if baseline else ()
    notices = score_notices(evaluation, estimates, conclusion.cause)
    audits = estimates.audits()
    record = suite.origin or replace(
        run,
        code=suite.code,
        models=models,
        usd_per_sample=float(f"{totals.spent_usd / max(counts.total, 1):.4g}"),
        cache_rate=round(totals.cached_model_calls / max(totals.model_calls, 1), 3),
        passed=conclusion.verdict == "pass",
        failed_calls=failure_shares(matrix),
    )
    result = replace(
        conclusion.of_suite(suite.name),
        cases=len(suite.dataset),
        cases_new=int(new.sum()),
        cases_run=int(matrix.taken.any(1).sum()),
        cost_usd=totals.spent_usd,
        samples=counts,
        metrics=metrics,
        scales=suite.metrics,
        gates=tuple(gates),
        broken=estimates.broken(),
        slices=estimates.slices(),
        moved=estimates.moved(),
        failures=failures,
        quarantined=estimates.quarantined(),
        visible=by_metric(~held_out) if holdout else {},
        holdout=holdout,
        new=by_metric(new) if new.any() else {},
        notices=(*suite.notices, *notices, *model_notices(models, history)),
        record=replace(record, means=_means(metrics), holdout=_means(holdout), audits=audits),
        history=history,
        changed_files=tuple(sorted({name for name, _ in known.items() ^ suite.files.items()})),
    )
    if result.verdict in ("pass", "inconclusive") and (note := result.new_cases_note):
        result = replace(result, reason=f"{result.reason} {note}")
    return result, _table(suite, matrix, estimates)


def _means(estimates: dict[str, Estimate]) -> dict[str, float]:
    return {name: float(f"{e.mean:.6g}") for name, e in estimates.items() if e.mean is not None}


def _table(suite: PreparedSuite, matrix: ScoreMatrix, estimates: Estimates) -> CaseTable:
    dataset, fresh = suite.dataset, matrix.taken & ~matrix.cached
    evidence = {
        name: write_runs(np.where(fresh, values, np.nan), fresh & ~matrix.missing[name])
        for name, values in matrix.values.items()
        if name in suite.baseline_metrics
    }
    partial = suite.partial
    if not partial and (unrun := int((~matrix.taken.any(1)).sum())):
        partial = f"it left out {unrun:,} of {plural(len(dataset), 'case')}"
    elif not partial and (matrix.cached | ~matrix.taken).all(1).any():
        partial = "it took answers from the cache, which are no new evidence"
    return CaseTable(
        ids=dataset.ids,
        hashes=dataset.hashes,
        slices=dataset.slices,
        held_out=dataset.held_out,
        now={name: _column(means) for name, means in estimates.now.items()},
        before={name: _column(means) for name, means in estimates.before.items()},
        evidence=evidence,
        graders=suite.graders,
        files=suite.files,
        loaded=suite.loaded,
        amendments=list(suite.baseline_state.amendments),
        restart=_accepted_cases(suite),
        partial=partial,
    )


def _accepted_cases(suite: PreparedSuite) -> dict[str, list[str] | None]:
    """By metric, the cases whose drop was accepted. None stands for all."""
    dataset, found = suite.dataset, dict[str, list[str] | None]()
    for allowance in suite.baseline_state.allowances:
        if not allowance.by:
            found[allowance.metric] = None
        elif (ids := found.setdefault(allowance.metric, [])) is not None:
            group = dataset.groups(allowance.by).get(allowance.slice or "", [])
            ids.extend(dataset.ids[case] for case in group)
    return found


def _column(values: Floats) -> list[float | None]:
    return [None if value != value else value for value in values.round(9).tolist()]
