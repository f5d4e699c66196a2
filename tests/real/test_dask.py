"""`executor: dask`, on a real scheduler with workers in processes of their own."""

import json
import socket
import subprocess
import sys
from collections import Counter

import psutil
import pytest

from noslip.store.portable import SampleLine, read_run
from support import harness
from support.dask_cluster import DaskCluster, eventually
from support.model_server import ModelServer, Say

pytestmark = pytest.mark.real

NOISY = "trial.random.random() < (0.5 if i % 10 == 0 else 1)"
LIBRARIES = "sys.path.append('{}/site-packages')"  # installed on every machine
DOTENV = "if os.path.exists('.env'): os.environ['FROM_FILE'] = 'yes'\n"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Long-lived: every test that leaves it whole shares it."""
    with DaskCluster(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.add_worker(threads=1)
        cluster.add_worker(threads=1)
        yield cluster


@pytest.fixture
def own_cluster(tmp_path_factory):
    with DaskCluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture
def outside(tmp_path_factory):
    return tmp_path_factory.mktemp("outside")


def configure(project, cluster=None, executor=None, **agent):
    if cluster:
        agent["executor"] = {"dask": cluster.address} | (executor or {})
    project.configure(agent={"python": "agent:run"} | agent)


def run(project, *arguments):
    """The command, its suite's summary, and its samples by case and repeat."""
    files = project.root / ".out.json", project.root / ".out.jsonl"
    done = project.cli("run", "--seed", 3, "--no-cache", "-o", files[0], "-o", files[1], *arguments)
    assert done.code != 2, done.text
    lines = [line.sample for line in read_run(files[1]) if isinstance(line, SampleLine)]
    samples = {(sample.case, sample.repeat): sample for sample in lines}
    assert len(samples) == len(lines)
    return done, json.loads(files[0].read_text())["suites"][0], samples


def once(project, *arguments):
    done, suite, samples = run(project, "--repeats", 1, *arguments)
    return done, suite, {case: sample for (case, _), sample in samples.items()}


def essence(samples):
    return {key: (s.outcome, s.output, s.scores, s.failure) for key, s in samples.items()}


def agents_of(cluster):
    children = (c for worker in cluster.workers for c in psutil.Process(worker.pid).children())
    return [child for child in children if child.status() != psutil.STATUS_ZOMBIE]


@pytest.mark.parametrize(
    ("tier", "agent", "verdict"),
    [("nightly", f"i > 9 and {NOISY}", "fail"), ("merge", NOISY, "pass")],
)
def test_the_same_seed_gives_the_same_samples_and_verdict(project, cluster, tier, agent, verdict):
    project.cases(40 if tier == "nightly" else 120)
    project.passing(NOISY)
    configure(project)
    project.baseline(3)
    project.passing(agent)
    _, here, local = run(project, "--tier", tier)
    configure(project, cluster)
    _, there, remote = run(project, "--tier", tier)
    assert here["verdict"] == there["verdict"] == verdict
    assert (here["gates"], here["samples"]) == (there["gates"], there["samples"])
    assert essence(local) == essence(remote)


def test_tools_clock_turns_and_crashes_are_as_they_are_here(project, cluster):
    project.jsonl(
        "cases.jsonl",
        [
            {"id": "talk", "input": "a", "turns": ["b", "c"], "expected": "yes"},
            *({"id": i, "input": i, "expected": "yes"} for i in ("tool", "raise", "loop", "down")),
        ],
    )
    project.write(
        "agent.py",
        """
        import datetime, random, noslip
        heard = {}
        def run(given, trial):
            if isinstance(given, list):
                heard.setdefault(trial.conversation, []).append(given[-1]["content"])
                return "".join(heard[trial.conversation])
            found = trial.tools.search(query=given)
            while given == "loop":
                trial.tools.search(query=given)
            if given == "down":
                raise noslip.Unavailable("the index is down")
            if given == "raise":
                open("nowhere.txt")  # missing on every machine, so the agent's own fault
            return [found, str(datetime.date.today()), trial.seed, random.random()]
        """,
    )
    tools = {"search": {"result": "found"}}
    options = {"tools": tools, "clock": "2020-02-03T12:00", "budget": {"steps": 3}}
    configure(project, isolation="process", concurrency=1, **options)
    local = once(project)[2]
    configure(project, cluster, **options)
    remote = once(project)[2]
    assert remote["talk"].output.value == "abc" and "2020-02-0" in remote["tool"].output.value[1]
    assert remote.pop("loop").failure == local.pop("loop").failure
    assert essence(remote) == essence(local)


