"""A user's function. It asks for what it needs by the names of its parameters."""

import ast
import asyncio
import inspect
from collections.abc import Callable
from numbers import Real
from typing import Annotated, Any

from msgspec import Meta

from noslip.errors import NoslipError, suggest
from noslip.graders.base import Check, GraderContext, GraderOptions, unmeasured
from noslip.records import NOT_APPLICABLE, Case, Output, Score, plain
from noslip.usercode.calling import Caller
from noslip.usercode.loading import load_callable, project_files

_ARGUMENTS: dict[str, Callable[[Case, Output], Any]] = {
    "output": lambda case, output: plain(output.value),
    "expected": lambda case, output: plain(case.expected),
    "input": lambda case, output: plain(case.input),
    "case": lambda case, output: case,
    "trace": lambda case, output: output.trace,
    "metadata": lambda case, output: output.metadata,
}


class PythonOptions(GraderOptions, frozen=True, kw_only=True):
    value: str  # module:function
    range: tuple[float, float] = (0.0, 1.0)
    timeout: Annotated[float, Meta(gt=0)] = 60

    def __post_init__(self) -> None:
        if self.range[0] >= self.range[1]:
            raise ValueError("range must be [lowest, highest].")


def python_grader(options: PythonOptions, context: GraderContext) -> Check:
    function = load_callable(options.value, context.root)
    positional, named = _wanted(function, options.value)
    call = Caller(function)

    async def score(case: Case, output: Output) -> Score:
        args = [_ARGUMENTS[name](case, output) for name in positional]
        kwargs = {name: _ARGUMENTS[name](case, output) for name in named}
        try:
            async with asyncio.timeout(options.timeout) as limit:
                return _as_score(await call(*args, **kwargs), options.range)
        except AssertionError as error:
            return Score(options.range[0], str(error) or "an assertion failed")
        except TimeoutError:
            if limit.expired():
                return unmeasured(f"{options.value} ran past its limit of {options.timeout:g} s")
            raise

    return Check(
        score,
        needs_expected="expected" in positional + named,
        bounds=options.range,
        content=_logic(function),
        files=project_files(context.root),
    )


def _wanted(function: Callable[..., Any], reference: str) -> tuple[list[str], list[str]]:
    """What to pass by position and by name. A first parameter of any other name is the output."""
    positional: list[str] = []
    named: list[str] = []
    for index, parameter in enumerate(inspect.signature(function).parameters.values()):
        if index == 0 and parameter.kind is not parameter.KEYWORD_ONLY:
            positional.append(parameter.name if parameter.name in _ARGUMENTS else "output")
        elif parameter.name in _ARGUMENTS:
            (positional if parameter.kind is parameter.POSITIONAL_ONLY else named).append(
                parameter.name
            )
        elif parameter.default is parameter.empty and not parameter.kind.name.startswith("VAR"):
            raise NoslipError(
                f'{reference} asks for "{parameter.name}", which noslip cannot give. '
                + suggest(parameter.name, _ARGUMENTS)
            )
    return positional, named


def _as_score(returned: Any, bounds: tuple[float, float]) -> Score:
    if returned is None:
        return NOT_APPLICABLE
    value: Any
    if isinstance(returned, Score):
        if returned.status != "scored":
            return returned
        value, reason = returned.value, returned.reason
    elif isinstance(returned, dict):
        value, reason = returned.get("score", returned.get("pass")), returned.get("reason", "")
    else:
        value, reason = returned if isinstance(returned, tuple) else (returned, "")
    value = plain(value)
    if not isinstance(value, Real):
        return unmeasured(f"the grader returned a {type(value).__name__}, not a bool or a number")
    number = bounds[value] if isinstance(value, bool) else float(value)
    sensitive = returned.sensitive if isinstance(returned, Score) else ()
    return Score(number, str(reason) or f"the grader returned {value}", sensitive=tuple(sensitive))


def _logic(function: Callable[..., Any]) -> list[str] | None:
    """The function's code and what it uses from its module, without comments or layout.

    The whole file would not do: an agent may live in it too.
    """
    module = inspect.getmodule(function)
    try:
        tree = ast.parse(inspect.getsource(module)) if module else None
    except (OSError, TypeError):
        tree = None
    if tree is None:
        return None
    definitions: dict[str, list[ast.stmt]] = {}
    for statement in tree.body:
        if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            if ast.get_docstring(statement) is not None:
                del statement.body[0]
            definitions.setdefault(statement.name, []).append(statement)
        elif isinstance(statement, ast.Assign | ast.AnnAssign):
            for node in ast.walk(statement):
                if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                    definitions.setdefault(node.id, []).append(statement)
    pending = [name for name, value in vars(module).items() if value is function]
    pending.append(getattr(function, "__qualname__", type(function).__name__).split(".")[0])
    code: list[str] = []
    while pending:
        for statement in definitions.pop(pending.pop(), ()):
            code.append(ast.unparse(statement))
            pending.extend(n.id for n in ast.walk(statement) if isinstance(n, ast.Name))
    # Python versions differ in the quotes that they write inside f-strings.
    return sorted(text.replace('"', "'") for text in code)
