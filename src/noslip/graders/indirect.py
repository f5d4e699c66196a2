"""What a Python grader depends on beyond its logic: late imports, and the data that it names.

Both are found in the source, since importing a module early could do what the author put off.
"""

import ast
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from noslip.errors import NoslipError
from noslip.git import git
from noslip.graders.logic import globals_of, parsed
from noslip.usercode.dependencies import is_code, module_files, named_paths, source_of
from noslip.usercode.loading import is_project_file

Fragment = tuple[ast.AST, str]  # code, and the file that holds it

_LONGEST_PATH = 200


def late_imports(
    fragments: Sequence[Fragment], folders: Sequence[str], root: Path
) -> list[Fragment]:
    """The project's definitions that these reach through imports inside their bodies."""
    found: dict[ast.AST, str] = {}
    waiting = [
        wanted for code, file in fragments for wanted in _imported(code, code, file, folders)
    ]
    seen: set[tuple[str, str]] = set()
    while waiting:
        file, name = wanted = waiting.pop()
        if wanted in seen or not is_project_file(Path(file), root):
            continue
        seen.add(wanted)
        with suppress(SyntaxError):  # the grader will say so
            tree = parsed(source_of(file))
            waiting += _imported(_imports_of(tree), ast.Name(name), file, folders)
            for statement in globals_of(tree).get(name, ()):
                found[statement] = file
                waiting += [(file, used) for used in _names(statement)]
                for imports in (_imports_of(tree), statement):
                    waiting += _imported(imports, statement, file, folders)
    return list(found.items())


def _imports_of(tree: ast.Module) -> ast.Module:
    definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
    return ast.Module([node for node in tree.body if not isinstance(node, definition)], [])


def _names(code: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(code) if isinstance(node, ast.Name)}


def _imported(
    imports: ast.AST, user: ast.AST, file: str, folders: Sequence[str]
) -> Iterator[tuple[str, str]]:
    """The file and the name of each thing that `user` may take from these imports."""
    names = _names(user)
    attributes = {node.attr for node in ast.walk(user) if isinstance(node, ast.Attribute)}

    def members(module: str, level: int, wanted: Collection[str]) -> Iterator[tuple[str, str]]:
        places = [str(p) for p in Path(file).parents[level - 1 : level]] if level else folders
        for source in list(module_files(module, places))[-1:]:
            yield from ((source, name) for name in wanted)

    for node in ast.walk(imports):
        for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
            if alias.name != "*" and (alias.asname or alias.name.partition(".")[0]) not in names:
                continue
            if isinstance(node, ast.ImportFrom):  # of a definition, or of a module
                module, level = node.module or "", node.level
                yield from members(module, level, names if alias.name == "*" else [alias.name])
                yield from members(f"{module}.{alias.name}".lstrip("."), level, attributes)
            else:
                yield from members(alias.name, 0, attributes)


def named_data(fragments: Sequence[Fragment], root: Path) -> set[Path]:
    """Only what git tracks: a log, or a file that the agent leaves, changes with every run."""
    words: dict[str, set[str]] = {}
    for code, file in fragments:
        texts = (node.value for node in ast.walk(code) if isinstance(node, ast.Constant))
        short = {text for text in texts if isinstance(text, str) and len(text) < _LONGEST_PATH}
        words.setdefault(file, set()).update(short)
    paths = {Path(path) for file, its in words.items() for path in named_paths(its, file, root)}
    if data := {path for path in paths if path.is_file() and not is_code(str(path))}:
        with suppress(NoslipError):  # there is no repository
            return data & {root / name for name in git(root, "ls-files", "-z").split("\0")}
    return set()
