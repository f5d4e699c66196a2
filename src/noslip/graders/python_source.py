"""A Python grader's code, for its hash: without comments, layout or what it does not use."""

import ast
import inspect
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from importlib.util import resolve_name
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from noslip.core.files import digest
from noslip.runtime.functions import real_function
from noslip.usercode.loading import is_project_file

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
Fragment = tuple[ast.AST, str]  # code, and the file that holds it
Logic = tuple[list[str], list[Fragment]]  # the texts to hash, and the code among them


def logic_of(function: Callable[..., Any], home: ModuleType | None, root: Path) -> Logic:
    """The function's code, and whatever it uses of its module and of the project.

    Not whole files, which may hold an agent too. `home` is the module that the config names.
    """
    reader = _LogicReader(root)
    reader.read_callable(function)
    if home:
        for name in [name for name, value in vars(home).items() if value is function]:
            reader.read_name(home, name)
    return normalised(reader.texts), reader.fragments


def normalised(texts: Iterable[str]) -> list[str]:
    """Sorted, with one kind of quote: Python versions differ in those inside f-strings."""
    return sorted(text.replace('"', "'") for text in texts)


def own_nodes(function: Callable[..., Any]) -> list[ast.AST] | None:
    """The body of a `def`, without the functions inside it. None where there is none to read."""
    function = _innermost(function)
    code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
    nesting = _nesting(code) if code else []
    if not nesting or isinstance(nesting[-1], ast.Lambda):
        return None
    nodes: list[ast.AST] = list(nesting[-1].body)
    for node in nodes:
        nodes.extend(() if isinstance(node, Function) else ast.iter_child_nodes(node))
    return nodes


