"""One grader on one answer, built from its options as a config gives them."""

import asyncio

import pytest

from noslip.config.project import load_project
from noslip.config.section import Section
from noslip.core.records import Case, Output, ToolCall, Trace
from noslip.graders import build_grader
from noslip.graders.base import GraderContext
from noslip.run_scope import RunScope


class Bench:
    def __init__(self, project):
        project.configure()
        self.scope = RunScope(load_project(project.config))

    def build(self, options, guards=False):
        options = {"type": options} if isinstance(options, str) else options
        context = GraderContext(self.scope, "main", "metric", guards)
        return build_grader(Section(options, "noslip.yaml"), context)

    def __call__(self, options, answer, expected=None, *, guards=False, input="", **fields):
        output = answer if isinstance(answer, Output) else Output(answer)
        case = Case("case", input, expected, fields=fields)
        return asyncio.run(self.build(options, guards).grade(case, output))

    def ruler(self, options):
        return asyncio.run(self.build(options).fingerprint())


@pytest.fixture(name="grade")
def grade_fixture(project):
    bench = Bench(project)
    yield bench
    asyncio.run(bench.scope.aclose())


def calls(*made, **trace):
    """An output whose trace has these calls: each a name, or a tuple of a ToolCall's fields."""
    tool_calls = (ToolCall(c, {}) if isinstance(c, str) else ToolCall(*c) for c in made)
    return Output("done", Trace(tuple(tool_calls), **trace))