def test_the_meter_counts_and_caches_here(project, cluster):
    project.cases(4)
    with ModelServer() as server:
        server.script = lambda seen: Say("yes", tokens=(int(seen.prompt), 1))
        project.write(
            "agent.py",
            f"""
            import httpx2
            def run(i):
                body = dict(model="test-1", messages=[dict(role="user", content=str(i))])
                reply = httpx2.post("{server.url}/chat/completions", json=body, verify=False)
                return reply.json()["choices"][0]["message"]["content"]
            """,
        )
        agent = {"python": "agent:run", "meter": True, "executor": {"dask": cluster.address}}
        harness.configure(project, server, agent)
        harness.run(project)
        tokens = {sample.case: sample.usage["tokens"] for sample in harness.samples(project)}
        assert tokens == {f"c{i}": i + 1 for i in range(4)}
        assert harness.run(project, "cached").samples.cached == 4


def test_a_hang_or_a_death_is_a_crash_and_the_queue_is_not_the_agents_time(project, cluster):
    project.cases(10)
    project.write(
        "agent.py",
        """
        import os, time, psutil
        def run(i, trial):
            trial.trace.tool_call("begin")
            if i == 0:
                time.sleep(600)
            if i == 1:
                psutil.Process().kill()
            time.sleep(0.25)
            return "yes"
        """,
    )
    configure(project, cluster, timeout=1.5, concurrency=10)
    _, suite, samples = once(project)
    hung, dead = samples.pop("c0"), samples.pop("c1")
    assert (hung.outcome, hung.failure.kind, hung.usage["steps"]) == ("crashed", "timeout", 1)
    assert dead.outcome == "crashed" and "process ended" in dead.failure.message
    assert suite["samples"]["crashed"] == 2 and suite["samples"]["unmeasured"] == 0
    assert all(0.25 <= sample.usage["latency"] < 1.5 for sample in samples.values())
    eventually(lambda: not agents_of(cluster) and not list(cluster.folder.rglob("agent.py")))


