"""A promoted project with `watch` and cached answers, and what a change does to it."""

import json
import shutil

FLOOR = [{"type": "floor", "metric": "correct", "min": 0.1}]
ONCE = {"repeats": 1, "max_repeats": 1}
TIERS = {"tiers": {"nightly": ONCE, "again": ONCE | {"extends": "nightly", "cache": True}}}
WORDS = "words.md", "{}"


def promoted(project, agent, files, answer):
    """Returns a function that sets the agent's answer."""
    name, text = answer
    others = {"prompts/p.md": "", "other.py": "", "README.md": "", ".gitignore": "__pycache__"}
    for path, content in (files | others | {name: text.format("yes")}).items():
        project.write(path, content)
    project.cases(3)
    agent = agent | {"cache": {"version": 1}}
    project.configure(TIERS, agent=agent, gates=FLOOR, watch=["prompts/**"])
    assert (project.cli("run").code, project.cli("promote").code) == (0, 0)
    project.commit()
    return lambda value: project.write(name, text.format(value))


def outcome(project, *arguments):
    report = project.root.parent / f"{project.root.name}.json"
    project.cli("run", *arguments, "-o", report)
    return json.loads(report.read_text())["suites"]


def skipped(project):
    suites = outcome(project, "--tier", "pr", "--base", "HEAD", "--repeats", 1)
    return [suite["name"] for suite in suites if suite["verdict"] == "skipped"]


def check_kind(project, kind, *, observed):
    answer = promoted(project, *kind)
    project.write("README.md" if observed else "ignored/__pycache__/x", "edited")
    assert outcome(project, "--tier", "again")[0]["samples"]["cached"] == 3
    answer("nay")
    [suite] = outcome(project, "--tier", "again")
    assert (suite["samples"]["cached"], suite["metrics"]["correct"]["mean"]) == (0, 0)
    shutil.rmtree(project.root / ".noslip")  # as in a fresh checkout
    assert not skipped(project)
    answer("yes")
    project.write("README.md", "edited")
    if observed:
        project.write("other.py", "edited = True")
    assert skipped(project)
