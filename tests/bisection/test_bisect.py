"""`noslip bisect` on real repositories, with a worktree and a process for each commit."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time

import pytest

from support.model_server import Fault, ModelServer

CASES = 40
SOUND, WORSE = "True", "i % 2"


def history(project, *conditions, **suite):
    """One commit for each condition under which the agent is right. Returns their hashes."""
    project.cases(CASES)
    project.configure(**suite)
    project.write(".gitignore", "__pycache__\nfound.json\n")
    hashes = []
    for number, condition in enumerate(conditions):
        project.passing(condition)
        hashes.append(project.commit(f"Change {number}"))
    return hashes


def bisect(project, hashes, *options):
    done = project.cli("bisect", hashes[0], hashes[-1], "--seed", 0, "-o", "found.json", *options)
    report = project.root / "found.json"
    return done, json.loads(report.read_text()) if report.exists() else None


def blamed(report):
    return [[commit["hash"] for commit in step["commits"]] for step in report["steps"]]


def worktrees(project):
    return project.git("worktree", "list").count("\n")


def test_an_address_that_fails_at_both_ends_excuses_neither(project):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        project.write(
            "usage.py",
            f"""
            import contextlib, socket
            def send():
                with contextlib.suppress(OSError):
                    socket.create_connection({closed.getsockname()})
            """,
        )
        sent = "not __import__('usage').send() and "
        hashes = history(project, sent + SOUND, sent + WORSE)
        assert blamed(bisect(project, hashes)[1]) == [[hashes[1]]]


def test_an_outage_that_the_agent_catches_blames_nobody(project):
    source = """
        import urllib.request
        def works():
            try:
                return urllib.request.urlopen({!r})
            except OSError:
                return False
        """
    with ModelServer(lambda seen: Fault(200 if seen.number < 200 else 503)) as server:
        project.write("search.py", source.format(server.origin))
        working = "__import__('search').works()"
        hashes = history(project, working, f"{working} and True")
        done, report = bisect(project, hashes)
        assert (done.code, report["outcome"]) == (3, "error") and "HTTP 503" in report["reason"]
        server.script = lambda seen: Fault(200)
        assert bisect(project, hashes, "--resume")[1]["outcome"] == "no_loss"


def test_it_names_the_commit_with_a_fixed_ruler_and_leaves_the_checkout_alone(project, monkeypatch):
    hashes = history(project, SOUND, SOUND)
    # The bad commit bends its own ruler to hide the loss.
    project.passing(WORSE)
    project.configure(graders={"correct": {"type": "regex", "value": "."}})
    hashes += [project.commit("Shorten the prompt"), project.commit("Later")]
    project.configure()
    rows = project.cases(CASES)
    rows[0] |= {"split": "holdout"}
    project.jsonl("cases.jsonl", rows)
    project.git("add", "noslip.yaml")
    project.write("agent.py", "half-written (")
    project.write(".git/hooks/post-checkout", "#!/bin/sh\nexit 1\n").chmod(0o755)
    status, index = project.git("status", "--short"), project.root / ".git" / "index"
    staged = index.read_bytes()
    monkeypatch.setenv("GIT_INDEX_FILE", str(index))  # as in a hook

    done, report = bisect(project, hashes)

    assert done.code == 0, done.text
    assert done.out.splitlines()[-1] == (
        f'The loss came with {hashes[2][:10]} "Shorten the prompt" (confidence 99.9%).'
    )
    assert set(report["steps"][0]["cases"]) == {f"c{i}" for i in range(2, CASES, 2)}
    assert index.read_bytes() == staged
    assert project.git("status", "--short") == status
    assert project.git("rev-parse", "HEAD") == hashes[-1]
    assert worktrees(project) == 0
    assert b"yes" not in (project.root / ".noslip" / "bisect.db").read_bytes()


def test_a_spent_budget_is_resumed_without_paying_twice(project, tmp_path_factory):
    calls = tmp_path_factory.mktemp("count") / "calls"
    count = f"open({str(calls)!r}, 'ab', 0).write(b'.') and print('noise') is None and "
    hashes = history(project, count + SOUND, count + WORSE)

    done, report = bisect(project, hashes, "--max-calls", 50)
    assert (done.code, report["outcome"], calls.stat().st_size) == (3, "error", 50)
    assert "The budget of 50 calls is spent. It is not known yet" in done.text

    done, report = bisect(project, hashes, "--resume")
    assert (done.code, blamed(report), report["reused"]) == (0, [[hashes[1]]], 50)
    assert calls.stat().st_size == 50 + report["calls"] == 400

    _, again = bisect(project, hashes, "--resume")
    assert (again["calls"], again["steps"]) == (0, report["steps"])

    project.cases(CASES, expected="no")
    done, _ = bisect(project, hashes, "--resume")
    assert done.code == 2
    assert "The ruler changed" in done.text


def test_commits_that_do_not_run_are_skipped_and_stay_suspects(project):
    hashes = history(project, SOUND, "1 +* 2", "undefined_name", WORSE)
    done, report = bisect(project, hashes)
    assert (done.code, report["outcome"], blamed(report)) == (0, "range", [hashes[1:]])
    assert "SyntaxError" in report["skipped"][hashes[1]]
    assert "NameError" in report["skipped"][hashes[2]]


TRACES = {
    "calls": "Output('yes', Trace((ToolCall('search'),)))",
    "skips": "Output('yes', Trace((ToolCall('search'),) * (i % 2)))",
    "hides": "'yes'",
}


def traced_history(project, *kinds):
    project.cases(CASES)
    project.configure(graders={"searched": {"type": "trajectory:tool-used", "value": "search"}})
    hashes = []
    for kind in kinds:
        project.write(
            "agent.py",
            f"from noslip import Output, ToolCall, Trace\nrun = lambda i: {TRACES[kind]}",
        )
        hashes.append(project.commit())
    return hashes


@pytest.mark.parametrize(
    ("kinds", "end"), [(["calls", "hides"], "BAD"), (["hides", "calls"], "GOOD")]
)
def test_an_end_whose_trace_is_unseen_is_an_error(project, kinds, end):
    hashes = traced_history(project, *kinds)
    for options in ([], ["--resume"]):
        done, report = bisect(project, hashes, *options)
        assert (done.code, report["gates"][0]["cause"], report["steps"]) == (3, "unseen_trace", [])
        assert f"At {end}: noslip cannot see the agent's tool calls" in report["reason"]
    assert (report["calls"], report["reused"]) == (0, 400)


def test_a_commit_whose_trace_is_unseen_is_skipped(project):
    hashes = traced_history(project, "calls", "hides", "skips")
    done, report = bisect(project, hashes)
    assert (blamed(report), list(report["skipped"])) == ([hashes[1:]], [hashes[1]]), done.text


@pytest.mark.real
def test_an_agent_that_reports_its_calls_and_makes_none_is_blamed(project):
    hashes = traced_history(project, "hides")
    for condition in ("True", "False"):
        project.write(
            "agent.py", f"def run(i, trial): {condition} and trial.trace.tool_call('search')"
        )
        hashes.append(project.commit())
    assert blamed(bisect(project, hashes[1:])[1]) == [[hashes[2]]]


@pytest.mark.parametrize(
    ("route", "why"),
    [
        ("copy", 'imports "brain" from a copy'),
        *(
            pytest.param(*row, marks=pytest.mark.real)
            for row in [
                ("outside", "all the agent's code is outside the repository"),
                ("-IS", "started with -E, -I or -S"),
                ("wrapper", "started with -E, -I or -S"),
                ("path", "reads src/word.txt from the checkout"),
                ("self-contained", None),
            ]
        ),
    ],
)
def test_ends_that_cannot_differ_are_no_proof(project, monkeypatch, tmp_path_factory, route, why):
    site, source = tmp_path_factory.mktemp("env") / "site-packages", project.root / "src"
    agent, code = {"python": "agent:run"}, "from brain import run"
    if route == "outside":
        agent = {"python": "elsewhere:run"}
    elif route == "path":
        code = f"def run(i): return open({str(source / 'word.txt')!r}).read()"
    elif route != "copy":
        agent = {"command": [sys.executable, "-IS", "agent.py"]}
        code = f"import sys; sys.path.append({str(source)!r}); import brain; print(brain.run(0))"
    if route == "wrapper":
        project.write("run.sh", f"{sys.executable} -IS agent.py")
        agent = {"command": "sh run.sh"}
    project.write("agent.py", "print('yes')" if route == "self-contained" else code)
    project.cases(CASES)
    project.configure(agent=agent)
    hashes = []
    for word in ("yes", "no"):
        project.write("src/word.txt", word)
        project.write("src/brain/__init__.py", f"run = lambda i: {word!r}")
        hashes.append(project.commit())
    project.git("checkout", "-q", hashes[0])
    for name in ("brain", "elsewhere"):
        shutil.copytree(source / "brain", site / name)
    monkeypatch.setenv("PYTHONPATH", str(site))
    for options in ([], ["--resume"]):
        done, report = bisect(project, hashes, *options)
        assert (done.code, report["outcome"]) == (0, "inconclusive" if why else "no_loss")
        assert not why or ("could not tell" in report["reason"] and why in report["reason"])


EDITABLE_FINDER = """
import importlib.util, sys

