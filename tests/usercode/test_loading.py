"""Each run measures the code and files that are on disk."""

import importlib
import json
import os
import sys

import pytest

import noslip
from support.project import Project

FLOOR = [{"type": "floor", "metric": "correct", "min": 0.1}]
ONCE = {"tiers": {"nightly": {"repeats": 1}}}
EAGER = "import tools\ndef run(i): return tools.ANSWER"
LAZY = "def run(i):\n import tools\n return tools.ANSWER"
PROMPT = "import pathlib\nP = (pathlib.Path(__file__).parent / 'texts' / 'p.md').read_text()\n"
IMPORTS = {
    "eager": EAGER,
    "lazy": LAZY,
    "by name": "from importlib import import_module as m\ndef run(i): return m('tools').ANSWER",
    "async": "async " + LAZY,
}


def mean(project):
    return project.run().suites[0].metrics["correct"].mean


def prepare(project, files, **suite):
    project.cases(6)
    for name, content in files.items():
        project.write(name, content)
    project.configure(ONCE, gates=FLOOR, **suite)


def means(project, agents, grader=None):
    common = {"dataset": "cases.jsonl", "graders": {"correct": grader or {"type": "equals"}}}
    suites = {f"s{n}": common | {"agent": {"python": agent}} for n, agent in enumerate(agents)}
    project.cases(20)
    project.configure(ONCE | {"suites": suites})
    project.cli("run", "-o", "out.json")
    result = json.loads((project.root / "out.json").read_text())
    return [suite["metrics"]["correct"]["mean"] for suite in result["suites"]]


