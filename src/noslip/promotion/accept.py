"""`noslip accept`: record that a regression is a deliberate trade-off."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from noslip.baseline.amendments import Allowance, Amendment, write_amendment
from noslip.config.project import Project
from noslip.core.errors import NoslipError
from noslip.core.files import shown
from noslip.core.results import CaseTable, GateResult, RunResult, SuiteResult
from noslip.core.text import some
from noslip.stats.basics import Z95
from noslip.store.runs import Store

_LOST_MARGIN = 0.05  # the share that no longer applies varies from run to run


def accept(
    project: Project, reason: str, suites: Sequence[str] = (), up_to: float | None = None
) -> list[str]:
    """Allow the drops that failed the latest run. Returns what was done, in sentences."""
    with Store(project.root) as store:
        result = store.result(store.find(config=project.path.name).id)
        chosen = project.suites(suites)
        return accept_result(store, result, project.baselines, reason, chosen, up_to)


def accept_result(
    store: Store,
    result: RunResult,
    folder: Path,
    reason: str,
    suites: Collection[str],
    up_to: float | None,
) -> list[str]:
    if not reason.strip():
        raise NoslipError("Give the reason for the trade-off; reviewers will read it.")
    chosen = [suite for suite in result.suites if suite.name in suites]
    if hit := next((suite for suite in chosen if suite.cause == "outage"), None):
        raise NoslipError(
            f"{hit.name}: nothing can be accepted from this run. {hit.reason} Run it again "
            "once that call works. If it never will, promote the call first, without the trade-off."
        )
    lines = [
        line
        for suite in chosen
        if (table := store.table(result.id, suite.name))
        for line in _accept_suite(folder, suite, table, reason, up_to)
    ]
    if not lines:
        raise NoslipError(
            f"No regression gate failed in the latest run ({result.id}) and no case is broken, so "
            "there is nothing to accept. Floors, ceilings and `never` gates cannot be waived."
        )
    return lines


def _accept_suite(
    folder: Path, suite: SuiteResult, table: CaseTable, reason: str, up_to: float | None
) -> Iterator[str]:
    failed = [gate for gate in suite.gates if gate.verdict == "fail" and gate.blocking]
    regressions = [gate for gate in failed if gate.type == "regression"]
    allowances = [_allowance(gate, suite, up_to) for gate in regressions if gate.by]
    for gate in (gate for gate in regressions if not gate.by):
        rest = _beyond_slices(gate, _allowance(gate, suite, up_to), allowances, table)
        allowances += [rest] if rest else []
    allowances += _lost_scores(suite)
    broken: dict[str, list[str]] = {}
    for move in suite.broken:
        broken.setdefault(move.metric, []).append(move.name)
    if not allowances and not broken:
        return
    amendment = Amendment(kind="accept", reason=reason, allowances=allowances, broken=broken)
    path = write_amendment(folder, suite.name, amendment)
    yield f"{suite.name}: accepted. Commit {shown(path)}."
    for allowance in allowances:
        group = f" [{allowance.by}={allowance.slice}]" if allowance.by else ""
        size = suite.scales[allowance.metric].show_change(allowance.drop)
        if allowance.lost:
            yield f"  {allowance.metric} may stop applying to {allowance.lost:.0%} of its cases."
        else:
            yield f"  {allowance.metric}{group} may get worse by {size}."
    for metric, cases in broken.items():
        yield f"  No longer listed as broken on {metric}: {some(cases)}."
    yield from (f"  {gate.title} cannot be waived." for gate in failed if gate not in regressions)
    if regressions and suite.cases_run < suite.cases and not up_to:
        yield "  That run stopped early, so the size is rough: --up-to or a full run pins it down."


def _lost_scores(suite: SuiteResult) -> list[Allowance]:
    """Each metric's allowance is that of its worst group."""
    shares: dict[str, float] = {}
    for gate in suite.gates:
        if gate.cause == "lost_scores" and (seen := gate.coverage):
            share = min(round(seen.lost / seen.known + _LOST_MARGIN, 2), 1.0)
            shares[gate.metric] = max(share, shares.get(gate.metric, 0.0))
    return [Allowance(metric, None, None, 0.0, lost) for metric, lost in shares.items()]


def _beyond_slices(
    gate: GateResult, whole: Allowance, accepted: Sequence[Allowance], table: CaseTable
) -> Allowance | None:
    """The drop that the accepted slices do not explain, so that healthy ones are not waived."""
    sizes = Counter(table.slices)
    slices = [a for a in accepted if (a.metric, a.by) == (gate.metric, "slice")]
    share = sum(sizes[a.slice] for a in slices) / len(table.ids)
    explained = sum(a.drop * sizes[a.slice] for a in slices) / len(table.ids)
    if slices and (
        share == 1 or abs(gate.estimate or 0) - explained < abs(gate.min_effect or 0) / 2
    ):
        return None
    return replace(whole, drop=round((whole.drop - explained) / (1 - share), 4))


def _allowance(gate: GateResult, suite: SuiteResult, up_to: float | None) -> Allowance:
    """The measured drop plus a standard error, since it may have been measured low."""
    assert gate.estimate is not None and gate.low is not None and gate.high is not None
    near_end = gate.high if suite.scales[gate.metric].higher_is_better else gate.low
    drop = up_to or abs(gate.estimate) + abs(near_end - gate.estimate) / Z95
    return Allowance(gate.metric, gate.by, gate.slice, round(drop, 4))