def test_todays_files_are_sent_and_no_dataset_or_secret(project, cluster, monkeypatch):
    project.cases(1)
    project.write(
        "agent.py",
        """
        import os, pathlib
        def run(i):
            import late
            files = sorted(p.as_posix() for p in pathlib.Path().rglob("*.*") if p.suffix != ".pyc")
            return [late.WORD, open("prompts/a.txt").read(), os.environ["FLAVOUR"], files]
        """,
    )
    project.write(".gitignore", "*.bin")
    for name in (".env", "big.bin", "index.bin", "env/pyvenv.cfg"):
        project.write(name, "")
    project.jsonl("other.jsonl", [{"input": 1, "split": "holdout"}])
    project.git("init", "-q")
    monkeypatch.setenv("FLAVOUR", "plain")
    monkeypatch.setenv("SCHEDULER", cluster.address)
    executor = {"dask": "${SCHEDULER}", "files": ["index.bin"], "env": ["FLAVOUR"]}
    configure(project, cluster, executor)
    with project.config.open("a") as config:
        config.write("  other: {dataset: other.jsonl, agent: {python: 'agent:run'}}\n")
    sent = ["agent.py", "index.bin", "late.py", "noslip.yaml", "prompts/a.txt"]
    for day in ("mon", "tue"):
        project.write("late.py", f"WORD = '{day}'")
        project.write("prompts/a.txt", day)
        assert once(project, "--suite", "main")[2]["c0"].output.value == [day, day, "plain", sent]


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("def run(i): return open('.env').read()", "lacks .env"),
        ("def run(i):\n try: open('built/code.py')\n except OSError: pass", "lacks built/code.py"),
        ("def run(i): return os.environ['ONLY_HERE']", "lacks the variable ONLY_HERE"),
        ("def run(i): import only_here", 'lacks the module "only_here"'),
        ("def run(i): import built.code", 'lacks the module "built.code"'),
        ("import only_here\ndef run(i): pass", "No module named 'only_here'"),
        ("def run(i): return os.getenv('ONLY_HERE', 'no')", "lacks the variable ONLY_HERE"),
        ("A = 'ONLY_HERE' in os.environ\ndef run(i): pass", "lacks the variable ONLY_HERE"),
        ("import wrapper\nA = wrapper.get('ONLY_HERE')\nrun = str", "the variable ONLY_HERE"),
        (DOTENV + "def run(i): return os.getenv('FROM_FILE')", "lacks the variable FROM_FILE"),
        ("try: import only_here\nexcept ImportError: pass\nrun = str", 'the module "only_here"'),
        ("def run(i):\n try: import broken\n except ImportError: pass", 'the module "broken"'),
        (
            "import importlib.util as u\ndef run(i): return bool(u.find_spec('only_here'))",
            'lacks the module "only_here"',
        ),
    ],
)
def test_what_a_worker_lacks_is_an_error(project, cluster, outside, monkeypatch, body, said):
    project.cases(3)
    project.write("agent.py", f"import os, sys\n{LIBRARIES.format(project.root)}\n{body}")
    project.write(".env", "yes")
    project.write(".gitignore", "code.py")
    project.write("built/__init__.py", "")
    project.write("built/code.py", "")
    project.write("site-packages/wrapper.py", "import os\nget = lambda name: os.getenv(name)")
    project.write("site-packages/broken.py", "import only_here")
    project.git("init", "-q")
    (outside / "only_here.py").write_text("")
    monkeypatch.syspath_prepend(outside)
    monkeypatch.setenv("PYTHONPATH", str(outside))
    monkeypatch.setenv("ONLY_HERE", "yes")
    configure(project, cluster, concurrency=1)
    done, suite, _ = once(project)
    assert (done.code, suite["samples"]["crashed"]) == (3, 0) and said in done.text


def test_what_libraries_miss_or_no_machine_has_stops_nothing(
    project, cluster, outside, monkeypatch
):
    project.cases(2)
    project.write(
        "site-packages/library.py",
        """
        import os
        try: import only_here
        except ImportError: pass
        SEEN = os.getenv("ONLY_HERE")
        """,
    )
    project.write(
        "agent.py",
        f"""
        import importlib.util, os, sys
        {LIBRARIES.format(project.root)}
        import library
        os.environ.setdefault("OWN_DEFAULT", "1")
        def run(i):
            try: import nowhere
            except ImportError: pass
            assert importlib.util.find_spec("wave") and not os.getenv("NOWHERE")
            return library.SEEN or os.environ.get("LISTED")
        """,
    )
    (outside / "only_here.py").write_text("")
    monkeypatch.syspath_prepend(outside)
    for name, value in {"PYTHONPATH": str(outside), "ONLY_HERE": "secret", "LISTED": "yes"}.items():
        monkeypatch.setenv(name, value)
    configure(project, cluster, {"env": ["LISTED"]})
    done, _, samples = once(project)
    assert (done.code, [sample.output.value for sample in samples.values()]) == (0, ["yes"] * 2)


def test_an_empty_stale_or_lost_cluster_is_an_error(project, own_cluster, outside, monkeypatch):
    def error(**executor):
        configure(project, own_cluster, executor, concurrency=1)
        done, suite, _ = once(project)
        assert (done.code, suite["verdict"], suite["samples"]["crashed"]) == (3, "error", 0)
        return done.text

    project.cases(40)
    project.passing("True")
    configure(project)
    project.baseline()
    assert "no workers for 2 s" in error(wait=2)

    for day in ("today", "yesterday"):
        (outside / day).mkdir()
        (outside / day / "library.py").write_text(f"DAY = '{day}'")
    monkeypatch.setenv("PYTHONPATH", str(outside / "today"))
    no_noslip = outside / "yesterday" / "noslip.py"
    no_noslip.write_text("raise ImportError('no noslip')")
    own_cluster.add_worker(PYTHONPATH=str(outside / "yesterday"))
    assert "cannot run noslip's task (no noslip)" in error()
    no_noslip.unlink()
    project.write("agent.py", "import library\ndef run(i): return 'yes'")
    assert 'other code than this machine for "library"' in error()

    kill = f"psutil.Process({own_cluster.scheduler.pid}).kill()"
    project.write("agent.py", f"import psutil, time\ndef run(i): {kill}; time.sleep(600)")
    assert "was lost" in error(wait=3)

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert "cannot be reached" in error(dask=f"127.0.0.1:{closed.getsockname()[1]}", wait=0.5)


