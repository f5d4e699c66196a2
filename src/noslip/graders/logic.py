"""What a Python grader's code says, for the ruler: without comments, layout or its neighbours."""

import ast
import inspect
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from noslip.usercode.loading import is_project_file

Definitions = dict[str, list[ast.stmt]]


def logic_of(function: Callable[..., Any], home: ModuleType | None, root: Path) -> list[str]:
    """The function's code, what it uses from its module, and the project's functions that it calls.

    Whole files would not do: an agent may live in them too.
    """
    inner = function.func if isinstance(function, partial) else function
    pending = [_origin(inner)]
    pending += [(home, k) for k, v in vars(home).items() if v is function] if home else []
    modules: dict[ModuleType, Definitions] = {}
    code: list[str] = []
    while pending:
        module, name = pending.pop()
        if module is None:
            continue
        if module not in modules:
            modules[module] = _definitions(module)
        for statement in modules[module].pop(name, ()):
            code.append(ast.unparse(statement))
            pending.extend(_used(statement, module, root))
    # Python versions differ in the quotes that they write inside f-strings.
    return sorted(text.replace('"', "'") for text in code)


def only_asserts(function: Callable[..., Any]) -> bool:
    """Whether it is written like a test, so that getting to its end is a pass."""
    module, name = _origin(function)
    statements = (
        _definitions(module).get(name, []) if module and inspect.isfunction(function) else []
    )
    kinds = {type(node) for statement in statements for node in ast.walk(statement)}
    return ast.Assert in kinds and ast.Return not in kinds


def _origin(value: Any) -> tuple[ModuleType | None, str]:
    name = getattr(value, "__qualname__", type(value).__name__)
    return inspect.getmodule(value), name.split(".")[0]


def _used(
    statement: ast.stmt, module: ModuleType, root: Path
) -> Iterator[tuple[ModuleType | None, str]]:
    for node in ast.walk(statement):
        value = None
        if isinstance(node, ast.Name):
            yield module, node.id
            value = vars(module).get(node.id)
        elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
            owner = vars(module).get(node.value.id)
            value = vars(owner).get(node.attr) if inspect.ismodule(owner) else None
        if callable(value):
            home, name = _origin(value)
            file = getattr(home, "__file__", None)
            if file and is_project_file(Path(file), root):
                yield home, name


def _definitions(module: ModuleType) -> Definitions:
    try:
        tree = ast.parse(inspect.getsource(module))
    except (OSError, TypeError):
        return {}
    documented = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
    for node in ast.walk(tree):
        if isinstance(node, documented) and ast.get_docstring(node) is not None:
            del node.body[0]
    definitions: Definitions = {}
    for statement in tree.body:
        for name in _defined(statement):
            definitions.setdefault(name, []).append(statement)
    return definitions


def _defined(statement: ast.AST) -> set[str]:
    """The names that a statement binds, also under `if`, `try` or `with`."""
    if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return {statement.name}
    if isinstance(statement, ast.Name):
        return {statement.id} if isinstance(statement.ctx, ast.Store) else set()
    if isinstance(statement, ast.comprehension):
        return set()
    if isinstance(statement, ast.If) and "__name__" in ast.unparse(statement.test):
        return set()
    return {name for child in ast.iter_child_nodes(statement) for name in _defined(child)}
