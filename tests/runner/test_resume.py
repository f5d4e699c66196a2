import signal
import sys

import pytest

from noslip import NoslipError
from support.harness import FLOOR, configure, notices, run
from support.killing import start, totals, wait_until
from support.model_server import HANG, Fault, Say

TOOL_AGENT = {"model": "m", "tools": {"look": {"result": 1}}, "concurrency": 4}


def two_calls(seen):
    if not seen.tool_results:
        return Say(tools=[("look", {})])
    return "yes" if int(seen.prompt) % 4 else "no"


@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_a_resumed_run_repeats_no_finished_call(project, server, name):
    server.script = two_calls
    project.cases(100)
    configure(project, server, TOOL_AGENT, gates=[FLOOR[0] | {"min": 0.6}])
    whole, calls = run(project, "merge", cache=False), len(server.requests)
    server.requests.clear()
    hung = []

    def hang_mid_sample(seen):
        if seen.number > 6 and seen.tool_results:
            hung.append(seen)
            return HANG
        return two_calls(seen)

    server.script = hang_mid_sample
    with start(project, "--tier", "merge", "--no-cache", "--seed", 0) as process:
        wait_until(lambda: len(hung) == 4, process)
        process.send_signal(getattr(signal, name))
        said = process.communicate()[0]
    if name != "SIGKILL":
        assert (process.returncode, "--resume" in said) == (3, True)
    server.script = two_calls
    assert totals(project.run(resume=True, seed=99).suites[0]) == totals(whole)
    assert len(server.requests) == calls + 4


def test_the_unmeasured_are_tried_again_and_a_finished_run_calls_nothing(project, server):
    server.script = lambda seen: Fault(500) if int(seen.prompt) < 8 else "yes"
    project.cases(12)
    configure(project, server, model={"retries": 0})
    assert run(project).samples.unmeasured == 8
    server.script = lambda seen: "yes"
    server.requests.clear()
    assert (run(project, resume=True).verdict, len(server.requests)) == ("pass", 8)
    assert (run(project, resume=True).verdict, len(server.requests)) == ("pass", 8)


def test_an_answer_is_not_paid_for_twice_when_the_judge_stops_the_run(project, server):
    server.script = lambda seen: Fault(401) if seen.number else "OK"
    project.cases(1)
    project.write("agent.py", "calls = []\ndef run(i): return calls.append(i) or 'yes'")
    judge = {"correct": {"type": "judge", "model": "m", "rubric": "It is right."}}
    configure(project, server, {"python": "agent:run"}, graders=judge)
    assert run(project).verdict == "error"
    server.script = lambda seen: "OK"
    assert run(project, resume=True).samples.total == 1
    assert sys.modules["agent"].calls == [0]


@pytest.mark.parametrize(
    ("file", "said"),
    [
        ("agent.py", "the agent of main"),
        ("cases.jsonl", "the dataset of main"),
        ("noslip.yaml", "the config"),
        ("prompt.txt", "a file that git tracks"),
    ],
)
def test_resume_refuses_after_a_change(project, server, file, said):
    project.cases(2)
    project.write("agent.py", "import noslip\ndef run(i): raise noslip.Unavailable\n")
    project.write("prompt.txt", "Be kind.\n")
    configure(project, server, {"python": "agent:run"})
    project.commit()
    run(project)
    further = {"cases.jsonl": '{"input": 9}\n', "noslip.yaml": "alpha: 0.02\n"}.get(file, "#\n")
    project.write(file, (project.root / file).read_text() + further)
    with pytest.raises(NoslipError, match=said):
        run(project, resume=True)


def test_resume_without_a_run_starts_one_and_with_other_options_refuses(project, server):
    project.cases(8)
    configure(project, server)
    assert "no run to resume" in notices(project.run(tier="once", resume=True))["resumed"]
    with pytest.raises(NoslipError, match="other tier"):
        run(project, "pr", resume=True)


def test_the_default_tier_is_another_tier_once_it_is_asked_for(project):
    project.cases(40)
    project.passing(True)
    project.configure(gates=FLOOR)
    first = project.run(tier="pr")
    done = project.cli("run", "--resume", "--tier", "nightly")
    assert (done.code, "another tier, pr" in done.text) == (2, True)
    assert project.run(resume=True).id == first.id


@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
def test_a_full_run_of_a_sampling_tier_resumes_as_one(project, server):
    server.script = lambda seen: HANG if seen.number > 10 else "yes"
    project.cases(40)
    configure(project, server)
    with start(project, "--tier", "pr", "--full") as process:
        wait_until(lambda: len(server.requests) > 12, process)
        process.terminate()
        process.communicate()
    server.script = lambda seen: "yes"
    resumed = project.run(resume=True)
    assert (resumed.verdict, resumed.tier, resumed.suites[0].cases_run) == ("pass", "pr", 40)
    assert project.cli("promote").code == 0
