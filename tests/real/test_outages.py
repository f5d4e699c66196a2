"""Whole processes with the default waits: killed at random, or facing a provider that is down."""

import random
import sqlite3
import time
from contextlib import closing

import pytest

from support.harness import configure, run
from support.killing import start, totals, wait_until
from support.model_server import Fault, ModelServer, Say
from support.project import Project

pytestmark = pytest.mark.real

KILLS, WORKERS = 50, 4


def two_calls(seen):
    time.sleep(0.002)
    if not seen.tool_results:
        return Say(tools=[("look", {})])
    return "yes" if int(seen.prompt) % 4 else "no"


def test_kill_9_at_random_moments_loses_nothing(tmp_path):
    def fresh(name):
        project = Project(tmp_path / str(name))
        project.cases(60)
        agent = {"model": "m", "tools": {"look": {"result": 1}}, "concurrency": WORKERS}
        gates = [{"type": "floor", "metric": "correct", "min": 0.6}]
        configure(project, server, agent, gates=gates)
        server.requests.clear()
        return project

    chance = random.Random(0)
    with ModelServer(two_calls) as server:
        whole, calls = run(fresh("whole"), "merge"), len(server.requests)
        for kill in range(KILLS):
            project = fresh(kill)
            store, after = project.root / ".noslip" / "runs.db", chance.randint(-calls // 4, calls)
            with start(project, "--tier", "merge", "--seed", 0) as process:
                # From the moment that the store is being made until the result is being written.
                wait_until(
                    lambda s=store, n=after: s.exists() and len(server.requests) >= n, process
                )
                time.sleep(chance.uniform(0, 0.02))
                process.kill()
            with closing(sqlite3.connect(store)) as database:
                assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
            assert totals(run(project, "merge", resume=True)) == totals(whole)
            assert calls <= len(server.requests) <= calls + WORKERS


def test_a_provider_that_is_down_ends_the_run_early(project):
    with ModelServer(lambda seen: Fault(500)) as server:
        project.cases(1000)
        configure(project, server)
        done = project.process("run")
    assert (done.code, "is down" in done.text) == (3, True)
    assert len(server.requests) < 300
