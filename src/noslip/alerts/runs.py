"""A run's result as an alert."""

from collections.abc import Iterator

from noslip.alerts.channel import Alert
from noslip.core.ci_links import ci_links, repository_name
from noslip.core.results import CURED_BY_PROMOTION, RunResult, SuiteResult
from noslip.core.text import clip, plural, some
from noslip.reports import outline, wording

_MAX_GATES = 4  # of one suite
_MAX_CASES = 5
_MAX_METRICS = 4


def run_alert(result: RunResult, config: str) -> Alert:
    """`config` is the file's path in its repository."""
    # A branch has incidents of its own, so that its pass cannot resolve the default branch's.
    scope = (repository_name(), config, result.tier, result.unmerged_ref)
    key = "/".join(["noslip", *filter(None, scope)])
    where = f"{result.tier} on {result.unmerged_ref}" if result.unmerged_ref else result.tier
    parts = [
        Alert(
            title=f"noslip {where}",
            verdict=suite.verdict,
            key=f"{key}/{suite.name}",
            idempotency_key=f"{result.id}/{suite.name}",
            lines=tuple(_findings(suite)),
            awaits_promotion=_awaits_promotion(suite),
            warnings=tuple(
                f"{suite.name}: {notice.message}"
                for notice in suite.notices
                if notice.kind == "quarantine_overgrown"
            ),
        )
        for suite in sorted(result.suites, key=lambda suite: suite.verdict != result.verdict)
        if suite.verdict != "skipped"
    ]
    lines = ["\n".join(part.lines) for part in parts] or [result.reason]
    lines += [notice.message for notice in result.notices if notice.warning]
    links = ci_links()
    lines.append(wording.provenance(result))
    if not links and any(suite.samples.total for suite in result.suites):
        lines.append(f"To see it all: noslip report {result.id}")
    repository = f" in {name}" if (name := repository_name()) else ""
    return Alert(
        title=f"noslip {where}: {result.verdict}{repository}",
        verdict=result.verdict,
        key=key,
        idempotency_key=f"{result.id}/{result.verdict}",  # a resumed run keeps its id
        lines=tuple(lines),
        links=links,
        tier=result.tier,
        warnings=tuple(warning for part in parts for warning in part.warnings),
        parts=tuple(parts),
        details=result.to_dict(),
    )


def _awaits_promotion(suite: SuiteResult) -> bool:
    open_gates = (gate for gate in suite.gates if gate.blocking and gate.verdict != "pass")
    return {suite.cause, *(gate.cause for gate in open_gates)} <= {*CURED_BY_PROMOTION}


def _findings(suite: SuiteResult) -> Iterator[str]:
    """Which slice, which cases, and by how much."""
    yield f"{suite.name}: {suite.verdict}. {clip(suite.reason, 500)}"
    if suite.verdict in ("fail", "inconclusive"):
        gates = [g for g in suite.gates if g.blocking and g.verdict == suite.verdict]
        for gate in gates[:_MAX_GATES]:
            figures = wording.gate_figures(gate, suite.scales.get(gate.metric))
            yield f"- {clip(gate.title)}: {figures or some(gate.violations) or gate.verdict}"
        if len(gates) > _MAX_GATES:
            yield f"- and {plural(len(gates) - _MAX_GATES, 'more gate')}"
    if suite.verdict == "fail" and (moves := (*suite.broken, *suite.moved)):
        worst = [move.name for move in outline.first_per_case(moves)[:_MAX_CASES]]
        broken = f" ({wording.broken(suite)})" if suite.broken else ""
        yield f"Worst cases: {some(worst)}{broken}"
    if suite.samples.total:
        means = [
            f"{clip(line.title, 40)} {line.mean}{line.baseline and f' (was {line.baseline})'}"
            for line in outline.metric_lines(suite)
        ]
        yield "; ".join([*means[:_MAX_METRICS], wording.effort(suite)])
