"""The project's modules that the calling program imported before noslip ran.

They are used as they are, with the caller's patches, unless they are not what is on disk.
"""

import ast
import os
import struct
import sys
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from weakref import WeakKeyDictionary

from noslip.usercode.dependencies import ABSENT, fingerprint, source_of
from noslip.usercode.namespaces import Namespace, top_modules

# A reload gives a module a new spec. With it, the fingerprints of its files at the first sight.
_seen: WeakKeyDictionary[ModuleType, tuple[object, dict[str, str]]] = WeakKeyDictionary()
_written: set[str] = set()


def hide_unfit(namespace: Namespace, entries: list[str]) -> None:
    """Hides those that were edited, or that stand in the way of the folders' own of that name."""
    if not (foreign := namespace.foreign_modules()):
        return
    places = top_modules(namespace.folders)
    namespace.hide(
        name
        for name, file in foreign.items()
        if (place := places.get(name.partition(".")[0])) and _shadows(name, file, place)
    )
    imported_by = namespace.observations.imported_by
    needed = set().union(*map(imported_by, entries))
    used = {name: file for name, file in foreign.items() if file in needed and name in sys.modules}
    if edited := {
        f for name, f in used.items() if _is_edited(sys.modules[name], f, namespace.root)
    }:
        namespace.hide(name for name, file in used.items() if edited & imported_by(file))


def note_written(namespace: Namespace) -> None:
    _written.update(namespace.observations.log.written)


def _shadows(name: str, file: str, place: Path) -> bool:
    own = place.parent.joinpath(*name.split("."))
    forms = [form for form in (own / "__init__.py", own.with_suffix(".py")) if form.is_file()]
    return bool(forms) and not Path(file).resolve().is_relative_to(place.resolve())


def _is_edited(module: ModuleType, file: str, root: Path) -> bool:
    spec = getattr(module, "__spec__", None)
    if module not in _seen or _seen[module][0] is not spec:
        prints = {path: fingerprint(path) for path in (file, *_named_files(file, root))}
        _seen[module] = spec, prints | ({file: ABSENT} if _is_behind(spec, file) else {})
    prints = _seen[module][1]
    return any(fingerprint(path) != prints[path] for path in prints.keys() - _written)


def _is_behind(spec: object, file: str) -> bool:
    """The bytecode that its import left behind holds the time and size of the source back then."""
    with suppress(OSError, TypeError, struct.error):
        header, now = Path(getattr(spec, "cached", None)).read_bytes()[4:16], Path(file).stat()  # type: ignore[arg-type]
        by_hash, *then = struct.unpack("<III", header)
        rewritten = "pytest" in type(getattr(spec, "loader", None)).__module__
        trusted = not (by_hash or rewritten or sys.dont_write_bytecode)
        return trusted and then != [int(now.st_mtime), now.st_size]
    return False


def _named_files(file: str, root: Path) -> set[str]:
    """What it read at its import went unseen, so: the files that it names outside its functions."""
    words = {""}
    with suppress(SyntaxError, ValueError):
        nodes: list[ast.AST] = [ast.parse(source_of(file))]
        for node in nodes:
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                words.add(node.value)
            elif not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                nodes.extend(ast.iter_child_nodes(node))
    homes = {str(home) for home in (*Path(file).parents[:2], root, Path.cwd())}
    paths = {os.path.join(home, word) for home in homes for word in words}  # noqa: PTH118
    folders = filter(os.path.isdir, paths)
    paths = {os.path.join(folder, word) for folder in folders for word in words}  # noqa: PTH118
    return {os.path.normpath(path) for path in paths if os.path.isfile(path)}  # noqa: PTH113
