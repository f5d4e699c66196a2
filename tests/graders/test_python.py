"""A user's function as a grader."""

import asyncio

import pytest

import noslip
from noslip import Case, NoslipError, Output
from support.graded import grade_fixture  # noqa: F401
from support.verdicts import outcome, verdict


@pytest.mark.parametrize(
    ("body", "result"),
    [
        ("return output == expected", 1),
        ("return 0.25, 'why'", 0.25),
        ("return {'score': None, 'pass': False}", 0),
        ("assert output == 'a'", 1),
        ("assert output == 'b'", 0),
        ("assert (lambda: output)()\n    def helper(): return 1", 1),
        ("import numpy.testing as t; t.assert_equal(output, 'a')", 1),
        ("if not output: return\n    assert output", "unmeasured"),
        ("output == expected", "unmeasured"),
        ("assert output\n    if output == 'b': return 1", "not_applicable"),
        ("return None", "not_applicable"),
        ("return float('nan')", "unmeasured"),
        ("return 2", "unmeasured"),
        ("return 'yes'", "unmeasured"),
        ("return 1, 2, 3", "unmeasured"),
        ("raise SystemExit", "unmeasured"),
        ("return 1 / 0", "unmeasured"),
    ],
)
@pytest.mark.parametrize("define", ["def", "async def"])
def test_python_graders(grade, project, define, body, result):
    project.write("checks.py", f"{define} ok(output, expected):\n    {body}\n")
    score = grade({"type": "python", "value": "checks:ok"}, "a", "a")
    assert (score.status if score.value is None else score.value) == result


def test_a_hung_python_grader_is_unmeasured(grade, project):
    project.write("checks.py", "import asyncio\nasync def ok(_):\n    await asyncio.sleep(60)\n")
    grader = grade.build({"type": "python", "value": "checks:ok", "timeout": 0.05, "negate": True})
    assert asyncio.run(grader.grade(Case("c", 1), Output("a"))).status == "unmeasured"


def test_a_python_graders_ruler_is_its_logic_and_data(grade, project):
    def ruler(comment="", agent="1", helper="lower", limit="3", words="a"):
        project.write("words.txt", words)
        project.write("helpers.py", f"def fold(text):\n    return text.{helper}()\n")
        source = f"""
            import functools, helpers
            def run(text): return {agent}
            def short(output, limit):  # {comment}
                return len(helpers.fold(output)) < limit
            ok = functools.partial(short, limit={limit})
        """
        project.write("checks.py", source)
        return grade.ruler({"type": "python", "value": "checks.py:ok", "files": ["*.txt"]})

    assert ruler() == ruler(comment="new", agent="2")
    assert len({ruler(), ruler(helper="upper"), ruler(limit="4"), ruler(words="b")}) == 4
    with pytest.raises(NoslipError, match="no file matches"):
        grade.build({"type": "python", "value": "checks:ok", "files": ["none.csv"]})


RULER_CHANGED = ("error", "ruler_changed", 3)
LATE_IMPORTS = {
    "from helpers import fold": "fold",
    "import helpers": "helpers.fold",
    "import text.forms": "text.forms.fold",
    "import importlib": "importlib.import_module('helpers').fold",
    "from text import forms": "forms.fold",
    "from text.forms import fold as plain": "plain",
}


@pytest.mark.parametrize("statement", LATE_IMPORTS)
@pytest.mark.parametrize("of_cases", [False, True])
def test_what_a_grader_imports_in_its_body_is_in_the_ruler(project, statement, of_cases):
    def helpers(method="lower", unused=1):
        project.write("helpers.py", f"from text.forms import fold\nOTHER = {unused}")
        project.write("text/__init__.py", "")
        project.write("text/forms.py", "from .case import change\ndef fold(t): return change(t)")
        project.write("text/case.py", f"\ufeffdef change(t): return t.{method}()\r\nX = {unused}")

    grader = {"correct": {"type": "python", "value": "checks:ok"}}
    check = f"{LATE_IMPORTS[statement]}(output) == 'yes'"
    project.write("checks.py", f"def ok(output):\n    {statement}\n    return {check}")
    project.cases(40, **({"graders": grader} if of_cases else {}))
    project.passing("True")
    project.configure(graders={} if of_cases else grader)
    helpers()
    project.baseline()
    helpers(unused=2)
    assert verdict(project).verdict == "pass"
    helpers("upper")
    assert outcome(verdict(project)) == RULER_CHANGED
    assert project.cli("rebaseline").code == 0
    assert verdict(project).exit_code == 0