@pytest.fixture
def own_import(project, monkeypatch):
    """Imports one of the project's modules as the calling program would."""
    prepare(project, {"agent.py": "run = str"})
    other = Project(project.root / "elsewhere")
    prepare(other, {"unrelated.py": "run = str"}, agent={"python": "unrelated:run"})
    other.run()  # so that no earlier test's modules are left
    monkeypatch.syspath_prepend(project.root)
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    yield importlib.import_module
    for name in ("agent", "tools"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize("style", IMPORTS)
@pytest.mark.slow
def test_modules_of_one_name_in_several_folders_stay_apart(project, style):
    for folder, answer in {"old": "yes", "new": "nay", ".": "yes", "evals": "yes"}.items():
        project.write(f"{folder}/tools.py", f"ANSWER = '{answer}'")
        project.write(f"{folder}/agent.py", IMPORTS[style])
    project.write(
        "evals/checks.py", "def ok(output):\n import tools\n return output == tools.ANSWER"
    )
    agents = ["old/agent.py:run", "new/agent.py:run", "agent:run", "new/agent.py:run"]
    assert means(project, agents, {"type": "python", "value": "evals/checks.py:ok"}) == [1, 0, 1, 0]


def test_agents_that_extend_the_path_themselves_stay_apart(project):
    extend = "import os, sys\nsys.path.insert(0, os.path.dirname(__file__) + '/lib')\n"
    for folder, answer in {"old": "yes", "new": "nay"}.items():
        project.write(f"{folder}/lib/tools.py", f"ANSWER = '{answer}'")
        project.write(f"{folder}/agent.py", extend + EAGER)
    assert means(project, ["old.agent:run", "new.agent:run"]) == [1, 0]


def test_a_file_may_have_the_name_of_a_standard_module(project):
    project.write("agents/json.py", "def run(i): return 'yes'")
    assert means(project, ["agents/json.py:run"]) == [1]
    assert sys.modules["json"] is json


@pytest.mark.parametrize(
    ("source", "name", "text"),
    [
        (PROMPT + "def run(i): return P", "texts/p.md", "{}"),
        (LAZY, "tools.py", "ANSWER = '{}'"),
        ("def run(i):\n from lib import tools\n return tools.A", "lib/tools.py", "A = '{}'"),
    ],
)
def test_a_second_run_sees_an_edit_of_the_same_size_and_time(
    project, monkeypatch, source, name, text
):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    prepare(project, {"agent.py": source})
    for answer, score in [("yes", 1), ("nay", 0), ("yes", 1)]:
        os.utime(project.write(name, text.format(answer)), (1e9, 1e9))
        assert mean(project) == score


def test_two_projects_take_turns_in_one_process(tmp_path):
    projects = [Project(tmp_path / name) for name in ("yes", "nay")]
    for project in projects:
        prepare(project, {"agent.py": LAZY, "tools.py": f"ANSWER = '{project.root.name}'"})
    assert [mean(project) for project in projects * 2] == [1, 0, 1, 0]


def test_a_function_that_is_passed_in_imports_what_is_on_disk(project):
    def agent(text):
        return importlib.import_module("tools").ANSWER

    cases, graders = [{"input": 1, "expected": "yes"}], {"correct": {"type": "equals"}}
    suite = noslip.Suite("s", dataset=cases, agent=agent, graders=graders, root=project.root)
    for answer, score in [("yes", 1), ("nay", 0)]:
        project.write("tools.py", f"ANSWER = '{answer}'")
        assert suite.run().suites[0].metrics["correct"].mean == score


def test_the_callers_patches_hold_while_their_module_is_what_is_on_disk(project, own_import):
    prepare(project, {"agent.py": EAGER, "tools.py": "ANSWER = 'nay'"})
    agent = own_import("agent")
    agent.tools.ANSWER = "yes"
    assert [mean(project), mean(project)] == [1, 1]
    project.write("agent.py", EAGER + " + '!'")
    assert mean(project) == 0
    project.write("agent.py", EAGER + ".strip()")
    assert mean(project) == 1
    assert sys.modules["agent"] is agent


@pytest.mark.parametrize("edit", ["before any run", "prompt"])
def test_a_module_that_the_caller_imported_is_not_measured_once_stale(project, own_import, edit):
    prepare(project, {"agent.py": PROMPT + "def run(i): return P", "texts/p.md": "yes"})
    own_import("agent")
    if edit == "prompt":
        assert mean(project) == 1
        project.write("texts/p.md", "nay")
    else:
        project.write("agent.py", "def run(i): return 'nay'")
    assert mean(project) == 0


@pytest.mark.parametrize(
    "reading",
    [
        "def load(name): return open(f'texts/{name}.md').read()\nP = load('p')",
        "import glob\nP = open(*glob.glob('t*/*')).read()",
    ],
)
def test_a_prompt_edited_after_the_callers_import(project, own_import, monkeypatch, reading):
    monkeypatch.chdir(project.root)
    prepare(project, {"agent.py": reading + "\ndef run(i): return P", "texts/p.md": "yes"})
    own_import("agent")
    project.write("texts/p.md", "nay")
    assert mean(project) == 0


def test_a_file_that_the_callers_module_never_read_leaves_its_patches(project, own_import):
    prepare(project, {"agent.py": "A = 'nay'\ndef run(i): return A"})
    own_import("agent").A = "yes"
    project.write("notes.txt", "")
    assert mean(project) == 1


def test_an_agent_that_runs_a_program_is_imported_again_only_after_a_change(project):
    words = ["cat", str(project.write("p.md", "nay"))]
    source = f"import subprocess\nA = subprocess.check_output({words}, text=True)\n"
    prepare(project, {"agent.py": source + "def run(i): return A"})
    assert mean(project) == 0
    sys.modules["agent"].A = "yes"
    assert mean(project) == 1
    project.write("p.md", "no")
    assert mean(project) == 0


def test_links_that_loop_do_not_hang_a_second_run(project):
    prepare(project, {"agent.py": "import numpy\nLIBRARIES = '/usr/lib'\ndef run(i): return 'yes'"})
    for name, target in {"a/up": "..", "a/top": "..", "a/b": "../b", "b/a": "../a"}.items():
        (project.root / name).parent.mkdir(exist_ok=True)
        (project.root / name).symlink_to(target)
    assert [mean(project), mean(project)] == [1, 1]


def test_data_behind_a_link_to_a_folder_above_the_project_is_loaded_afresh(project):
    inner = Project(project.root / "inner")
    source = """
import ctypes, os
libc, text = ctypes.CDLL(None), ctypes.create_string_buffer(3)
path = os.path.join(os.path.dirname(__file__), 'UP/ANSWER.TXT'.lower())  # a computed path
libc.read(libc.open(path.encode(), os.O_RDONLY), text, 3)
def run(i): return text.raw.decode()
"""
    prepare(inner, {"agent.py": source})
    (inner.root / "up").symlink_to("..")
    project.write("answer.txt", "yes")
    assert mean(inner) == 1
    project.write("answer.txt", "nay")
    assert mean(inner) == 0


def test_the_callers_module_of_the_same_name_is_not_the_projects(project, own_import):
    project.write("agent.py", "def run(i): return 'yes'")
    agent, other = own_import("agent"), Project(project.root / "other")
    prepare(other, {"agent.py": "def run(i): return 'nay'"})
    assert (mean(other), sys.modules["agent"], mean(project)) == (0, agent, 1)


def test_a_mock_may_have_the_name_of_one_of_the_agents_modules(project):
    source = "def run(i, trial):\n import tools\n return tools.A + trial.tools.rest()"
    files = {"agent.py": source, "tools.py": "A = 'y'", "mocks/tools.py": "def rest(): return 'es'"}
    tools = {"rest": {"python": "mocks/tools.py:rest"}}
    prepare(project, files, agent={"python": "agent:run", "tools": tools})
    assert mean(project) == 1
