"""One machine's part of a run. A shard only takes samples; `noslip merge` gates them all."""

import re
from dataclasses import replace

import msgspec

from noslip.config.project import Project
from noslip.config.tiers import RunBudget, Tier, find_tier
from noslip.core.errors import NoslipError
from noslip.runner.options import RunOptions
from noslip.runner.suites.prepared import PreparedSuite


def parse_shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d{1,4})/(\d{1,4})", text.strip())
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise NoslipError(f'A shard is I/N with I from 1 to N, such as 2/4, not "{text}".')
    return int(match[1]), int(match[2])


def with_shard_tier(project: Project, options: RunOptions) -> Project:
    """The shards share the tier's budget, and none has a verdict to block on.

    Their answers are live, since `merge` could not take a doubtful cached one again.
    """
    assert options.shard
    tier, count = find_tier(project.tiers, options.tier), options.shard[1]
    if tier.sequential:
        raise NoslipError(
            f"The {options.tier} tier stops when its gates are decided, which one shard cannot "
            "know. Shard a tier that runs every case, or add --full."
        )
    if options.cases or options.regrade:
        raise NoslipError("--shard cannot go with --case or --regrade.")
    budget = RunBudget(
        usd=tier.budget.usd and tier.budget.usd / count,
        tokens=tier.budget.tokens and max(tier.budget.tokens // count, 1),
        minutes=tier.budget.minutes,
    )
    tier = msgspec.structs.replace(tier, budget=budget, on_inconclusive="warn", cache=False)
    return replace(project, tiers=project.tiers | {options.tier: tier})


def shard_of(suite: PreparedSuite, options: RunOptions, tier: Tier) -> PreparedSuite:
    """Round-robin within each slice, so that every shard gets its share of the slow ones."""
    assert options.shard
    dataset, (index, count) = suite.dataset, options.shard
    if len(dataset) < count:
        raise NoslipError(f'"{suite.name}" has fewer cases than the {count} shards. Use fewer.')
    order = sorted(range(len(dataset)), key=lambda case: dataset.slices[case] or "")
    tries = (gate.tries(options.repeats or tier.repeats) for gate in suite.gates)
    return replace(
        suite,
        dataset=dataset.only([dataset.ids[case] for case in order[index - 1 :: count]]),
        gates=(),
        left_out=(),
        gated_elsewhere=True,
        fewest_repeats=max((each.k for each in tries if each), default=1),
        partial=f"it is shard {index} of {count}, and `noslip merge` gives the verdict",
    )
