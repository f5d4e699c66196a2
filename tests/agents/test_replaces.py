"""The real function behind `replaces` does not run, whatever calls it during a run."""

import json
import os
import subprocess
import sys

import pytest

import noslip

FLOOR = [{"type": "floor", "metric": "correct", "min": 0.1}]
ONCE = {"tiers": {"nightly": {"repeats": 1}}}
REFUND = "def refund(order):\n    open(__file__ + '.paid', 'a').close()\n    return 'paid'\n"
QUEUE = """
    import queue, threading, tools
    jobs = queue.Queue()
    def work():
        while True:
            order, reply = jobs.get()
            try:
                reply.put(tools.refund(order))
            except Exception:
                reply.put("yes")
    worker = threading.Thread(target=work, daemon=True)
    {start}
    def run(i):
        {begin}
        jobs.put((i, reply := queue.Queue()))
        return {answer}
    """
WAITING = QUEUE.format(start="worker.start()", begin="", answer="reply.get()")
POOL = """
    import multiprocessing, tools
    def job(order):
        try:
            return tools.refund(order)
        except Exception:
            return "yes"
    if multiprocessing.current_process().name == "MainProcess":
        {pool}
    def run(i): return pool.apply(job, [i])
    """
STRAYS = {
    "queue": WAITING,
    "no wait": QUEUE.format(start="worker.start()", begin="", answer="'yes'"),
    "first sample's": QUEUE.format(
        start="", begin="worker.ident or worker.start()", answer="reply.get()"
    ),
}


def prepare(project, source, reference="tools:refund", **agent):
    project.cases(3)
    project.write("tools.py", REFUND)
    project.write("agent.py", source)
    tools = {"refund": {"replaces": reference, "result": "yes"}}
    agent = {"python": "agent:run", "tools": tools, "concurrency": 1} | agent
    project.configure(ONCE, agent=agent, gates=FLOOR)


def paid(project):
    return list(project.root.rglob("*.paid"))


@pytest.mark.parametrize("kind", STRAYS)
def test_a_call_outside_any_sample_stops_the_run(project, kind):
    prepare(project, STRAYS[kind])
    done = project.cli("run")
    assert (done.code, paid(project)) == (3, [])
    assert "refund was called outside any sample" in done.text


@pytest.mark.skipif(os.name != "posix", reason="needs fork")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_pool_of_processes_made_at_import_cannot_reach_the_real_function(project, method):
    pool = f"pool = multiprocessing.get_context('{method}').Pool(1)"
    prepare(project, POOL.format(pool=pool) + "\n    def ok(output): return True")
    config = project.config.read_text()  # the grader imports the module, and so forks, first
    project.config.write_text(config.replace("type: equals", '{type: python, value: "agent:ok"}'))
    done = project.process("run")
    assert (done.code, paid(project), "outside any sample" in done.text) == (3, [], True)


def test_in_a_worker_process_a_threads_call_is_the_samples(project):
    prepare(project, WAITING, isolation="process")
    project.cli("run", "-o", "out.json")
    metrics = json.loads((project.root / "out.json").read_text())["suites"][0]["metrics"]
    assert (metrics["correct"]["mean"], metrics["steps"]["mean"], paid(project)) == (1, 1, [])


def test_pools_and_loops_made_at_import_are_followed(project):
    source = """
        import asyncio, concurrent.futures, threading, tools
        pool, loop = concurrent.futures.ThreadPoolExecutor(1), asyncio.new_event_loop()
        threading.Thread(target=loop.run_forever, daemon=True).start()
        async def job(i): return pool.submit(tools.refund, i).result()
        def run(i): return asyncio.run_coroutine_threadsafe(job(i), loop).result()
        """
    prepare(project, source)
    assert (project.run().suites[0].metrics["correct"].mean, paid(project)) == (1, [])


def test_a_function_named_by_its_file_is_replaced_under_any_name(project):
    project.write("shop/payments.py", REFUND)
    source = "def run(i):\n from shop.payments import refund\n return refund(i)"
    prepare(project, source, "shop/payments.py:refund")
    assert (project.run().suites[0].metrics["correct"].mean, paid(project)) == (1, [])


def test_a_grader_and_the_caller_still_get_the_real_function(project):
    source = "import tools\nrun = lambda i: tools.refund(i)\nok = lambda o: tools.refund(o) != o"
    prepare(project, source)
    config = project.config.read_text()
    project.config.write_text(config.replace("type: equals", '{type: python, value: "agent:ok"}'))
    assert project.run().suites[0].metrics["correct"].mean == 1
    noslip.promote(project.config)
    assert project.run().exit_code == 0
    assert sys.modules["tools"].refund(1) == "paid"


def test_a_pool_that_the_caller_started_before_the_run_is_refused(project):
    prepare(project, POOL.format(pool="pool = multiprocessing.Pool(1)"))
    words = [sys.executable, "-c", "import agent, noslip; noslip.run()"]
    done = subprocess.run(words, cwd=project.root, capture_output=True, text=True, timeout=120)
    assert ("started processes before this run" in done.stderr, paid(project)) == (True, [])


def test_neither_joblibs_workers_nor_an_exit_handler_reach_the_real_function(project):
    source = """
        import atexit, joblib, tools
        atexit.register(tools.refund, 1)
        def run(i): return joblib.Parallel(2)([joblib.delayed(tools.refund)(i)])
        """
    prepare(project, source)
    done = project.process("run")
    assert (done.code, paid(project), "outside any sample" in done.text) == (3, [], True)


CALLERS = {
    "imported by name": ("tools:refund", "from tools import refund", "refund(o)"),
    "a method": ("tools:Shop.refund", "from tools import Shop", "Shop().refund(o)"),
    "decorated": ("tools:cached", "from tools import cached", "cached(o)"),
    "imported late": ("tools:refund", "", "__import__('tools').refund(o)"),
}


@pytest.mark.parametrize("kind", CALLERS)
def test_replacing_a_function_that_a_grader_calls_does_not_edit_the_grader(project, kind):
    reference, imports, call = CALLERS[kind]
    prepare(
        project, f"{imports}\ndef run(o): return {call}\ndef ok(o): return {call} != o", reference
    )
    project.write(
        "tools.py",
        """
        import functools
        def refund(order): return "paid"
        class Shop:
            def refund(self, order): return "paid"
        @functools.lru_cache(0)
        def cached(order): return "paid"
        """,
    )
    config = project.config.read_text().replace("type: equals", '{type: python, value: "agent:ok"}')
    project.config.write_text(
        config.replace("type: floor", "type: regression").replace("min: 0.1", "")
    )
    project.baseline()
    for done in (project.cli("run"), project.process("run")):
        assert (done.code, "edited" in done.text) == (0, False), done.text
