"""A user's function. It asks for what it needs by the names of its parameters."""

import ast
import asyncio
import inspect
import sys
from collections.abc import Callable
from numbers import Real
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta
from msgspec.structs import replace

from noslip.core.errors import NoslipError, suggest
from noslip.core.files import digest, digest_files, matching
from noslip.core.records import NOT_APPLICABLE, Case, Output, Score, plain
from noslip.datasets.dataset import dataset_files
from noslip.graders.base import Check, GraderContext, GraderOptions, unmeasured
from noslip.graders.python_dependencies import further_imports, named_data
from noslip.graders.python_source import Fragment, logic_of, normalised, own_nodes
from noslip.usercode.calling import Caller
from noslip.usercode.loading import Code, load_code
from noslip.usercode.watchdog import WatchdogLimit

_ARGUMENTS: dict[str, Callable[[Case, Output], Any]] = {
    "output": lambda case, output: plain(output.value),
    "expected": lambda case, output: plain(case.expected),
    "input": lambda case, output: plain(case.input),
    "case": lambda case, output: case,
    "trace": lambda case, output: output.trace,
    "metadata": lambda case, output: plain(output.metadata),
}


class PythonGraderOptions(GraderOptions, frozen=True, kw_only=True):
    value: str  # module:function
    range: tuple[float, float] = (0.0, 1.0)
    timeout: Annotated[float, Meta(gt=0)] = 60
    files: list[str] | None = None  # globs of the data that it reads; by default, what it names

    def __post_init__(self) -> None:
        if self.range[0] >= self.range[1]:
            raise ValueError("range must be [lowest, highest].")


def python_grader(options: PythonGraderOptions, context: GraderContext) -> Check:
    code = load_code(options.value, context.root, context.scope)
    function = code.function
    context.observers.append(code)
    positional, named = _parameters(function, options.value)
    call, for_none = Caller(function, code), _meaning_of_none(function, options)
    data = [file for glob in options.files or () for file in _files(glob, context)]
    hashes = digest_files(context.root, data).items()
    with code.namespace.importing():  # both look in sys.modules and sys.path, which runs share
        texts, fragments = logic_of(function, code.module, context.root)
        indirect = _indirect(fragments, code, options, context)
    watchdog = WatchdogLimit(
        options.timeout,
        f"The grader {options.value}",
        "Bound its work: `isolation: process` is for agents only. What was measured is stored.",
    )

    async def score(case: Case, output: Output) -> Score:
        args = [_ARGUMENTS[name](case, output) for name in positional]
        kwargs = {name: _ARGUMENTS[name](case, output) for name in named}
        try:
            async with asyncio.timeout(options.timeout) as limit:
                with watchdog.prepare():
                    returned = await call(*args, **kwargs)
        except AssertionError as error:
            return Score(options.range[0], str(error) or "an assertion failed")
        except TimeoutError:
            if limit.expired():
                return unmeasured(f"{options.value} ran past its limit of {options.timeout:g} s")
            raise
        return for_none if returned is None else _as_score(returned, options.range)

    return Check(
        score,
        needs_expected="expected" in positional + named,
        bounds=options.range,
        content=[texts, *hashes],
        indirect=indirect,
        files=[*code.files, *data],
        covers=["files"],
        reads=_trace_parts(function, context) if "trace" in positional + named else (),
    )


def _indirect(
    fragments: list[Fragment], code: Code, options: PythonGraderOptions, context: GraderContext
) -> dict[str, str]:
    root, found = context.root, {}
    if late := further_imports(fragments, [*code.folders, *sys.path], root):
        found[options.value] = digest(normalised(ast.unparse(node) for node, _ in late))
    if options.files is None and (data := named_data([*fragments, *late], root)):
        found |= digest_files(root, data - {context.project.path, *dataset_files(context.project)})
    return found


def _trace_parts(function: Callable[..., Any], context: GraderContext) -> tuple[str, ...]:
    if "tool_calls" in getattr(getattr(inspect.unwrap(function), "__code__", None), "co_names", ()):
        return ("tool_calls",)
    return ("trace",) if context.guards else ()


def _files(glob: str, context: GraderContext) -> list[Path]:
    if Path(glob).is_absolute() or not glob or not (found := matching(context.root, [glob])):
        raise NoslipError(f'no file matches "{glob}" from the config\'s folder.')
    return found


def _parameters(function: Callable[..., Any], reference: str) -> tuple[list[str], list[str]]:
    """What to pass by position and by name. A first parameter of any other name is the output."""
    positional: list[str] = []
    named: list[str] = []
    for index, parameter in enumerate(inspect.signature(function).parameters.values()):
        if index == 0 and parameter.kind is not parameter.KEYWORD_ONLY:
            positional.append(parameter.name if parameter.name in _ARGUMENTS else "output")
        elif parameter.name in _ARGUMENTS:
            by_position = parameter.kind is parameter.POSITIONAL_ONLY
            (positional if by_position else named).append(parameter.name)
        elif parameter.default is parameter.empty and not parameter.kind.name.startswith("VAR"):
            raise NoslipError(
                f'{reference} asks for "{parameter.name}", which noslip cannot give. '
                + suggest(parameter.name, _ARGUMENTS)
            )
    return positional, named


def _meaning_of_none(function: Callable[..., Any], options: PythonGraderOptions) -> Score:
    """None means "not applicable", except from a function that only asserts: that one passed."""
    if (nodes := own_nodes(function)) is None:
        return NOT_APPLICABLE
    returns = [node.value for node in nodes if isinstance(node, ast.Return)]
    called = (ast.unparse(node.func) for node in nodes if isinstance(node, ast.Call))
    asserts = any(isinstance(node, ast.Assert) for node in nodes) or any(
        name.rpartition(".")[2].startswith("assert") for name in called
    )
    if asserts and not returns:
        return Score(options.range[1], "every assertion held")
    gives_a_score = any(value and ast.unparse(value) != "None" for value in returns)
    if gives_a_score or (returns and not asserts):
        return NOT_APPLICABLE
    return unmeasured('the function gives no score. End it with one, such as "return True"')


def _as_score(returned: Any, bounds: tuple[float, float]) -> Score:
    if isinstance(returned, Score):
        if returned.status != "scored":
            return returned
        given, value = returned, plain(returned.value)
    elif isinstance(returned, dict):
        value = plain(returned.get("pass") if returned.get("score") is None else returned["score"])
        given = Score(reason=returned.get("reason") or "", sensitive=returned.get("sensitive", ()))
    elif isinstance(returned, tuple) and len(returned) == 2:
        given, value = Score(reason=returned[1] or ""), plain(returned[0])
    else:
        given, value = Score(), plain(returned)
    if not isinstance(value, Real):
        reason = f"the grader returned a {type(value).__name__}, not a bool or a number"
        return replace(given, value=None, reason=reason, status="unmeasured")
    number = bounds[value] if isinstance(value, bool) else float(value)
    return replace(given, value=number, reason=str(given.reason) or f"the grader returned {value}")
