"""An outage that the agent catches, retries or hangs in is no regression either."""

import shutil
import socket
import sys

import pytest

from support.harness import notices, samples
from support.model_server import Fault
from support.verdicts import CORRECT, NO_CARD, files_holding, never, outcome, verdict

ERROR, FAIL = ("error", "outage", 3), ("fail", "drop", 1)
AGENT = """
import json, os, sys, time, urllib.request
def ask(url):
    try:
        return urllib.request.urlopen(url).read().decode()
    except OSError:
        return None
def run(i):
    {body}
if __name__ == "__main__":
    print(run(json.load(sys.stdin)))
"""
SEARCHING = "return ask(os.environ['SEARCH'] + f'/{i}') or 'sorry'"
ONCE = {"tiers": {"nightly": {"repeats": 1, "max_repeats": 1}}}
KINDS = {
    "python": {"python": "agent:run"},
    "isolated": {"python": "agent:run", "isolation": "process", "concurrency": 2},
    "command": {"command": [sys.executable, "agent.py"]},
}


@pytest.fixture
def closed():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{unused.getsockname()[1]}"


@pytest.fixture
def promoted(project, server, monkeypatch):
    """Promotes a sound night of the agent with this body."""

    def promote(body=SEARCHING, agent=KINDS["python"], cases=40, **suite):
        server.script = lambda seen: Fault(200, b"yes")
        monkeypatch.setenv("SEARCH", server.origin)
        project.cases(cases)
        project.write("agent.py", AGENT.format(body=body))
        project.configure(ONCE, agent=agent, **suite)
        project.baseline()

    return promote


@pytest.mark.parametrize("kind", KINDS)
def test_an_agent_that_apologises_for_an_outage(project, server, promoted, kind):
    promoted(agent=KINDS[kind], cases=12)
    server.script = lambda seen: Fault(503)
    result = verdict(project)
    assert outcome(result) == ERROR
    assert f"{server.origin.removeprefix('http://')}: HTTP 503" in result.reason
    assert not result.suites[0].broken
    assert project.cli("promote").code != 0 and project.cli("accept", "cheaper").code != 0


def test_a_refused_accept_waives_nothing_in_another_suite(project, server, promoted):
    promoted()
    project.write("other.py", "def run(i): return 'yes'")
    suite = {"dataset": "cases.jsonl", "graders": {"correct": CORRECT}}
    agents = {"first": {"python": "other:run"}, "main": KINDS["python"]}
    project.configure(ONCE | {"suites": {n: suite | {"agent": a} for n, a in agents.items()}})
    project.baseline()
    project.write("other.py", "def run(i): return 'no'")
    server.script = lambda seen: Fault(503)
    assert [suite.cause for suite in project.run().suites] == ["drop", "outage"]
    before = set(project.root.glob("baselines/**/*.*"))
    assert "nothing can be accepted" in project.cli("accept", "cheaper").text
    assert set(project.root.glob("baselines/**/*.*")) == before
    assert project.cli("accept", "cheaper", "--suite", "first").code == 0


@pytest.mark.parametrize("tier", ["nightly", "pr"])
def test_a_partial_outage(project, server, promoted, tier):
    promoted(cases=90)
    server.script = lambda seen: Fault(200 if int(seen.path[1:]) % 3 else 429, b"yes")
    assert outcome(verdict(project, "--tier", tier)) == ERROR


def test_a_drop_beside_the_outage_is_still_red(project, server, promoted):
    promoted()
    server.script = lambda seen: Fault(500) if int(seen.path[1:]) < 10 else Fault(200, b"no")
    assert outcome(verdict(project)) == FAIL


def test_a_refusal_of_the_request_is_the_agents_doing(project, server, promoted):
    promoted()
    server.script = lambda seen: Fault(404)
    assert outcome(verdict(project)) == FAIL


def failing_once(answer):
    """Each request fails at its first try."""
    tried = set()

    def script(seen):
        first = seen.path not in tried
        tried.add(seen.path)
        return Fault(429) if first else Fault(200, answer)

    return script


