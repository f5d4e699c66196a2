"""`noslip.run` and `noslip.arun`, and their options."""

import asyncio
import inspect
import signal
import threading
import time

import numpy as np
import pytest

import noslip
from support.project import Project

FLOOR = {"type": "floor", "metric": "correct", "min": 0.5}


def test_arun_gives_what_run_gives_and_run_works_inside_a_loop(floored):
    async def both():
        return await noslip.arun(floored.config, seed=0), floored.run()

    awaited, blocking = asyncio.run(both())
    assert awaited.verdict == "pass" and awaited.suites[0].gates == blocking.suites[0].gates
    assert len(awaited.rows()) == 80 and inspect.iscoroutinefunction(noslip.arun)


def test_the_callers_loop_and_signals_stay_its_own(floored):
    """The agent's import waits for the caller's loop, which would be stuck if it did the import."""
    floored.write(
        "agent.py",
        f"""
        import pathlib, time
        folder = pathlib.Path({str(floored.root)!r})
        (folder / "importing").touch()
        deadline = time.monotonic() + 30
        while not (folder / "ticked").exists():
            assert time.monotonic() < deadline
            time.sleep(0.01)
        def run(i): return "yes"
        """,
    )

    def handlers():
        return [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]

    async def main():
        before, seen = handlers(), []
        progress = lambda *_: seen.append(handlers())  # noqa: E731
        task = asyncio.create_task(noslip.arun(floored.config, progress=progress))
        while not (floored.root / "importing").exists() and not task.done():
            await asyncio.sleep(0.01)
        floored.write("ticked", "")
        assert (await task).verdict == "pass" and seen == [before] * 80

    asyncio.run(main())


def test_cancelling_arun_stores_the_run_and_raises(floored):
    floored.passing("i < 20 or __import__('time').sleep(5)")

    async def main():
        sampled = threading.Event()
        task = asyncio.create_task(noslip.arun(floored.config, progress=lambda *_: sampled.set()))
        assert await asyncio.to_thread(sampled.wait, 60)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        return noslip.load(config=floored.config)

    stored = asyncio.run(main())
    assert (stored.verdict, stored.cause) == ("error", "stopped") and 0 < len(stored.rows()) < 80


def test_arun_that_is_cancelled_at_once_leaves_no_thread(floored):
    async def main():
        async with asyncio.timeout(0):
            await noslip.arun(floored.config)

    with pytest.raises(TimeoutError):
        asyncio.run(main())
    for thread in threading.enumerate():
        if thread.name.startswith("noslip_"):
            thread.join(10)
            assert not thread.is_alive()


def test_two_projects_with_the_same_module_names_run_at_once(tmp_path):
    projects = [Project(tmp_path / name) for name in ("right", "wrong")]
    for project, answer in zip(projects, ("yes", "no"), strict=True):
        project.cases(40)
        project.configure(gates=[FLOOR])
        project.write("helper.py", f"import time\ntime.sleep(0.1)\nANSWER = {answer!r}")
        source = "import time\ntime.sleep(0.1)\nimport helper\n"
        project.write("agent.py", f"{source}def run(i): return time.sleep(0.01) or helper.ANSWER")

    async def main():
        return await asyncio.gather(*(noslip.arun(p.config, repeats=1) for p in projects))

    assert [r.suites[0].metrics["correct"].mean for r in asyncio.run(main())] == [1, 0]


def test_two_python_suites_of_one_name_run_at_once(tmp_path):
    def suite(answer):
        (root := tmp_path / answer).mkdir()
        return noslip.Suite(
            "same",
            dataset=[{"input": i, "expected": "yes"} for i in range(40)],
            agent=lambda i: time.sleep(0.01) or answer,
            graders={"correct": {"type": "equals"}},
            gates=[FLOOR],
            root=root,
        )

    async def main():
        return await asyncio.gather(*(suite(answer).arun(repeats=1) for answer in ("yes", "no")))

    assert [result.verdict for result in asyncio.run(main())] == ["pass", "fail"]


def test_a_python_suite_takes_cases_and_watch(project):
    project.write("prompt.txt", "Be brief.")
    suite = noslip.Suite(
        "cities",
        dataset=[noslip.Case("a", "France", fields={"city": "Paris"})],
        agent=lambda text: "Paris",
        graders={"correct": {"type": "equals", "against": "city"}},
        watch=["prompt.txt"],
        root=project.root,
    )
    first = next(suite.run().samples())
    assert (first.fields, first.scores["correct"].value) == ({"city": "Paris"}, 1)
    suite.promote()
    project.write("prompt.txt", "Be thorough.")
    assert suite.run().suites[0].changed_files == ("prompt.txt",)


def test_resuming_under_another_tier_says_that_they_differ(floored):
    earlier = floored.run(tier="pr")
    assert "tier" in (done := floored.cli("run", "--resume", "--tier", "nightly")).text
    assert done.code == 2
    assert floored.cli("run", "--resume").code == 0
    assert (resumed := floored.run(resume=True)).id == earlier.id and resumed.tier == "pr"


def test_options_take_one_name_any_iterable_none_and_numpys_numbers(floored):
    cases = (name for name in ("c5", "c6"))
    result = noslip.run(
        config_path=floored.root, suites="main", cases=cases, repeats=np.int64(3), tier=None
    )
    assert (result.tier, len(result.rows())) == ("nightly", 6)


def test_an_unknown_or_positional_option_is_a_type_error(floored):
    assert inspect.signature(noslip.run).parameters["tier"].kind is inspect.Parameter.KEYWORD_ONLY
    with pytest.raises(TypeError, match="teir"):
        noslip.run(floored.config, teir="pr")
    with pytest.raises(TypeError, match="positional"):
        noslip.run(floored.config, "pr")
