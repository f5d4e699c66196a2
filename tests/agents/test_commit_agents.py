"""An agent at a commit, driven by the runner's own sampler."""

import asyncio
import os
from contextlib import asynccontextmanager

import pytest

from noslip.agents.remote.commit import agent_in
from noslip.agents.trial_runner import AgentHalted
from noslip.config.project import load_project
from noslip.core.masking import redact
from noslip.core.worktrees import temporary_worktrees
from noslip.run_scope import RunScope
from noslip.runner.sampling.sampler import Sampler
from noslip.runner.suites.spec import define_suite
from noslip.workers.worktree import WorktreeLauncher


@asynccontextmanager
async def samplers_at(project, *commits):
    """The cases, and a sampler for each commit and then for the checkout."""
    config = load_project(project.config)
    with temporary_worktrees(config.root) as worktrees:
        launcher = WorktreeLauncher(worktrees, config.root, commits[0], commits[-1])
        async with RunScope(config) as scope:
            spec = define_suite(scope, "main")
            place = launcher, scope, "main", spec.dataset
            folders = [await launcher.check_out(commit) for commit in commits]
            agents = [(await agent_in(folder, *place)).agent for folder in folders]
            agents.append(spec.agent())
            yield list(spec.dataset), [Sampler(agent, spec.grading, 0, None) for agent in agents]


def test_one_process_interleaves_three_versions_of_an_agent(project, tmp_path_factory):
    """No call returns before all have begun, so every version has all of its calls in flight."""
    begun = tmp_path_factory.mktemp("begun")
    project.cases(3)
    project.configure(agent={"python": "agent:run", "timeout": 30})
    project.write(
        "agent.py",
        f"""
        import os, pathlib, time, noslip
        from brain import WORD
        def run(i):
            pathlib.Path({str(begun)!r}, f"{{WORD}}{{i}}").touch()
            while len(os.listdir({str(begun)!r})) < 9:
                time.sleep(0.01)
            return noslip.Output(WORD, metadata=dict(pid=os.getpid()))
        """,
    )
    commits = []
    for word in ("yes", "no"):
        project.write("brain.py", f"WORD = {word!r}")
        commits.append(project.commit())
    project.write("brain.py", "WORD = 'uncommitted'")

    async def run():
        async with samplers_at(project, *commits) as (cases, samplers):
            return await asyncio.gather(*(s.take(case, 0) for case in cases for s in samplers))

    samples = asyncio.run(run())
    found = [(sample.output.value, sample.scores["correct"].value) for sample in samples]
    assert found == [("yes", 1), ("no", 0), ("uncommitted", 0)] * 3
    processes = [sample.output.metadata["pid"] for sample in samples]
    assert len(set(processes)) == 3 and processes[2] == os.getpid()
    with pytest.raises(OSError):
        os.kill(processes[0], 0)


def test_a_commits_samples_end_as_they_do_in_the_checkout(project):
    project.cases(6)
    project.configure(agent={"python": "agent:run", "timeout": 1, "budget": {"steps": 2}})
    project.write(
        "agent.py",
        """
        import time, noslip
        def run(i, trial):
            trial.trace.tool_call("begin", {"seed": trial.seed})
            if i == 1:
                raise ValueError("bad")
            if i == 2:
                raise noslip.Unavailable("the index is down")
            if i == 3:
                time.sleep(3)
            while i == 4:
                trial.trace.tool_call("again")
            return noslip.Output("yes", cost_usd=0.5, steps=3 if i == 5 else None)
        """,
    )

    async def run():
        async with samplers_at(project, project.commit()) as (cases, samplers):
            takes = (asyncio.gather(*(s.take(case, 0) for case in cases)) for s in samplers)
            return await asyncio.gather(*takes), samplers[0].agent.models.gateway.budget.usd

    def essence(sample):
        failure = sample.failure and (sample.failure.kind, sample.failure.message)
        return sample.outcome, failure, sample.output.trace, sample.scores, sample.spent_usd

    (there, here), spent = asyncio.run(run())
    kinds = [None, "ValueError", "unavailable", "timeout", "budget", "budget"]
    assert [sample.failure and sample.failure.kind for sample in there] == kinds
    assert list(map(essence, there)) == list(map(essence, here))
    assert there[0].usage["latency"] < 1 <= there[3].usage["latency"]
    assert spent == 2


def test_a_commits_secret_is_masked_and_its_death_quotes_no_case(project):
    project.cases(2)
    project.configure()
    project.write(
        "agent.py",
        """
        import os, sys
        os.environ["OLD_API_KEY"] = "known-only-at-the-commit-42"
        def run(i):
            if i:
                os.write(2, b"a held-out input")
                os.kill(os.getpid(), 9)
        """,
    )
    commit = project.commit()
    project.passing("True")

    async def run():
        async with samplers_at(project, commit) as (cases, (sampler, _)):
            await sampler.take(cases[0], 0)
            assert "commit-42" not in redact("known-only-at-the-commit-42")
            with pytest.raises(AgentHalted, match=r"its process died\.$"):
                await sampler.take(cases[1], 0)

    asyncio.run(run())