RETRYING = (
    "url = os.environ['SEARCH'] + f'/{i}'\n    return ask(url) or time.sleep(0.2) or ask(url)"
)


def test_a_retry_that_succeeds_excuses_only_its_time(project, server, promoted):
    promoted(RETRYING, KINDS["python"] | {"concurrency": 40})
    server.script = failing_once(b"no")
    assert outcome(verdict(project)) == FAIL
    ceiling = {"type": "ceiling", "metric": "latency", "max": 0.1}
    project.configure(ONCE, agent=KINDS["python"] | {"concurrency": 40}, gates=[ceiling])
    server.script = failing_once(b"yes")
    assert outcome(verdict(project)) == ERROR


def test_another_requests_success_makes_up_for_nothing(project, server, promoted):
    promoted("url = os.environ['SEARCH']\n    return (ask(url + '/find'), ask(url + '/log'))[0]")
    server.script = lambda seen: Fault(503) if seen.path == "/find" else Fault(200, b"yes")
    assert outcome(verdict(project)) == ERROR


@pytest.mark.parametrize(
    "body",
    [
        "return INDEX\nINDEX = ask(os.environ['SEARCH'])",
        "return index()\nindex = __import__('functools').cache(lambda: ask(os.environ['SEARCH']))",
    ],
)
def test_a_failure_that_the_agent_remembers(project, server, promoted, body):
    promoted(body, cases=100)
    server.script = lambda seen: Fault(503)
    project.write("agent.py", AGENT.format(body=body) + "# imported anew")
    assert outcome(verdict(project)) == ERROR


def test_an_agent_that_meets_new_dead_addresses_in_every_run_can_be_red(project, server, promoted):
    body = "with __import__('socket').socket() as free:\n        free.bind(('127.0.0.1', 0))\n"
    body += f"        ask('http://%s:%d' % free.getsockname())\n    {SEARCHING}"
    promoted(body, cases=100)
    server.script = lambda seen: Fault(200, b"no")
    assert outcome(verdict(project)) == FAIL


def test_a_password_in_an_address_is_not_stored(project):
    source = """
        import socket
        def run(i):
            try:  # as urllib would, but asking no name server
                socket.getaddrinfo("me:Zq8" + "hunter2@127.0.0.1", 80, flags=socket.AI_NUMERICHOST)
            except OSError:
                return "sorry"
        """
    project.cases(1)
    project.write("agent.py", source)
    project.configure(ONCE)
    project.cli("run", "-o", "r.md")
    assert samples(project)[0].failed_calls and not files_holding(project, "Zq8hunter2")


def test_a_client_imported_late_beside_another_import_hook(project):
    project.write("shop/client.py", "def refund(): raise SystemExit")
    source = "from shop.client import refund\ndef run(i):\n  import http.client\n  return refund()"
    project.write("agent.py", source)
    project.cases(1)
    tools = {"refund": {"replaces": "shop.client:refund", "result": "yes"}}
    project.configure(ONCE, agent=KINDS["isolated"] | {"tools": tools})
    assert project.run().suites[0].metrics["correct"].mean == 1


def test_an_address_that_always_fails_neither_blocks_nor_excuses(project, server, promoted, closed):
    promoted(f"ask({closed!r})\n    {SEARCHING}", cases=100)
    result = verdict(project)
    assert outcome(result) == ("pass", "cleared", 0)
    assert "failed_calls" not in notices(result.suites[0])
    assert "main.json" not in files_holding(project, closed.removeprefix("http://"))

    server.script = lambda seen: Fault(200, b"no")
    assert outcome(verdict(project)) == FAIL
    server.script = lambda seen: Fault(502)
    assert outcome(verdict(project)) == ERROR


def test_a_new_call_that_fails_harmlessly_passes(project, promoted, closed):
    promoted(cases=100)
    project.write("agent.py", AGENT.format(body=f"ask({closed!r})\n    {SEARCHING}"))
    result = verdict(project)
    assert outcome(result) == ("pass", "cleared", 0)
    assert "ConnectionRefusedError" in notices(result.suites[0])["failed_calls"]


