"""The project's modules that the calling program imported before noslip ran.

They are reused, with the caller's patches, unless their source or data has changed on disk. noslip
did not see their import, so after a change it imports them in a subprocess to learn what they read.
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
from typing import NamedTuple
from weakref import WeakKeyDictionary

from noslip.usercode.dependencies import (
    ABSENT,
    UNSEEN,
    changed_at,
    changed_since,
    fingerprint,
    is_code,
    named_paths,
    source_of,
)
from noslip.usercode.namespaces import Namespace, top_modules

_snapshots: WeakKeyDictionary[ModuleType, "_Snapshot"] = WeakKeyDictionary()
_written: set[str] = set()  # by user code in earlier runs
_read: set[str] = set()  # by user code in earlier runs, which may have cached the content

_IMPORT_SECONDS = 300
_IMPORT_SCRIPT = """
import contextlib, json, os, pathlib, sys
from noslip.usercode.loading import load_code
code = load_code(sys.argv[1], pathlib.Path(sys.argv[2]), contextlib.ExitStack())
pathlib.Path(sys.argv[3]).write_text(json.dumps(code.namespace.observations.by_module()))
for child in __import__("multiprocessing").active_children(): child.kill()
os._exit(0)
"""


class _Snapshot(NamedTuple):
    """A module as noslip first saw it."""

    spec: object  # a reload gives the module a new one
    fingerprints: dict[str, str]  # of its source, and of the files that it names
    imported_after: float


def hide_outdated(namespace: Namespace, entries: list[str], reference: str) -> None:
    """Hides the modules that are stale, or that shadow one of the namespace's own."""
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
    seen = [(f, _snapshot(sys.modules[name], f, namespace.root)) for name, f in used.items()]
    stale = {file for file, snapshot in seen if _is_edited(snapshot)}
    others = {f: snapshot.imported_after for f, snapshot in seen if not stale & imported_by(f)}
    if others:
        stale |= _with_stale_data(others, reference, namespace.root)
    namespace.hide(name for name, file in used.items() if stale & imported_by(file))


def remember_file_uses(namespace: Namespace) -> None:
    log = namespace.observations.log
    _written.update(filter(log.is_output, [*log.written, *log.read]))
    _read.update(log.read)


def _with_stale_data(imported: dict[str, float], reference: str, root: Path) -> set[str]:
    """Those of the modules, given with their import times, whose data files may have changed."""
    changed = changed_since(min(imported.values()), root)
    changed = {p: at for p, at in changed.items() if p not in _written and not is_code(p)}
    reads = cache(lambda: _reads_at_import(reference, root))

    def is_outdated(file: str, moment: float) -> bool:
        if any(changed_at(p) >= moment for p in _named_files(file, root) - _written - {*imported}):
            return True
        if not (newer := [path for path, at in changed.items() if at >= moment]):
            return False
        # The caller may also have run a function that reads a file and caches it.
        words = set(re.findall(r"""(?<=["'/])[\w-]+(?=["'./])""", source_of(file)))
        if any(p in _read or words & {Path(p).stem, Path(p).parent.name} for p in newer):
            return True
        used = set(reads().get(file, [UNSEEN])) - _written
        return UNSEEN in used or any(changed_at(p) >= moment for p in used if not is_code(p))

    return {file for file, moment in imported.items() if is_outdated(file, moment)}


def _reads_at_import(reference: str, root: Path) -> dict[str, list[str]]:
    """The files that each module reads. Not every module can be imported twice in one process."""
    with tempfile.TemporaryDirectory() as folder, suppress(OSError, subprocess.TimeoutExpired):
        answer = Path(folder, "reads")
        subprocess.run(
            [sys.executable, "-c", _IMPORT_SCRIPT, reference, root, answer],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            timeout=_IMPORT_SECONDS,
        )
        return dict(json.loads(answer.read_bytes()))
    return {}


@cache
def _process_start() -> float:
    """0 if it is unknown, so that any file may have changed since."""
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


def _snapshot(module: ModuleType, file: str, root: Path) -> _Snapshot:
    spec = getattr(module, "__spec__", None)
    if module not in _snapshots or _snapshots[module].spec is not spec:
        bytecode = getattr(spec, "cached", None) or ""
        fingerprints = {path: fingerprint(path) for path in (file, *_named_files(file, root))}
        if _edited_since_import(spec, bytecode, file):
            fingerprints[file] = ABSENT
        compiled = 0 if sys.dont_write_bytecode else changed_at(bytecode)  # just before it ran
        _snapshots[module] = _Snapshot(spec, fingerprints, max(_process_start(), compiled))
    return _snapshots[module]


def _is_edited(snapshot: _Snapshot) -> bool:
    fingerprints = snapshot.fingerprints
    return any(fingerprint(path) != fingerprints[path] for path in fingerprints.keys() - _written)


def _edited_since_import(spec: object, bytecode: str, file: str) -> bool:
    """The header of its bytecode holds the time and size that the source had at the import."""
    if sys.dont_write_bytecode:
        return changed_at(file) >= _process_start()
    with suppress(OSError, struct.error):
        header, now = Path(bytecode).read_bytes()[4:16], Path(file).stat()
        by_hash, *then = struct.unpack("<III", header)
        rewritten = "pytest" in type(getattr(spec, "loader", None)).__module__
        trusted = not (by_hash or rewritten)
        return trusted and then != [int(now.st_mtime), now.st_size]
    return False


def _named_files(file: str, root: Path) -> set[str]:
    """The files, in the project or not, that a module names outside its functions."""
    words = set()
    with suppress(SyntaxError, ValueError):
        nodes: list[ast.AST] = [ast.parse(source_of(file))]
        for node in nodes:
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                words.add(node.value)
            elif not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                nodes.extend(ast.iter_child_nodes(node))
    return set(filter(os.path.isfile, named_paths(words, file, root)))