class _LogicReader:
    def __init__(self, root: Path) -> None:
        self.texts: set[str] = set()
        self.fragments: list[Fragment] = []
        self._root = root
        self._seen: set[object] = set()

    def _is_new(self, thing: object) -> bool:
        known = thing in self._seen
        self._seen.add(thing)
        return not known

    def _is_ours(self, module: object) -> bool:
        file = getattr(module, "__file__", None)
        return isinstance(file, str) and is_project_file(Path(file), self._root)

    def read_callable(self, value: Any) -> None:
        if isinstance(value, partial):
            by_place = {str(place): argument for place, argument in enumerate(value.args)}
            for name, argument in (by_place | value.keywords).items():
                self._read_value(name, argument)
        value = _innermost(value)
        if not (module := inspect.getmodule(value)):
            return
        if inspect.isfunction(value):
            if self._is_new(value) and (nesting := _nesting(value.__code__)):
                self._read(nesting[-1], module)
                self._read_closure(value, nesting[:-1], module)
        else:  # a class, its instance or its method
            name = getattr(value, "__qualname__", type(value).__name__)
            self.read_name(module, name.partition(".")[0])

    def read_name(self, module: ModuleType, name: str) -> None:
        if name not in vars(module) or not self._is_new((module, name)):
            return
        tree = _tree(module)
        for statement in globals_of(tree).get(name, ()):
            self._read(statement, module)
        for origin, original in _imports(tree, module.__package__, name):
            if self._is_ours(origin):
                self.read_name(origin, original)
        if callable(value := vars(module).get(name)):
            self._read_value(name, value)

    def _read(self, code: ast.AST, module: ModuleType) -> None:
        self.texts.add(ast.unparse(code))
        self.fragments.append((code, getattr(module, "__file__", None) or str(self._root / "_")))
        for node in ast.walk(code):
            if isinstance(node, ast.Name):
                self.read_name(module, node.id)
            elif isinstance(node, ast.Attribute):
                owner = _module_at(node.value, module)
                if owner and self._is_ours(owner):
                    self.read_name(owner, node.attr)

    def _read_closure(self, function: Any, around: list[Function], module: ModuleType) -> None:
        """The enclosing functions' arguments and statements that define its free variables."""
        names = list(function.__code__.co_freevars)
        bound = _definitions([s for f in around if not isinstance(f, ast.Lambda) for s in f.body])
        for name, cell in zip(names, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # a cell that has yet to be filled
                if name not in bound or callable(cell.cell_contents):
                    self._read_value(name, cell.cell_contents)
        for name in names:
            for statement in bound.pop(name, ()):
                self._read(statement, module)
                names.extend(node.id for node in ast.walk(statement) if isinstance(node, ast.Name))

    def _read_value(self, name: str, value: Any) -> None:
        """The project's functions and plain data. Other objects have no stable hash."""
        if not callable(value):
            with suppress(TypeError, ValueError, RecursionError):
                self.texts.add(f"{name} = {digest(value)}")
        elif self._is_ours(inspect.getmodule(_innermost(value))):
            self.read_callable(value)


def _innermost(function: Any) -> Any:
    function = inspect.unwrap(function) if inspect.isroutine(function) else function
    return _innermost(function.func) if isinstance(function, partial) else real_function(function)


def _module_at(node: ast.expr, module: ModuleType) -> ModuleType | None:
    """The module that `a` or `a.b` stands for."""
    value = None
    if isinstance(node, ast.Name):
        value = vars(module).get(node.id)
    elif isinstance(node, ast.Attribute) and (owner := _module_at(node.value, module)):
        value = vars(owner).get(node.attr)
    return value if inspect.ismodule(value) else None


def _nesting(code: CodeType) -> list[Function]:
    """The functions around this code, the outermost first, and then its own."""
    return _nesting_in(_tree(code), code)


@lru_cache(256)  # thousands of cases may each bring the same function
def _nesting_in(tree: ast.Module, code: CodeType) -> list[Function]:
    spans, line = set(code.co_positions()), code.co_firstlineno

    def is_it(node: ast.AST) -> bool:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            first = min(part.lineno for part in (node, *node.decorator_list))
            return (first, node.name) == (line, code.co_name)
        return (  # several lambdas can share a line
            isinstance(node, ast.Lambda)
            and (node.lineno, "<lambda>") == (line, code.co_name)
            and any(
                (part.lineno, part.end_lineno, part.col_offset, part.end_col_offset) in spans
                for part in ast.walk(node.body)
                if isinstance(part, ast.expr)
            )
        )

    paths: list[tuple[ast.AST, list[Function]]] = [(tree, [])]
    for node, around in paths:
        nesting = [*around, node] if isinstance(node, Function) else around
        if is_it(node):
            return nesting
        if line <= getattr(node, "end_lineno", line):
            paths.extend((child, nesting) for child in ast.iter_child_nodes(node))
    return []


def _tree(source: CodeType | ModuleType) -> ast.Module:
    """The file, or the notebook's cell, that it was written in."""
    try:
        return parsed("".join(inspect.findsource(source)[0]))
    except (OSError, TypeError, SyntaxError):
        return parsed("")


@lru_cache(64)
def parsed(text: str) -> ast.Module:
    tree = ast.parse(text)
    for node in ast.walk(tree):
        if isinstance(node, Definition) and ast.get_docstring(node) is not None:
            del node.body[0]
    return tree


@lru_cache(64)
def globals_of(tree: ast.Module) -> dict[str, list[ast.stmt]]:
    return _definitions(tree.body)


def _imports(tree: ast.Module, package: str | None, name: str) -> Iterator[tuple[ModuleType, str]]:
    """Where `from ... import` got the name, and what it is called there."""
    for node in tree.body:
        if isinstance(node, ast.ImportFrom):
            origin = resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names if origin in sys.modules else ():
                if (alias.asname or alias.name) in (name, "*"):
                    yield sys.modules[origin], name if alias.name == "*" else alias.name


def _definitions(statements: list[ast.stmt]) -> dict[str, list[ast.stmt]]:
    definitions: dict[str, list[ast.stmt]] = {}
    for statement in statements:
        for name in _defined(statement):
            definitions.setdefault(name, []).append(statement)
    return definitions


def _defined(statement: ast.AST) -> set[str]:
    """The names that a statement binds, also under `if`, `try` or `with`."""
    if isinstance(statement, Definition):
        return {statement.name}
    if isinstance(statement, ast.Name):
        return {statement.id} if isinstance(statement.ctx, ast.Store) else set()
    if isinstance(statement, ast.comprehension):
        return set()
    if isinstance(statement, ast.If) and "__name__" in ast.unparse(statement.test):
        return set()
    return {name for child in ast.iter_child_nodes(statement) for name in _defined(child)}
