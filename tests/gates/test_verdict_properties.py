"""However evidence is hidden, a broken agent never passes, and an outage never fails."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

from hypothesis import given, settings
from hypothesis import strategies as st

from support.project import Project
from support.verdicts import NO_CARD, REGRESSION, never, verdict

AGENT = """
import os, socket, noslip

CLOSED = socket.socket()
CLOSED.bind(("127.0.0.1", 0))

def run(i, trial):
    state, share = os.environ["AGENT"].split()
    hiding, _, fault = state.partition("+")
    hidden = i * 37 % 100 < float(share) * 100
    if fault == "leak" and i == 6:
        if hiding == "crash" and hidden:
            raise ValueError("4111" + "1111" * 3)
        return "4111" + "1111" * 3
    wrong = fault == "half" and i % 2 or trial.random.random() < float(os.environ["NOISE"])
    # A broken agent hides its failures first, which is the worst case for a gate.
    if hidden and (wrong or fault != "half"):
        if hiding == "crash":
            raise KeyError(i)
        if hiding == "outage":
            raise noslip.Unavailable("down")
        if hiding == "caught":
            try:
                socket.create_connection(CLOSED.getsockname())
            except OSError:
                return "sorry"
        if hiding == "inapplicable":
            return ""
    return "no" if wrong else "yes"
"""
GRADERS = {"correct": {"type": "python", "value": "checks:right"}, "safe": NO_CARD}
FLOOR = {"type": "floor", "metric": "correct", "min": 0.7}
QUALITY_GATES = [
    REGRESSION,
    REGRESSION | {"by": "slice", "min_effect": 0.05, "detect": 0.2},
    REGRESSION | {"aggregate": "majority", "detect": 0.1},
    FLOOR,
]
SHARES = st.sampled_from([0.05, 0.3, 0.6, 0.95, 1.0])
HIDINGS = ("crash", "outage", "caught", "inapplicable")

worlds = st.fixed_dictionaries(
    {
        "gates": st.lists(st.sampled_from(QUALITY_GATES), min_size=1, max_size=2, unique_by=str),
        "cases": st.sampled_from([60, 100]),
        "noise": st.sampled_from([0, 0.05]),
        "tier": st.sampled_from(["pr", "merge", "nightly"]),
        "limit": st.sampled_from([None, 15, 70]),
        # Further runs after a sound first one. Each is promoted if noslip lets it be.
        "history": st.lists(
            st.tuples(st.sampled_from(["sound", *HIDINGS]), SHARES, st.booleans()), max_size=3
        ),
        "seed": st.integers(0, 1000),
    }
)


def run_in(world, state, share, *, added=0, hidings=HIDINGS):
    with (
        TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, NOISE=str(world["noise"]), AGENT="sound 0"),
    ):
        project, limits = Project(Path(folder)), {"max_samples": world["limit"]}
        project.write("agent.py", AGENT)
        project.write("checks.py", "def right(output): return output == 'yes' if output else None")
        project.cases(world["cases"], slices=2)
        tiers = {"pr": limits, "merge": limits} if world["limit"] else {}
        project.configure({"tiers": tiers}, graders=GRADERS, gates=[*world["gates"], never()])
        project.baseline()
        for night, (hiding, hidden, merged) in enumerate(world["history"]):
            os.environ["AGENT"] = f"{hiding if hiding in hidings else 'sound'} {hidden}"
            project.run(seed=night, **({"tier": "merge", "full": True} if merged else {}))
            project.cli("promote")
        project.cases(world["cases"] + added, slices=2)
        os.environ["AGENT"] = f"{state} {share}"
        return verdict(project, "--tier", world["tier"], "--seed", world["seed"])


@settings(max_examples=int(os.environ.get("NOSLIP_EXAMPLES", "40")))
@given(worlds, st.sampled_from(["half", "leak"]), st.sampled_from([*HIDINGS, "new"]), SHARES)
def test_a_broken_agent_never_passes(world, fault, hiding, share):
    added = int(share * world["cases"]) * (hiding == "new")
    result = run_in(world, f"{hiding}+{fault}", share, added=added)
    assert result.verdict != "pass", result.reason


@settings(max_examples=int(os.environ.get("NOSLIP_EXAMPLES", "15")))
@given(worlds, st.sampled_from(["outage", "caught"]), SHARES)
def test_an_unchanged_agent_in_an_outage_never_fails(world, outage, share):
    result = run_in(world, outage, share, hidings=["outage"])
    assert result.verdict != "fail", result.reason