def test_the_tracked_data_that_a_grader_names_is_in_the_ruler(project):
    source = """
        from pathlib import Path
        HERE = Path(__file__).parent
        LOG = HERE / "grades.csv"
        def ok(output):
            with open(LOG, "a") as log:
                log.write(output)
            right = (HERE / "data" / "gold" / "right.txt").read_text().split()
            return output in right and "notes.txt" not in output
        """
    project.write("checks.py", source)
    project.write("data/gold/right.txt", "yes")
    project.write("notes.txt", "")
    project.cases(40)
    project.passing("True")
    grader = {"type": "python", "value": "checks:ok"}
    project.configure(graders={"correct": grader})
    project.baseline()  # with no repository, like a baseline that knows nothing of the file
    project.commit()
    assert verdict(project).verdict == "pass"
    project.baseline()
    project.write("notes.txt", "edited")
    assert verdict(project).verdict == "pass"
    (project.root / ".git").rename(project.root / ".away")
    project.baseline()
    (project.root / ".away").rename(project.root / ".git")
    project.write("data/gold/right.txt", "no")
    result = verdict(project)
    assert outcome(result) == RULER_CHANGED and "right.txt" in result.reason
    project.configure(graders={"correct": grader | {"files": []}})
    assert verdict(project).verdict == "fail"


SHAPES = {
    "lambda": "other, ok = lambda o: {other}, lambda o: len(o) < {limit}",
    "factory": """
def agent(text): return {other}
def under(limit):
    def check(output): assert len(output) < limit
    return check
ok = under({limit})
""",
    "decorated": """
def logged(function):
    def wrapper(output): return function(output)
    return wrapper
def agent(text): return {other}
@logged
def ok(output): return len(output) < {limit}
""",
    "object": """
class Under:
    def __init__(self, limit): self.limit = limit
    def __call__(self, output): assert len(output) < self.limit
other = {other}
ok = Under({limit})
""",
    "constant": """
import settings
from settings import BASE as START
def ok(output): return len(output) < START + settings.MORE
""",
}


@pytest.mark.parametrize("shape", SHAPES)
def test_a_grader_of_any_shape_is_read_for_itself(grade, project, shape):
    options = {"type": "python", "value": "checks:ok"}

    def ruler(limit=3, more=0, other=1):
        project.write("settings.py", f"BASE = {limit}\nMORE = {more}\nOTHER = {other}\n")
        project.write("library.py", SHAPES[shape].format(limit=limit, other=other))
        project.write("checks.py", "from library import ok\n")
        return grade.ruler(options)

    first = ruler()
    assert [grade(options, text).value for text in ("a", "abcd")] == [1, 0]
    assert ruler(limit=44) != first
    assert (ruler(more=11) != first) == (shape == "constant")
    assert ruler(other=22) == first or shape == "lambda"  # there, one statement holds both


def test_a_grader_inside_a_function_is_ruled_by_what_it_uses_of_it(tmp_path):
    def suite(limit, answer):
        def short(output):
            assert len(output) < limit

        cases, graders = [{"input": 1}], {"ok": short}
        return noslip.Suite(
            "s", dataset=cases, agent=lambda _: answer, graders=graders, root=tmp_path
        )

    assert suite(3, "a").run().suites[0].metrics["ok"].mean == 1
    suite(3, "a").promote()
    assert suite(3, "b").run().exit_code == 0
    assert "ruler changed" in suite(4, "a").run().reason