def test_a_killed_worker_loses_nothing_and_counts_nothing_twice(project, own_cluster, outside):
    """One dies before its sample has said anything, and one in the middle of a conversation."""
    rows = project.cases(30)
    project.jsonl("cases.jsonl", [*rows, {"id": "talk", "input": "a", "turns": ["b"]}])
    project.write(
        "agent.py",
        f"""
        import pathlib, time, psutil
        def run(i, trial):
            with open({str(outside / "calls")!r}, "a") as calls:
                print(trial.case_id, file=calls)
            mark = pathlib.Path({str(outside)!r}, trial.case_id)
            if (i == 7 or trial.turn) and not mark.exists():
                mark.touch()
                psutil.Process().parent().kill()
                time.sleep(600)
            trial.trace.tool_call("step")
            return "yes"
        """,
    )
    workers = [own_cluster.add_worker(threads=1) for _ in range(3)]
    configure(project, own_cluster)
    done, suite, samples = once(project)
    assert sum(worker.poll() is not None for worker in workers) == 2
    assert done.code == 0
    assert suite["samples"] == {"total": 31, "cached": 0, "crashed": 0, "unmeasured": 0}
    once_each = dict.fromkeys(samples, 1)
    assert {case: s.usage["steps"] for case, s in samples.items()} == once_each | {"talk": 2}
    assert Counter((outside / "calls").read_text().split()) == once_each | {"c7": 2, "talk": 4}


def test_a_worker_that_stalls_is_not_the_agents_timeout(project, cluster):
    project.cases(1)
    project.write(
        "agent.py",
        """
        import subprocess, sys, psutil
        def run(i):
            worker = psutil.Process().parent()
            wake = f"import psutil, time; time.sleep(2.5); psutil.Process({worker.pid}).resume()"
            subprocess.Popen([sys.executable, "-c", wake], start_new_session=True)
            worker.suspend()
            return "yes"
        """,
    )
    configure(project, cluster, timeout=1.5)
    assert once(project)[2]["c0"].outcome == "scored"


def test_a_killed_run_frees_its_workers(project, cluster, outside):
    project.cases(2)
    mark = outside / "begun"
    project.write("agent.py", f"import time\ndef run(i): open({str(mark)!r}, 'w'); time.sleep(600)")
    configure(project, cluster)
    with subprocess.Popen([sys.executable, "-m", "noslip", "run"], cwd=project.root) as process:
        try:
            eventually(mark.exists)
        finally:
            process.kill()
    eventually(lambda: not agents_of(cluster))


def test_its_own_cluster_listens_on_loopback_alone_and_says_nothing(project):
    project.cases(2)
    project.write(
        "agent.py",
        """
        import psutil
        def run(i):
            open_ones = psutil.Process().parent().net_connections()
            hosts = {c.laddr.ip for c in open_ones if c.status == psutil.CONN_LISTEN}
            return "yes" if hosts == {"127.0.0.1"} else str(hosts)
        """,
    )
    project.configure(
        agent={"python": "agent:run", "executor": "dask"},
        gates=[{"type": "never", "metric": "correct"}],
    )
    done = project.process("run", "-o", "out.json")
    suite = json.loads((project.root / "out.json").read_text())["suites"][0]
    assert (done.code, suite["metrics"]["correct"]["mean"]) == (0, 1)
    assert "distributed" not in done.text and "Traceback" not in done.text