class Finder:
    def find_spec(name, path=None, target=None):
        if name == "brain":
            return importlib.util.spec_from_file_location(name, {file!r})

sys.meta_path.append(Finder)
"""


@pytest.mark.parametrize("route", ["PYTHONPATH", "editable"])
def test_the_checkouts_own_code_is_never_imported(project, monkeypatch, tmp_path_factory, route):
    project.cases(CASES)
    project.configure()
    project.write("agent.py", "from brain import run")
    hashes = []
    package = "src/brain" if route == "PYTHONPATH" else "lib"  # a finder may rename a folder
    for condition in (SOUND, WORSE):
        project.write(f"{package}/__init__.py", "from brain.rule import run")
        project.write(f"{package}/rule.py", f"run = lambda i: 'yes' if {condition} else 'no'")
        hashes.append(project.commit())
    path = project.root / "src"
    if route == "editable":
        path = tmp_path_factory.mktemp("site")
        file = str(project.root / package / "__init__.py")
        (path / "sitecustomize.py").write_text(EDITABLE_FINDER.format(file=file))
    monkeypatch.setenv("PYTHONPATH", str(path))
    done, report = bisect(project, hashes)
    assert blamed(report) == [[hashes[1]]], done.text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["HEAD", "HEAD~1"], "Name the older commit first"),
        (["HEAD", "main"], "are the same commit"),
        (["v9", "HEAD"], 'git knows no commit "v9"'),
        (["HEAD~1", "HEAD", "--metric", "corect"], 'Did you mean "correct"?'),
        (["HEAD~1", "HEAD", "--case", "nope"], 'No case has the id "nope"'),
        (["HEAD~1", "HEAD", "--resume"], "No search between these commits is stored"),
        (["HEAD~1", "HEAD", "-o", "found.html"], "must name a .json file"),
        (["HEAD~1", "HEAD", "--setup", "echo no luck && exit 7"], "exited with 7: no luck"),
    ],
)
def test_bad_usage_names_its_cause(project, arguments, message):
    history(project, SOUND, WORSE)
    done = project.cli("bisect", *arguments)
    assert (done.code, worktrees(project)) == (2, 0)
    assert message in done.text


@pytest.mark.real
def test_ends_that_do_not_differ(project):
    done, report = bisect(project, history(project, SOUND, WORSE, SOUND))
    assert (done.code, report["outcome"], report["steps"]) == (0, "no_loss", [])
    assert done.out.splitlines()[-1].startswith("The ends do not differ")


@pytest.mark.real
def test_a_loss_in_two_steps(project):
    hashes = history(project, SOUND, "i > 5", "i > 5", "i > 15", "i > 15")
    done, report = bisect(project, hashes)
    assert blamed(report) == [[hashes[1]], [hashes[3]]]
    assert [step["share"] for step in report["steps"]] == pytest.approx([6 / 16, 10 / 16], abs=0.05)
    assert done.out.splitlines()[-1].startswith("The loss came in several steps")


@pytest.mark.real
def test_a_merge_is_one_commit_and_can_be_entered(project):
    (start,) = history(project, SOUND)
    project.git("checkout", "-q", "-b", "topic")
    project.commit("Harmless")
    project.passing(WORSE)
    culprit = project.commit("Harmful")
    project.git("checkout", "-q", "main")
    project.commit("Meanwhile")
    project.git("merge", "-q", "--no-ff", "-m", "Merge topic", "topic")
    done, report = bisect(project, [start, "HEAD"])
    assert (report["commits"], blamed(report)) == (2, [[project.git("rev-parse", "HEAD")]])
    assert f"noslip bisect {start[:10]} {culprit[:10]}" in done.text
    _, report = bisect(project, ["topic~1", "HEAD"])  # GOOD is on the branch
    assert report["commits"] == 1


@pytest.mark.real
def test_a_command_in_a_subfolder_with_setup_and_a_config_newer_than_the_commits(project):
    script = "import sys; i = int(input()); open('built').close(); print('yes' if {} else 'no')"
    hashes = []
    for condition in (SOUND, "i > 0", "i > 0"):
        project.write("app/agent.py", script.format(condition))
        hashes.append(project.commit())
    project.cases(2)
    project.configure(agent={"command": [sys.executable, str(project.root / "app" / "agent.py")]})
    for name in ("noslip.yaml", "cases.jsonl"):
        (project.root / name).rename(project.root / "app" / name)
    done, _ = bisect(project, hashes, "-c", "app")
    assert done.code == 2
    assert "does not run at GOOD" in done.text
    done, report = bisect(project, hashes, "-c", "app", "--setup", "echo > built")
    assert blamed(report) == [[hashes[1]]], done.text
    assert "The checkout's agent section served" in done.text


@pytest.mark.real
def test_a_change_of_model_is_found_within_the_tiers_budget(project):
    def script(seen):
        if seen.body["model"] == "retired":
            return Fault(404, {"error": {"message": "no such model", "code": "model_not_found"}})
        return "no" if seen.body["model"] == "small" and int(seen.prompt) % 2 else "yes"

    with ModelServer(script) as server:
        project.cases(CASES)
        hashes = []
        for model in ("large", "large", "retired", "large", "small"):
            tiers = {"tight": {"budget": {"usd": 0.03}}}  # 250 calls
            top = {"models": {"m": server.model(model=model)}, "tiers": tiers}
            project.configure(top, agent={"model": "m"})
            hashes.append(project.commit())
        done, report = bisect(project, hashes, "--tier", "tight")
        assert done.code == 3
        assert "The budget of $0.03 is spent" in done.text
        assert "noslip run" not in done.text
        assert 250 <= len(server.requests) <= 250 + 8
        done, report = bisect(project, hashes, "--resume")
    assert (blamed(report), list(report["skipped"])) == ([[hashes[4]]], [hashes[2]]), done.text


@pytest.mark.real
def test_an_outage_blames_no_commit(project):
    hashes = history(project, SOUND)
    project.write("agent.py", "import noslip\ndef run(i): raise noslip.Unavailable('down')")
    done, report = bisect(project, [*hashes, project.commit()])
    assert (done.code, report["steps"]) == (3, [])
    assert "The agent is unavailable: down." in done.text


@pytest.mark.real
def test_recorded_answers_are_used_once_each(project):
    project.cases(CASES)
    project.configure(agent={"recorded": "answers.jsonl"})
    hashes = []
    for wrong in (0, 0, 20, 20):
        rows = [{"id": f"c{i}", "output": "no" if i < wrong else "yes"} for i in range(CASES)]
        project.jsonl("answers.jsonl", rows)
        hashes.append(project.commit())
    done, report = bisect(project, hashes)
    assert blamed(report) == [[hashes[2]]], done.text
    assert report["calls"] <= CASES * len(hashes)


@pytest.mark.real
@pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_an_interrupted_search_leaves_nothing_and_carries_on(project, tmp_path_factory, name):
    scratch, flags = tmp_path_factory.mktemp("scratch"), tmp_path_factory.mktemp("flags")
    stuck, freed = flags / "stuck", flags / "freed"
    hang = (
        f"(__import__('os').path.exists({str(freed)!r}) or not open({str(stuck)!r}, 'w') "
        "or __import__('time').sleep(50))"
    )
    hashes = history(project, SOUND, f"{hang} and {WORSE}")
    command = [sys.executable, "-m", "noslip", "bisect", *hashes]
    with subprocess.Popen(
        command,
        cwd=project.root,
        env=os.environ | {"TMPDIR": str(scratch)},
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while not stuck.exists() and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(getattr(signal, name))
        out = process.communicate()[0]
    if name != "SIGKILL":
        assert (process.returncode, worktrees(project), list(scratch.iterdir())) == (3, 0, [])
        assert "The search was interrupted." in out
    freed.touch()
    _, report = bisect(project, hashes, "--resume")
    assert (blamed(report), report["reused"]) == ([[hashes[1]]], 200)
    assert (worktrees(project), list(scratch.iterdir())) == (0, [])


@pytest.mark.real
def test_an_http_agent_whose_request_changed(project):
    def script(seen):
        return Fault(200, b"no" if seen.path == "/terse" and seen.body["q"] % 2 else b"yes")

    with ModelServer(script) as server:
        project.cases(CASES)
        hashes = []
        for path in ("full", "full", "terse", "terse"):
            http = {"url": f"{server.origin}/{path}", "body": {"q": "{{ input }}"}}
            project.configure(agent={"http": http})
            hashes.append(project.commit())
        done, report = bisect(project, hashes)
        assert blamed(report) == [[hashes[2]]], done.text
        done, report = bisect(project, hashes[:2])
    assert report["outcome"] == "inconclusive"
    assert "could not tell" in done.text and "a server" in done.text


@pytest.mark.real
def test_a_judges_outage_blames_no_commit_and_the_search_resumes(project):
    def fair(seen):
        refused = "no" in seen.prompt.split()
        return json.dumps({"reason": "read", "verdict": "fail" if refused else "pass"})

    with ModelServer(lambda seen: Fault(401) if seen.number > 250 else fair(seen)) as server:
        graders = {"good": {"type": "judge", "model": "j", "rubric": "Did it agree?"}}
        top = {"models": {"j": server.model()}}
        hashes = history(project, SOUND, SOUND, WORSE, WORSE, top=top, graders=graders)
        done, report = bisect(project, hashes)
        assert (done.code, report["steps"], report["skipped"]) == (3, [], {})
        server.script = fair
        done, report = bisect(project, hashes, "--resume")
        assert blamed(report) == [[hashes[2]]], done.text
        assert report["reused"] > 200
        assert report["cost_usd"] == pytest.approx(report["calls"] * 0.00012, rel=0.02)
        server.served = "a-later-version"
        assert "The ruler changed" in bisect(project, hashes, "--resume")[0].text


@pytest.mark.real
def test_a_commit_whose_process_dies_is_skipped(project):
    dies = "__import__('os').kill(__import__('os').getpid(), 9)"
    hashes = history(project, SOUND, dies, WORSE)
    _, report = bisect(project, hashes)
    assert (blamed(report), report["skipped"]) == ([hashes[1:]], {hashes[1]: "its process died"})
