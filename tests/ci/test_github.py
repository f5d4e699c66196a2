"""`noslip run` inside GitHub Actions, and its reports when it stops short."""

import json
import os
import re
import signal
import subprocess
import sys
import time

import pytest

from support.services import AWKWARD, READ_ONLY_TOKEN, REPOSITORY, TOKEN
from support.services import services as services

FLOOR = {"type": "floor", "metric": "correct", "min": 0.8}
REPORTS = ["r.json", "r.jsonl", "r.html", "r.xml", "r.md", "r.csv"]
OUTPUTS = [word for name in REPORTS for word in ("-o", name)]
needs_signals = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such signals")


@pytest.fixture
def job(project, services, monkeypatch, tmp_path_factory):
    """A job of pull request 7. Returns the folder of the runner's files."""
    runner = tmp_path_factory.mktemp("runner")
    (runner / "event").write_text(json.dumps({"pull_request": {"number": 7}}))
    variables = {
        "ACTIONS": "true",
        "API_URL": services.url,
        "SERVER_URL": services.url,
        "REPOSITORY": REPOSITORY,
        "TOKEN": TOKEN,
        "RUN_ID": "55",
        "EVENT_NAME": "pull_request",
        "HEAD_REF": "change",
        "EVENT_PATH": runner / "event",
        "STEP_SUMMARY": runner / "summary",
        "OUTPUT": runner / "output",
    }
    for name, value in variables.items():
        monkeypatch.setenv(f"GITHUB_{name}", str(value))
    project.cases(40)
    project.configure(gates=[FLOOR])
    project.passing("i % 2")
    return runner


def commands(done):
    """The lines that GitHub's runner would obey."""
    lines = re.split(r"[\r\n]", done.out + done.err)
    return [line for line in lines if line.lstrip().startswith("::") or "##[" in line]


def test_a_red_run_annotates_its_gate_and_fills_the_summary(project, services, job):
    done = project.cli("run")
    line = project.config.read_text().splitlines().index("    - type: floor") + 1
    assert f"::error file=noslip.yaml,line={line},title=main%3A floor correct::Fail." in done.out
    assert "noslip: fail" in (job / "summary").read_text()
    assert "verdict=fail\nexit-code=1\n" in (job / "output").read_text()
    assert f"/{REPOSITORY}/actions/runs/55#artifacts" in services.reports_on(7)[0]


@pytest.fixture
def defer(project, job, monkeypatch):
    """The step of a fork's pull request that edits the agent."""
    monkeypatch.setenv("GITHUB_TOKEN", READ_ONLY_TOKEN)
    monkeypatch.setenv("GITHUB_BASE_REF", "main")
    project.configure(gates=[FLOOR], watch=["agent.py"])
    project.write(".gitignore", "__pycache__/")
    project.commit()
    project.passing(False)
    return lambda *options: project.cli("ci", "defer", "--base", "main", *options)


@pytest.mark.parametrize("protected_by", ["ruleset", "branch protection"])
def test_a_deferral_is_green_only_if_a_queue_waits_for_the_check(defer, services, protected_by):
    services.protected_by = protected_by
    assert (done := defer()).code == 0 and "deferred to the merge queue" in done.out
    services.required_checks = ["all-green"]
    assert (done := defer()).code == 3 and 'not wait for the check "noslip"' in done.out
    assert defer("--check", "all-green").code == 0
    services.merge_queue = False
    assert (done := defer("--check", "all-green")).code == 3 and "no merge queue" in done.out
    assert "git fetch origin pull/7/head && git push" in done.out and not services.refused


def test_a_deferral_is_not_green_when_github_cannot_say(defer, services):
    services.faults = [("rules", 502, False)] * 4
    assert (done := defer()).code == 3 and "HTTP 502" in done.out


def test_a_step_without_a_token_sees_a_public_queue_or_asks_for_one(defer, services, monkeypatch):
    monkeypatch.delenv("GITHUB_TOKEN")
    assert (done := defer()).code == 3 and "give this step GITHUB_TOKEN" in done.out
    services.public = True
    assert defer().code == 0


def test_a_change_that_touches_no_suite_needs_no_queue(defer, project, services):
    services.merge_queue = False
    project.commit()
    project.write("README.md", "Hello")
    assert (done := defer()).code == 0 and "touches no suite" in done.out


def test_one_comment_is_updated_in_place_on_any_page(project, services, job):
    for number in range(230):
        services.comment(7, f"Remark {number}")
    project.cli("run")
    project.passing(True)
    project.cli("run")
    (report,) = services.reports_on(7)
    assert "noslip: pass" in report


def test_a_strangers_copy_of_the_comment_is_left_alone(project, services, job):
    project.cli("run")
    copy = services.comments.pop()["body"]
    services.comment(7, copy)
    project.passing(True)
    project.cli("run")
    assert services.comments[0]["body"] == copy and len(services.reports_on(7)) == 1


def test_a_comment_that_landed_despite_an_error_is_not_repeated(project, services, job):
    services.faults.append(("POST /repos", 502, True))
    project.cli("run")
    assert len(services.reports_on(7)) == 1


