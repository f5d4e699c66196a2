"""Keeps apart user modules that have the same name, such as old/tools.py and new/tools.py.

A namespace is some folders for `sys.path` and the modules that user code imported from them. One
is active at a time. While a run has several, each import switches to the namespace of its caller.
"""

import os
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from types import ModuleType

from noslip.usercode.dependencies import is_user_file
from noslip.usercode.observing import Observations

_MOST_WAIT_SECONDS = 60  # for an import in another namespace, which may hang for ever

_switching = threading.Condition()
_importers = 0  # imports under way in the active namespace
_active: "Namespace | None" = None
_default: "Namespace | None" = None  # the one that is active while no import is under way


class Namespace:
    """`add_folders`, `foreign_modules` and `hide` work only while it is active."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.folders: list[str] = []  # the first is searched first
        self.observations = Observations()
        self._modules: dict[str, ModuleType] = {}  # its own modules, kept here while inactive
        self.hidden: dict[str, ModuleType] = {}  # the calling program's, out of sys.modules
        self._path_before: list[str] = []

    def activate(self) -> None:
        global _default
        if _default is not self:
            with self.importing():
                _default = self

    def deactivate(self) -> None:
        global _default
        with _switching:
            if _active is self:
                _default = None
                _switch(None)

    @contextmanager
    def importing(self) -> Iterator[None]:
        global _importers
        with _switching:
            _switching.wait_for(lambda: _active is self or not _importers, _MOST_WAIT_SECONDS)
            _switch(self)
            _importers += 1
        try:
            yield
        finally:
            with _switching:
                _importers -= 1
                if not _importers:
                    _switch(_default)
                    _switching.notify_all()

    def add_folders(self, folders: list[str]) -> None:
        self.folders = list(dict.fromkeys([*folders, *self.folders]))
        sys.path[:] = [*folders, *(entry for entry in sys.path if entry not in folders)]

    def foreign_modules(self) -> dict[str, str]:
        """The file of each user module that the calling program imported, by its name."""
        ours = self.observations.executed
        return {name: file for name, file in _user_modules().items() if file not in ours}

    def hide(self, names: Iterable[str]) -> None:
        self.hidden |= _take_out(names)

    def copies(self, file: str) -> list[ModuleType]:
        """Every module that was imported from this file, hidden ones included."""
        with self.importing():
            modules = [*self.hidden.values(), *list(sys.modules.values())]
        return [module for module in modules if file_of(module) == file]

    def _enter(self) -> None:
        self._path_before = list(sys.path)
        self.add_folders(self.folders)
        self.hidden = _take_out([*self.hidden, *self._modules])
        _put_in(self._modules)

    def _leave(self) -> None:
        ours, foreign = self.observations.executed, self.foreign_modules()
        names = {name for name, file in _user_modules().items() if file in ours}
        names |= _bare_packages(names) - _bare_packages(foreign)
        self._modules = _take_out(names)
        _put_in(self.hidden)
        added = set(self.folders).difference(self._path_before)
        kept = [entry for entry in self._path_before if entry in sys.path]
        new = [entry for entry in sys.path if entry not in added and entry not in kept]
        sys.path[:] = [*new, *kept]


def _switch(namespace: Namespace | None) -> None:
    global _active
    if namespace is not _active:
        if _active:
            _active._leave()
        if _active := namespace:
            _active._enter()


def file_of(module: object) -> str | None:
    """Avoids attribute access, which would make a lazy module load."""
    if not issubclass(type(module), ModuleType):
        return None
    file = object.__getattribute__(module, "__dict__").get("__file__")
    return _absolute(file) if isinstance(file, str) else None


def _user_modules() -> dict[str, str]:
    found = {}
    for name, module in list(sys.modules.items()):
        if _libraries.get(name) is not module and (file := file_of(module)):
            if _is_source(file) and name[:2] != "__":
                found[name] = file
            else:
                _libraries[name] = module
    return found


# Caches: a process has thousands of modules, and each is checked several times a run.
_libraries: dict[str, ModuleType] = {}
_absolute = cache(os.path.abspath)


@cache
def _is_source(file: str) -> bool:
    return file.endswith(".py") and is_user_file(file)


def _bare_packages(names: Iterable[str]) -> set[str]:
    """The parent packages of these modules that have no `__init__.py`."""
    above = {name[:end] for name in names for end, letter in enumerate(name) if letter == "."}
    return {name for name in above if name in sys.modules and not file_of(sys.modules[name])}


def clash(folders: list[str], others: list[str]) -> bool:
    """Whether a name means one module in these folders, and another in the others."""
    if not others or others == folders[: len(others)]:
        return False
    ours, theirs = top_modules(folders), top_modules(others)
    return any(ours.get(name, place) != place for name, place in theirs.items())


def top_modules(folders: Iterable[str]) -> dict[str, Path]:
    """The file or package that each top-level name stands for."""
    found: dict[str, Path] = {}
    for folder in folders:
        with suppress(OSError):
            for path in Path(folder).iterdir():
                is_module = path.suffix == ".py" or (path.is_dir() and any(path.glob("*.py")))
                if is_module and path.stem.isidentifier() and not path.stem.startswith("__"):
                    found.setdefault(path.stem, path)
    return found


def _take_out(names: Iterable[str]) -> dict[str, ModuleType]:
    taken = {name: sys.modules.pop(name) for name in names if name in sys.modules}
    for name, module in taken.items():  # or `from package import module` would still find it
        package, _, member = name.rpartition(".")
        if (members := getattr(sys.modules.get(package), "__dict__", {})).get(member) is module:
            del members[member]
    return taken


def _put_in(modules: dict[str, ModuleType]) -> None:
    for name, module in modules.items():
        package, _, member = name.rpartition(".")
        if package in sys.modules and package not in modules:
            vars(sys.modules[package]).setdefault(member, module)
    sys.modules.update(modules)


def is_loaded_library(name: str) -> bool:
    file = file_of(sys.modules.get(name))
    return not is_user_file(file) if file else name in sys.builtin_module_names
