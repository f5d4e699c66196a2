"""`noslip accept`: record that a regression is a deliberate trade-off."""

from collections.abc import Sequence
from datetime import UTC, datetime

from noslip.baseline.amendments import FORMAT, Allowance, Amendment, write_amendment
from noslip.config.project import Project
from noslip.errors import NoslipError
from noslip.files import shown
from noslip.results import GateResult, SuiteResult
from noslip.stats.basics import Z95
from noslip.store.runs import Store


def accept(
    project: Project, reason: str, suites: Sequence[str] = (), up_to: float | None = None
) -> list[str]:
    """Allow the drops that failed the latest run. Returns what was done, in sentences."""
    if not reason.strip():
        raise NoslipError("Give the reason for the trade-off; reviewers will read it.")
    with Store(project.root) as store:
        result = store.result(store.find(config=project.path.name).id)
    chosen = project.suites(suites)
    lines = []
    for suite in (suite for suite in result.suites if suite.name in chosen):
        failed = [gate for gate in suite.gates if gate.verdict == "fail" and gate.blocking]
        if allowances := [_allowance(g, suite, up_to) for g in failed if g.type == "regression"]:
            today = datetime.now(UTC).date().isoformat()
            amendment = Amendment(
                format=FORMAT, kind="accept", date=today, reason=reason, allowances=allowances
            )
            path = write_amendment(project.baselines, suite.name, amendment)
            lines.append(f"{suite.name}: accepted. Commit {shown(path)}.")
            for allowance in allowances:
                group = f" [{allowance.by}={allowance.slice}]" if allowance.by else ""
                size = suite.scales[allowance.metric].show_change(allowance.drop)
                lines.append(f"  {allowance.metric}{group} may get worse by {size}.")
            lines += [f"  {g.title} cannot be waived." for g in failed if g.type != "regression"]
    if not lines:
        raise NoslipError(
            f"No regression gate failed in the latest run ({result.id}), so there is nothing to "
            "accept. Floors, ceilings and `never` gates cannot be waived."
        )
    return lines


def _allowance(gate: GateResult, suite: SuiteResult, up_to: float | None) -> Allowance:
    """The measured drop plus a standard error, since it may have been measured low."""
    assert gate.estimate is not None and gate.low is not None and gate.high is not None
    near_end = gate.high if suite.scales[gate.metric].higher_is_better else gate.low
    drop = up_to or abs(gate.estimate) + abs(near_end - gate.estimate) / Z95
    return Allowance(gate.metric, gate.by, gate.slice, round(drop, 4))