def test_a_read_only_token_quietly_leaves_the_summary(project, services, job, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", READ_ONLY_TOKEN)
    project.passing(True)
    done = project.cli("run")
    assert (done.code, commands(done), services.comments) == (0, [], [])
    assert "noslip: pass" in (job / "summary").read_text()


def test_an_outage_of_github_changes_no_verdict(project, services, job):
    services.faults += [("/repos", 503, False)] * 9
    project.passing(True)
    done = project.cli("run")
    assert done.code == 0 and "comment was not written" in done.text


def test_a_huge_awkward_result_keeps_every_limit_and_stays_text(project, services, job):
    rows = [
        {"id": f"{i}{AWKWARD}", "input": i, "expected": AWKWARD, "slice": f"{i % 15}{AWKWARD * 9}"}
        for i in range(450)
    ]
    project.jsonl("cases.jsonl", rows)
    project.configure(gates=[FLOOR | {"by": "slice"}, {"type": "never", "metric": "correct"}])
    (job / "summary").write_text("x" * 995_000)
    done = project.cli("run", "--repeats", 1)
    obeyed = commands(done)
    assert len(obeyed) == 10
    for line in obeyed:
        assert re.fullmatch(r"::error file=noslip.yaml,(line=\d+,)?title=[^:,]+::.{1,4096}", line)
        assert "##[" not in line and "%0A" not in line
    assert (job / "summary").stat().st_size <= 2**20 and not services.refused
    for text in (done.out, services.reports_on(7)[0], (job / "summary").read_text()):
        assert "\x1b" not in text and "\x00" not in text
    prose = re.sub(r"(`{3,})\w+\n.*?\n\1\n", "", services.reports_on(7)[0], flags=re.S)
    assert "@everyone" not in prose and not re.search(r"(?<!\\)<(img|/script|!channel)", prose)


@pytest.mark.parametrize("broken", ["noslip.yaml", "cases.jsonl", "agent.py"])
def test_a_run_that_cannot_start_replaces_every_green_report(project, services, job, broken):
    project.passing(True)
    assert project.cli("run", *OUTPUTS).code == 0
    before = {name: (project.root / name).read_bytes() for name in REPORTS}
    project.write(broken, "{[ \n::error::boom")
    done = project.cli("run", *OUTPUTS)
    assert done.code == 2 and [line[:8] for line in commands(done)] == ["::error "]
    assert all((project.root / name).read_bytes() != old for name, old in before.items())
    summary = json.loads((project.root / "r.json").read_text())
    assert (summary["verdict"], summary["exit_code"]) == ("error", 2)
    assert "<error" in (project.root / "r.xml").read_text()
    (report,) = services.reports_on(7)
    assert "noslip: error" in report


def test_a_report_that_cannot_be_written_hides_no_fail_and_costs_no_other(project, services, job):
    done = project.cli("run", "-o", "agent.py/r.md", "-o", "r.json")
    assert done.code == 1 and "Cannot write" in done.text
    assert (project.root / "r.json").exists() and services.reports_on(7)


@pytest.mark.parametrize("command", ["run", "report"])
def test_a_report_never_overwrites_the_dataset(project, job, command):
    project.run()
    cases = (project.root / "cases.jsonl").read_bytes()
    assert "part of the project" in project.cli(command, "-o", "cases.jsonl").text
    assert (project.root / "cases.jsonl").read_bytes() == cases


def test_shards_leave_the_verdict_to_their_merge(project, services, job):
    for index in (1, 2):
        done = project.cli("run", "--shard", f"{index}/2", "--seed", 0, "-o", f"{index}.jsonl")
        assert done.code == 0 and not commands(done) and "inconclusive" not in done.text.lower()
    assert [file.name for file in job.iterdir()] == ["event"] and not services.comments
    assert commands(project.cli("merge", "1.jsonl", "2.jsonl"))
    assert (job / "summary").read_text().count("noslip: fail") == 1


def test_a_comparison_fills_the_summary(project, services, job):
    worse = project.run().id
    project.passing(True)
    done = project.cli("compare", project.run().id, worse, "-o", "agent.py/unwritable.md")
    assert done.code == 1 and commands(done)[0].startswith("::error title=noslip%3A fail::")
    assert "noslip: fail" in (job / "summary").read_text() and not services.comments


def test_a_closed_pipe_costs_neither_the_reports_nor_a_pass(project):
    project.cases(40)
    project.configure(gates=[FLOOR])
    project.passing(True)
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "wb") as pipe:
        command = [sys.executable, "-m", "noslip", "run", "-o", "r.json"]
        assert subprocess.call(command, cwd=project.root, stdout=pipe) == 0
    assert json.loads((project.root / "r.json").read_text())["verdict"] == "pass"


@needs_signals
def test_ctrl_c_stops_the_program_that_called_run(project):
    project.cases(40)
    project.configure(gates=[FLOOR])
    project.write(
        "agent.py",
        """
        import asyncio, itertools, os, signal

        calls = itertools.count()

        async def run(i):
            if next(calls) == 0:
                os.kill(os.getpid(), signal.SIGINT)
            await asyncio.sleep(60)
        """,
    )
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)  # CI may ignore it
    try:
        with pytest.raises(KeyboardInterrupt) as raised:
            project.run(repeats=1)
    finally:
        signal.signal(signal.SIGINT, earlier)
    assert raised.value.result.verdict == "error" and "interrupted" in project.cli("report").text


@needs_signals
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_writes_its_reports(project, number):
    project.cases(40)
    project.configure(gates=[FLOOR])
    project.passing("open('started', 'w').close() or not __import__('time').sleep(2)")
    command = [sys.executable, "-m", "noslip", "run", "-o", "r.json"]
    with subprocess.Popen(command, cwd=project.root, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None and not (project.root / "started").exists():
            time.sleep(0.02)
        process.send_signal(number)
    summary = json.loads((project.root / "r.json").read_text())
    assert (process.returncode, summary["verdict"]) == (3, "error")
    assert "interrupted" in summary["reason"]
