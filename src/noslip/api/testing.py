"""What a test runner's plugin needs beside `run`. It is not public."""

from collections.abc import Callable

import msgspec
from filelock import FileLock

from noslip.api.waiting import wait_for
from noslip.config.project import Project
from noslip.config.tiers import find_tier
from noslip.core.files import write_json
from noslip.core.results import RunResult
from noslip.gates.verdict import Conclusion, conclude_gates
from noslip.reports.assertion import explain
from noslip.runner.suites.spec import load_suites
from noslip.store.database import FOLDER

GateKey = tuple[str, str, str | None]  # a gate's type, metric and `by`


def gate_keys(project: Project, tier: str) -> dict[str, list[GateKey]]:
    """The tier's gates, by suite. The suites are validated, and no agent is loaded."""

    async def define() -> dict[str, list[GateKey]]:
        async with load_suites(project) as specs:
            return {s.name: [(g.type, g.metric, g.by) for g in s.gates_of(tier)] for s in specs}

    find_tier(project.tiers, tier)
    return wait_for(define())


def gate_outcome(
    result: RunResult, suite: str, key: GateKey | None, place: tuple[int, int]
) -> tuple[Conclusion, str]:
    """One gate's verdict and message. `place` says which of how many gates with its key it is."""
    found = next(each for each in result.suites if each.name == suite)
    alike = [gate for gate in found.gates if (gate.type, gate.metric, gate.by) == key]
    # Results come in the order of the gates, and gates with one key have the same groups.
    index, count = place
    size = len(alike) // count
    own = alike[index * size : (index + 1) * size]
    return conclude_gates(found, own), explain(result, found, own)


def once(project: Project, session: str, run: Callable[[], RunResult | str]) -> RunResult | str:
    """Of a session's processes the first runs and the others read, or each would pay again."""
    note = project.root / FOLDER / f"pytest-{project.path.name}.json"
    with FileLock(note.with_suffix(".lock")):
        stored = msgspec.json.decode(note.read_bytes()) if note.exists() else {}
        if stored.get("session") != session:
            stored = {"session": session, "outcome": msgspec.to_builtins(run())}
            write_json(note, stored)
    outcome: RunResult | str = msgspec.convert(stored["outcome"], RunResult | str)
    return outcome
