"""A plan as lines of text, a column for each tier."""

from collections.abc import Iterator

from noslip.core.text import plural
from noslip.planning.planner import Reach, Spending, SuitePlan


def describe(plan: SuitePlan) -> Iterator[str]:
    size = f"{plural(plan.cases, 'case')}, {plural(plan.baseline_runs, 'run')} in the baseline"
    yield f"{plan.name}: {size}"
    if tiers := plan.tiers:
        reach = [{(r.metric, r.by): _drop(r) for r in tier.reach} for tier in tiers]
        gates = dict.fromkeys(gate for column in reach for gate in column)
        never = ["calls a run that never gates need", *(f"{t.never_cases:,}" for t in tiers)]
        rows = [
            ["", *(tier.tier for tier in tiers)],
            *(
                [f"smallest drop caught: {metric}{f' by {by}' if by else ''}"]
                + [column.get((metric, by), "not run") for column in reach]
                for metric, by in gates
            ),
            ["unchanged agent: red", *(f"{tier.false_red:.1%}" for tier in tiers)],
            ["unchanged agent: inconclusive", *(f"{tier.inconclusive:.0%}" for tier in tiers)],
            *_spending("a run", [tier.per_run for tier in tiers]),
            *([never] if any(tier.never_cases for tier in tiers) else []),
            ["runs a month", *(f"{tier.runs_per_month:,}" for tier in tiers)],
            *_spending("a month", [tier.per_month for tier in tiers]),
        ]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        yield ""
        for name, *cells in rows:
            figures = (cell.rjust(width + 3) for cell, width in zip(cells, widths[1:], strict=True))
            yield f"  {name.ljust(widths[0])}{''.join(figures)}"
        yield f"\n  From {tiers[0].rehearsals} simulated runs a tier. Caught means 9 times in 10."
    yield from (f"  Warning: {warning}" for warning in plan.warnings)
    yield ""


def _drop(reach: Reach) -> str:
    if reach.smallest_drop is None:
        return "none"
    return f"{reach.smallest_drop * 100:.1f}{'%' if reach.relative else ' pts'}"


def _spending(period: str, columns: list[Spending]) -> Iterator[list[str]]:
    yield [f"calls {period}", *(f"{c.calls:,.0f}" for c in columns)]
    minutes = ("?" if c.minutes is None else f"{c.minutes:,.1f}" for c in columns)
    yield [f"minutes {period}", *minutes]
    yield [f"dollars {period}", *("?" if c.usd is None else f"{c.usd:,.2f}" for c in columns)]
