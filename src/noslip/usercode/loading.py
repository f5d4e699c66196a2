"""Finding the callable that `module:name` or `path/file.py:name` stands for."""

import importlib
import inspect
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import reduce
from pathlib import Path
from typing import Any

from noslip.errors import NoslipError, suggest
from noslip.usercode.ambient import Ambient, within
from noslip.usercode.containment import contained

_PACKAGE = Path(__file__).parent.parent
# Bytecode is trusted while the source has the same size and whole second of modification.
_RACY_SECONDS = 2

# Project modules that we imported: name -> (project folder, file, modification time).
_imported: dict[str, tuple[Path, Path, int]] = {}


def load_callable(reference: str, root: Path) -> Callable[..., Any]:
    """Import it the usual way, with the project's folder first on the path."""
    location, _, name = reference.removeprefix("file://").rpartition(":")
    if not location or not name:
        raise NoslipError(f'"{reference}" must have the form module:function or file.py:function.')
    folder = root
    if location.endswith(".py"):
        file = root / location
        if not file.is_file():
            raise NoslipError(f"There is no file {location} beside the config.")
        folder, location = file.parent, file.stem
    module = _import(location, folder, root)
    try:
        found: Any = reduce(getattr, name.split("."), module)
    except AttributeError:
        names = (key for key, value in vars(module).items() if callable(value))
        raise NoslipError(f'{location} has no "{name}". {suggest(name, names)}') from None
    if not callable(found):
        raise NoslipError(f'"{reference}" is a {type(found).__name__}, not a function.')
    return found  # type: ignore[no-any-return]


def _import(name: str, folder: Path, root: Path) -> Any:
    _forget_stale(root)
    for entry in (str(root), str(folder)):
        with suppress(ValueError):
            sys.path.remove(entry)
        sys.path.insert(0, entry)
    importlib.invalidate_caches()
    before = set(sys.modules)
    try:
        with contained():
            return within(Ambient(), importlib.import_module, name)
    except (Exception, SystemExit) as error:
        where = users_traceback(error)
        raise NoslipError(
            f"Cannot import {name}: {type(error).__name__}: {error}"
            + (f"\n{where}" if where else ". Modules are looked up from the config's folder.")
        ) from None
    finally:
        _remember(set(sys.modules) - before, root)


def _remember(names: set[str], root: Path) -> None:
    for name in names:
        spec = getattr(sys.modules[name], "__spec__", None)
        origin = spec and (spec.origin or next(iter(spec.submodule_search_locations or ()), None))
        if not spec or not origin or not is_project_file(file := Path(origin), root):
            continue
        _imported[name] = root, file, _modified(file)
        if spec.cached and time.time() - file.stat().st_mtime < _RACY_SECONDS:
            with suppress(OSError):
                Path(spec.cached).unlink()


def _forget_stale(root: Path) -> None:
    """A second run in one process must test today's code, not what the first one imported."""
    if any(home != root or _modified(file) != when for home, file, when in _imported.values()):
        for name, (home, _, _) in _imported.items():
            sys.modules.pop(name, None)
            if home != root and str(home) in sys.path:
                sys.path.remove(str(home))
        _imported.clear()


def _modified(file: Path) -> int:
    return file.stat().st_mtime_ns if file.is_file() else 0


def is_project_file(file: Path, root: Path) -> bool:
    installed = "site-packages" in file.parts or file.is_relative_to(_PACKAGE)
    return file.is_relative_to(root) and not installed


def project_files(root: Path) -> list[Path]:
    """The source files of the project that have been imported so far."""
    return [file for home, file, _ in _imported.values() if home == root and file.is_file()]


def parameter_names(function: Callable[..., Any]) -> list[str]:
    try:
        return list(inspect.signature(function).parameters)
    except ValueError:  # some built-ins have no signature
        return []


def users_traceback(error: BaseException) -> str:
    """The frames that are not noslip's or the import system's."""
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not Path(frame.filename).is_relative_to(_PACKAGE)
        and "importlib" not in frame.filename
        and "asyncio" not in Path(frame.filename).parts
    ]
    return "".join(traceback.format_list(frames[-20:])).rstrip()
