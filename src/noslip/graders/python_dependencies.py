"""What a Python grader depends on beyond its logic: further imports, and the data that it names.

Both are found in the source, since running a lazy import early could have side effects.
"""

import ast
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from noslip.core.git import tracked_paths
from noslip.graders.python_source import Definition, Fragment, globals_of, parsed
from noslip.usercode.dependencies import is_code, joined_paths, module_files, source_of

_READING = re.compile(r"\b(?:open|read_\w+|load\w*|connect)\(")
_WRITING = re.compile(r"\bopen\(.*'[wax]\+?[bt]?'|\b(?:write_\w+|to_csv|to_json|FileHandler)\(")
_LONGEST_PATH, _MOST_PARTS = 200, 6


def further_imports(
    fragments: Sequence[Fragment], folders: Sequence[str], root: Path
) -> list[Fragment]:
    """The user's definitions that these import in their bodies, or from outside `root`."""
    found: dict[ast.AST, str] = {}
    waiting: list[tuple[str, str]] = []
    for code, file in fragments:
        waiting += _imported(code, code, file, folders)
        with suppress(SyntaxError):
            early = _imported(_imports_of(parsed(source_of(file))), code, file, folders)
            waiting += [wanted for wanted in early if not Path(wanted[0]).is_relative_to(root)]
    seen: set[tuple[str, str]] = set()
    while waiting:
        file, name = wanted = waiting.pop()
        if wanted in seen:
            continue
        seen.add(wanted)
        with suppress(SyntaxError):  # the grader will say so
            imports = _imports_of(tree := parsed(source_of(file)))
            waiting += _imported(imports, ast.Name(name), file, folders)
            for statement in globals_of(tree).get(name, ()):
                found[statement] = file
                waiting += [(file, chain[0]) for chain in _chains(statement)]
                for place in (imports, statement):
                    waiting += _imported(place, statement, file, folders)
    return list(found.items())


def _imports_of(tree: ast.Module) -> ast.Module:
    return ast.Module([node for node in tree.body if not isinstance(node, Definition)], [])


def _chains(code: ast.AST) -> Iterator[list[str]]:
    """Each `a`, `a.b` and `a.b.c` in the code."""
    for node in ast.walk(code):
        parts: list[str] = []
        while isinstance(node, ast.Attribute):
            parts, node = [node.attr, *parts], node.value
        if isinstance(node, ast.Name):
            yield [node.id, *parts]


def _imported(
    imports: ast.AST, user: ast.AST, file: str, folders: Sequence[str]
) -> Iterator[tuple[str, str]]:
    """The file and the name of each thing that `user` may take from these imports."""
    chains = list(_chains(user))
    for level, *module, name in _dotted_names(imports, chains):
        places = [str(p) for p in Path(file).parents[len(level) - 1 :][:1]] if level else folders
        for source in list(module_files(".".join(module), places))[-1:]:
            yield source, name


def _dotted_names(imports: ast.AST, chains: list[list[str]]) -> Iterator[list[str]]:
    """Each chain's full dotted name. Its first item is a relative import's dots, or empty."""
    for node in ast.walk(imports):
        if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("import_module"):
            used = {each.attr for each in ast.walk(imports) if isinstance(each, ast.Attribute)}
            yield from (["", *text.split("."), name] for text in _literals(node) for name in used)
        for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
            if isinstance(node, ast.ImportFrom):
                start = ["." * node.level, *filter(None, (node.module or "").split("."))]
            else:
                start = [""]
            parts = alias.name.split(".")
            bound, stands_for = (alias.asname, parts) if alias.asname else (parts[0], parts[:1])
            for chain in chains:
                if alias.name == "*":
                    yield [*start, *chain]
                elif chain[0] == bound:
                    yield [*start, *stands_for, *chain[1:]]


def _literals(code: ast.AST) -> set[str]:
    """The string literals that could be paths. Operands of comparisons are left out."""
    compared = (node for node in ast.walk(code) if isinstance(node, ast.Compare))
    operands = {part for node in compared for part in (node.left, *node.comparators)}
    values = (n.value for n in ast.walk(code) if isinstance(n, ast.Constant) and n not in operands)
    return {text for text in values if isinstance(text, str) and 0 < len(text) < _LONGEST_PATH}


def named_data(fragments: Sequence[Fragment], root: Path) -> set[Path]:
    """Only what git tracks and the code does not write: anything else may change with each run."""
    if not any(_READING.search(ast.unparse(code)) for code, _ in fragments):
        return set()
    nodes = [node for code, _ in fragments for node in ast.walk(code)]
    writes = [n for n in nodes if isinstance(n, ast.Call) and _WRITING.search(ast.unparse(n))]
    used = {chain[0] for call in writes for chain in _chains(call)}
    sources = [n for n in nodes if isinstance(n, ast.Assign) and ast.unparse(n.targets[0]) in used]
    written = {Path(text).name for node in (*writes, *sources) for text in _literals(node)}
    files = {file for _, file in fragments}
    named = {path for file in files for path in _paths(fragments, file, root)}
    data = {p for p in named if p.name not in written and p.is_file() and not is_code(p.name)}
    return data & tracked_paths(root) if data else set()


def _paths(fragments: Sequence[Fragment], file: str, root: Path) -> set[Path]:
    """The paths that the file's literals make, alone or joined. `folder/` means all its files."""
    words = {word for code, home in fragments if home == file for word in _literals(code)}
    words -= {word for word in words if not word.strip("./") or word.startswith("/")}
    homes = {root, *Path(file).parents[:2]}
    return set(map(Path, joined_paths(words, homes, _MOST_PARTS, list_folders=True)))
