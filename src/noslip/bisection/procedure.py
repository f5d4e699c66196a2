"""One bisection from end to end: compare the ends, then search between them."""

import asyncio
from dataclasses import dataclass, field

from noslip.bisection.ends import EndGates, Ends, compare_ends
from noslip.bisection.probes import CommitSource, Probes
from noslip.bisection.search import Search, Step
from noslip.core.errors import Halt

DEFAULT_CONFIDENCE = 0.99


@dataclass
class BisectOutcome:
    ends: Ends | None = None
    steps: list[Step] = field(default_factory=list)
    skipped: dict[int, str] = field(default_factory=dict)
    halted: str | None = None  # why it had to stop before it was done


async def run_bisection(
    commits: CommitSource,
    count: int,
    gates: EndGates,
    seed: int,
    confidence: float = DEFAULT_CONFIDENCE,
) -> BisectOutcome:
    """What it asks for depends only on the seed and the scores, so a replay retraces it."""
    probes = Probes(commits, count, len(gates.dataset))
    outcome, search = BisectOutcome(skipped=probes.skipped), None
    try:
        outcome.ends = await compare_ends(probes, gates, seed)
        if outcome.ends.loss:
            probes.followed = outcome.ends.loss.metric
            search = Search(probes, outcome.ends.loss, confidence, seed)
            await search.run()
    except Halt as halt:
        outcome.halted = str(halt)
    except asyncio.CancelledError:
        outcome.halted = "The search was interrupted."
    outcome.steps = search.steps() if search else []
    return outcome
