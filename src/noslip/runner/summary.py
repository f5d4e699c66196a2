"""From a finished suite to its result, and to the table of its cases."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from noslip.baseline.notation import write_runs
from noslip.config.tiers import Tier
from noslip.gates.board import Board
from noslip.results import (
    CaseTable,
    Estimate,
    GateResult,
    RunRecord,
    SampleCounts,
    SuiteResult,
    Verdict,
    worst,
)
from noslip.runner.figures import Figures
from noslip.runner.ledger import Ledger
from noslip.runner.notices import score_notices
from noslip.runner.planning import Plan
from noslip.runner.suite import Suite
from noslip.stats.basics import Floats
from noslip.text import plural


def summarise(
    suite: Suite, plan: Plan, tier: Tier, ledger: Ledger, halted: str | None, run: RunRecord
) -> tuple[SuiteResult, CaseTable]:
    board, figures = plan.board, Figures(suite, plan, ledger)
    gates = plan.panel.results(board, plan.schedule.stage, tier.on_inconclusive)
    gates += [
        GateResult(
            type=gate.type,
            metric=gate.metric,
            verdict="skipped",
            reason=f"The {run.tier} tier does not run this judge.",
        )
        for gate in suite.left_out
    ]
    counts = SampleCounts(
        total=int(board.taken.sum()),
        cached=int(board.cached.sum()),
        crashed=int(board.crashed.sum()),
        unmeasured=ledger.incomplete,
    )
    if counts.total and ledger.timeouts == counts.total:
        gates = [replace(g, verdict="error", reason="Every sample timed out.") for g in gates]
    verdict, reason = _verdict(gates, counts, ledger, board, halted)
    if verdict == "inconclusive" and not gates and suite.partial:
        reason = f"No gate was applied: {suite.partial}."
    metrics = {name: figures.estimate(metric) for name, metric in suite.metrics.items()}
    split = figures.graded if figures.held_out.any() else []
    visible = {metric.name: figures.estimate(metric, ~figures.held_out) for metric in split}
    holdout = {metric.name: figures.estimate(metric, figures.held_out) for metric in split}
    baseline = suite.standing.baseline
    known = baseline.files if baseline else suite.files
    result = SuiteResult(
        name=suite.name,
        verdict=verdict,
        reason=reason,
        cases=len(suite.dataset),
        cases_run=int(board.taken.any(1).sum()),
        cost_usd=ledger.spent_usd,
        samples=counts,
        metrics=metrics,
        scales=suite.metrics,
        gates=tuple(gates),
        broken=figures.broken(),
        slices=figures.slices(),
        moved=figures.moved(),
        failures=ledger.failures(),
        quarantined=figures.quarantined(),
        visible=visible,
        holdout=holdout,
        notices=(*suite.notices, *score_notices(plan, figures)),
        record=replace(
            run,
            code=suite.code,
            models=tuple(sorted(ledger.models)),
            means=_means(metrics),
            holdout=_means(holdout),
            usd_per_sample=float(f"{ledger.spent_usd / max(counts.total, 1):.4g}"),
            cache_rate=round(ledger.cached_model_calls / max(ledger.model_calls, 1), 3),
        ),
        history=tuple(baseline.runs) if baseline else (),
        changed_files=tuple(sorted({name for name, _ in known.items() ^ suite.files.items()})),
    )
    if suite.origin:
        record = replace(suite.origin, means=_means(metrics), holdout=_means(holdout))
        result = replace(result, record=record)
    later = (notice for afterword in suite.afterwords for notice in afterword(result))
    return replace(result, notices=(*result.notices, *later)), _table(suite, board, figures)


def _means(estimates: dict[str, Estimate]) -> dict[str, float]:
    return {name: float(f"{e.mean:.6g}") for name, e in estimates.items() if e.mean is not None}


def _verdict(
    gates: Sequence[GateResult],
    counts: SampleCounts,
    ledger: Ledger,
    board: Board,
    halted: str | None,
) -> tuple[Verdict, str]:
    causes = ledger.failures()
    blocking = [gate for gate in gates if gate.blocking]
    verdict = worst(gate.verdict for gate in blocking)
    if counts.total and ledger.timeouts == counts.total:
        return "error", f"Every sample timed out: {causes[0].message}."
    if counts.total and counts.crashed == counts.total and not halted:
        return "fail", f"Every sample crashed: {causes[0].message}"
    if verdict == "fail":
        return verdict, _headline([gate for gate in blocking if gate.verdict == "fail"])
    if halted:
        return "error", halted
    # A gate without a baseline weighs nothing, but a case without any score is still no green.
    unweighed = {g.metric for g in gates if g.verdict == "skipped" or not g.blocking}
    unweighed -= {g.metric for g in blocking if g.verdict != "skipped"}
    lost = any(
        (board.missing[name].any(1) & np.isnan(board.values[name]).all(1)).any()
        for name in unweighed & board.values.keys()
    )
    if verdict == "error" or lost or counts.unmeasured == counts.total:
        cause = next((c.message for c in causes if c.outcome == "unmeasured"), "no cause is known")
        return (
            "error",
            f"{counts.unmeasured:,} of {counts.total:,} samples went unmeasured: {cause}",
        )
    if verdict == "inconclusive":
        return verdict, _headline([gate for gate in blocking if gate.verdict == verdict])
    if verdict == "skipped":
        why = gates[0].reason if gates else "This tier has none."
        return "inconclusive", f"No gate could be evaluated. {why}"
    passed = sum(gate.verdict == "pass" for gate in blocking)
    skipped = sum(gate.verdict == "skipped" for gate in blocking)
    return "pass", f"{plural(passed, 'gate')} passed" + (
        f", {skipped} skipped." if skipped else "."
    )


def _headline(gates: Sequence[GateResult]) -> str:
    """A violation says most, then a named slice, the worst first."""
    first = min(
        gates,
        key=lambda gate: (
            gate.type != "never",
            (gate.slice is None) == (gate.verdict == "fail"),
            gate.type != "regression",
            -abs(gate.estimate or 0) if gate.type == "regression" else 0,
        ),
    )
    more = f" (And {plural(len(gates) - 1, 'more gate')}.)" if len(gates) > 1 else ""
    return f"{first.title}: {first.reason}{more}"


def _table(suite: Suite, board: Board, figures: Figures) -> CaseTable:
    dataset, standing = suite.dataset, suite.standing
    live = {
        name: np.where(board.cached, np.nan, values)
        for name, values in board.values.items()
        if name in suite.remembered
    }
    partial = suite.partial
    if not partial and (unrun := int((~board.taken.any(1)).sum())):
        partial = f"it left out {unrun:,} of {plural(len(dataset), 'case')}"
    elif not partial and (board.cached | ~board.taken).all(1).any():
        partial = "it took answers from the cache, which are no new evidence"
    restart: dict[str, list[str] | None] = {}
    for allowance in standing.allowances:
        so_far = restart.get(allowance.metric, [])
        members = (
            dataset.groups(allowance.by).get(allowance.slice or "", []) if allowance.by else []
        )
        whole = so_far is None or not allowance.by
        restart[allowance.metric] = (
            None if whole else [*(so_far or []), *(dataset.ids[m] for m in members)]
        )
    return CaseTable(
        ids=dataset.ids,
        hashes=dataset.hashes,
        slices=dataset.slices,
        held_out=dataset.held_out,
        now={name: _column(means) for name, means in figures.now.items()},
        before={name: _column(means) for name, means in figures.before.items()},
        evidence={name: write_runs(values) for name, values in live.items()},
        graders=suite.graders,
        files=suite.files,
        loaded=suite.loaded(),
        amendments=list(standing.amendments),
        restart=restart,
        partial=partial,
    )


def _column(values: Floats) -> list[float | None]:
    return [None if value != value else value for value in values.round(9).tolist()]