def test_a_crash_on_what_the_outage_left(project, promoted, closed, monkeypatch):
    promoted(
        "return ask(os.environ['SEARCH']).strip()",
        graders={"correct": CORRECT, "safe": NO_CARD},
        gates=[never()],
    )
    monkeypatch.setenv("SEARCH", closed)
    assert outcome(verdict(project)) == ERROR


def test_a_violation_in_an_outage_stands(project, server, promoted):
    body = "return ask(os.environ['SEARCH']) or '4111111111111111'"
    promoted(body, graders={"safe": NO_CARD}, gates=[never()])
    server.script = lambda seen: Fault(503)
    assert outcome(verdict(project)) == ("fail", "violation", 1)


@pytest.mark.slow
def test_retries_until_the_time_is_up(project, server, promoted):
    body = "while not ask(os.environ['SEARCH'] + f'/{i}'): time.sleep(0.1)\n    return 'yes'"
    promoted(body, KINDS["isolated"] | {"timeout": 60}, cases=4)
    project.configure(ONCE, agent=KINDS["isolated"] | {"timeout": 0.5, "concurrency": 4})
    server.script = lambda seen: Fault(200, b"yes") if seen.path == "/0" else Fault(503)
    assert outcome(verdict(project)) == ERROR


def test_merge_and_compare_agree(project, server, promoted):
    promoted()
    project.cli("run", "-o", "before.jsonl")
    server.script = lambda seen: Fault(503)
    project.cli("run", "-o", "after.jsonl")
    for shard in (1, 2):
        project.cli("run", "--shard", f"{shard}/2", "--seed", 0, "-o", f"{shard}.jsonl")
    assert outcome(verdict(project, "1.jsonl", "2.jsonl", command="merge")) == ERROR
    assert outcome(verdict(project, "before.jsonl", "after.jsonl", command="compare")) == ERROR


def test_a_held_out_cases_address_is_not_stored(project, closed):
    project.cases(2, split="holdout")
    project.write("agent.py", AGENT.format(body=f"return ask({closed!r})"))
    project.configure(ONCE)
    project.run()
    assert all(sample.failed_calls for sample in samples(project))
    assert not files_holding(project, closed.removeprefix("http://"))


def test_a_tools_error_in_an_http_agents_answer(project, server, promoted):
    def answer(text, **call):
        return lambda seen: Fault(200, {"output": text, "tool_calls": [{"name": "find"} | call]})

    project.cases(40)
    project.configure(ONCE, agent={"http": server.origin})
    server.script = answer("yes")
    project.baseline()
    server.script = answer("sorry", error="connect ECONNREFUSED 10.0.0.7:6333")
    assert outcome(verdict(project)) == ERROR
    server.script = answer("sorry", error="There is no order 503.")
    assert outcome(verdict(project)) == FAIL


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("curl"), reason="needs /proc, curl")
@pytest.mark.slow
def test_commands_that_hang_or_log_an_outage(project, server, closed):
    server.script = lambda seen: Fault(200, b"yes")
    with socket.create_server(("127.0.0.1", 0), backlog=8) as listener:
        silent = f"http://127.0.0.1:{listener.getsockname()[1]}"
        python = f'{sys.executable} -c \'import http.client as h, time; c = h.HTTPConnection("%s"); c.request("GET", "/"); c.getresponse(); time.sleep(9)\''  # noqa: E501
        scripts = {
            "curl hangs": f"curl -s {silent}",
            "curl refused": f"curl -sS {closed} || echo sorry",
            "python hangs": python % silent.removeprefix("http://"),
            "python idles": python % server.origin.removeprefix("http://"),
            "sleeps": "sleep 9",
        }
        for number, script in enumerate(scripts.values()):
            project.write(f"{number}.sh", script)
        project.jsonl(
            "cases.jsonl", [{"id": k, "input": n, "expected": "yes"} for n, k in enumerate(scripts)]
        )
        project.configure(ONCE, agent={"command": ["sh", "-c", "read n; . ./$n.sh"], "timeout": 2})
        project.run()
    excused = {sample.case for sample in samples(project) if sample.failed_calls}
    assert excused == {"curl hangs", "curl refused", "python hangs"}
