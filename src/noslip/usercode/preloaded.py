"""The project's modules that the calling program imported before noslip ran.

They are used as they are, with the caller's patches, unless they are not what is on disk. Their
import went unseen. So once a file has changed, another process imports them to see what they read.
"""

import ast
import json
import os
import re
import struct
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import ModuleType
from weakref import WeakKeyDictionary

from noslip.usercode.dependencies import (
    ABSENT,
    changed_at,
    changed_since,
    fingerprint,
    is_code,
    named_paths,
    source_of,
)
from noslip.usercode.namespaces import Namespace, top_modules

# A reload gives a module a new spec. With it, the fingerprints of its files at the first sight.
_seen: WeakKeyDictionary[ModuleType, tuple[object, dict[str, str]]] = WeakKeyDictionary()
_imported: WeakKeyDictionary[ModuleType, tuple[object, float]] = WeakKeyDictionary()
_written: set[str] = set()
_read: set[str] = set()  # in earlier runs' calls, which may have kept it

_IMPORT_SECONDS = 300
_IMPORT_SCRIPT = """
import contextlib, json, os, pathlib, sys
from noslip.usercode.loading import load_code
code = load_code(sys.argv[1], pathlib.Path(sys.argv[2]), contextlib.ExitStack())
pathlib.Path(sys.argv[3]).write_text(json.dumps(code.namespace.observations.by_module()))
for child in __import__("multiprocessing").active_children(): child.kill()
os._exit(0)
"""


def hide_outdated(namespace: Namespace, entries: list[str], reference: str) -> None:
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
    edited = {f for name, f in used.items() if _is_edited(sys.modules[name], f, namespace.root)}
    others = {f: sys.modules[n] for n, f in used.items() if edited.isdisjoint(imported_by(f))}
    if edited := edited | _outdated(others, reference, namespace.root):
        namespace.hide(name for name, file in used.items() if edited & imported_by(file))


def note_written(namespace: Namespace) -> None:
    log = namespace.observations.log
    _written.update(filter(log.is_output, [*log.written, *log.read]))
    _read.update(log.read)


def _outdated(modules: dict[str, ModuleType], reference: str, root: Path) -> set[str]:
    """The files of those that may hold an older content of a data file."""
    if not modules:
        return set()
    imported = {file: _imported_after(module) for file, module in modules.items()}
    changed = changed_since(min(imported.values()), root)
    changed = {p: at for p, at in changed.items() if p not in _written and not is_code(p)}
    reads = cache(lambda: _reads_at_import(reference, root))

    def is_outdated(file: str, moment: float) -> bool:
        if any(changed_at(p) >= moment for p in _named_files(file, root) - _written - {*imported}):
            return True
        if not (newer := [path for path, at in changed.items() if at >= moment]):
            return False
        # The caller may also have run a function that reads a file once.
        words = set(re.findall(r"""(?<=["'/])[\w-]+(?=["'./])""", source_of(file)))
        if any(p in _read or words & {Path(p).stem, Path(p).parent.name} for p in newer):
            return True
        used = set(reads().get(file, [""])) - _written  # "" where it is not known
        return "" in used or any(changed_at(p) >= moment for p in used if not is_code(p))

    return {file for file, moment in imported.items() if is_outdated(file, moment)}


def _reads_at_import(reference: str, root: Path) -> dict[str, list[str]]:
    """By module. It is another process, since not every module can be imported twice in one."""
    with tempfile.TemporaryDirectory() as folder, suppress(OSError, subprocess.TimeoutExpired):
        subprocess.run(
            [
                sys.executable,
                "-c",
                _IMPORT_SCRIPT,
                reference,
                root,
                answer := Path(folder, "reads"),
            ],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            timeout=_IMPORT_SECONDS,
        )
        return dict(json.loads(answer.read_bytes()))
    return {}


def _imported_after(module: ModuleType) -> float:
    """The earliest that it can have been imported. Its bytecode is written just before it runs."""
    spec = getattr(module, "__spec__", None)
    if module not in _imported or _imported[module][0] is not spec:
        cached = 0 if sys.dont_write_bytecode else changed_at(getattr(spec, "cached", None) or "")
        _imported[module] = spec, max(_process_start(), cached)
    return _imported[module][1]


@cache
def _process_start() -> float:
    """Or 0, so that any file may have changed since."""
    with suppress(OSError, AttributeError):
        ticks = int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[19]) + 1
        boot = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
        return boot + ticks / os.sysconf("SC_CLK_TCK")
    with suppress(OSError, ValueError):
        words, plain = ["ps", "-olstart=", str(os.getpid())], os.environ | {"LC_ALL": "C"}
        started = subprocess.run(words, env=plain, capture_output=True, text=True).stdout
        return time.mktime(time.strptime(started.strip()))
    return 0.0


def _shadows(name: str, file: str, place: Path) -> bool:
    own = place.parent.joinpath(*name.split("."))
    forms = [form for form in (own / "__init__.py", own.with_suffix(".py")) if form.is_file()]
    return bool(forms) and not Path(file).resolve().is_relative_to(place.resolve())


def _is_edited(module: ModuleType, file: str, root: Path) -> bool:
    spec = getattr(module, "__spec__", None)
    if module not in _seen or _seen[module][0] is not spec:
        fingerprints = {path: fingerprint(path) for path in (file, *_named_files(file, root))}
        _seen[module] = (
            spec,
            fingerprints | ({file: ABSENT} if _edited_since_import(spec, file) else {}),
        )
    fingerprints = _seen[module][1]
    return any(fingerprint(path) != fingerprints[path] for path in fingerprints.keys() - _written)


def _edited_since_import(spec: object, file: str) -> bool:
    """The bytecode that its import left behind holds the time and size of the source back then."""
    if sys.dont_write_bytecode:
        return changed_at(file) >= _process_start()
    with suppress(OSError, TypeError, struct.error):
        header, now = Path(getattr(spec, "cached", None)).read_bytes()[4:16], Path(file).stat()  # type: ignore[arg-type]
        by_hash, *then = struct.unpack("<III", header)
        rewritten = "pytest" in type(getattr(spec, "loader", None)).__module__
        trusted = not (by_hash or rewritten)
        return trusted and then != [int(now.st_mtime), now.st_size]
    return False


def _named_files(file: str, root: Path) -> set[str]:
    """The files that it names outside its functions, in the project or not."""
    words = set()
    with suppress(SyntaxError, ValueError):
        nodes: list[ast.AST] = [ast.parse(source_of(file))]
        for node in nodes:
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                words.add(node.value)
            elif not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                nodes.extend(ast.iter_child_nodes(node))
    return set(filter(os.path.isfile, named_paths(words, file, root)))
