"""A user's function as a grader."""

import asyncio

import pytest

import noslip
from noslip import Case, NoslipError, Output
from support.graded import grade_fixture  # noqa: F401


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
