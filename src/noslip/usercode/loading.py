"""Importing the callable that `module:name` or `path/file.py:name` names, as it is on disk."""

import importlib
import importlib.util
import inspect
import os
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import AbstractContextManager, AsyncExitStack, ExitStack, nullcontext
from functools import partial, reduce
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

from noslip.core.errors import NoslipError, suggest
from noslip.core.files import digest
from noslip.runtime.call_context import CURRENT_CALL, CallContext, run_job
from noslip.runtime.hooks import reporting_files, wrapping_imports
from noslip.runtime.output import contained
from noslip.runtime.patches import install, patch_scope
from noslip.usercode.dependencies import (
    PACKAGE,
    FileHashes,
    changed_since,
    is_user_file,
    module_files,
)
from noslip.usercode.namespaces import Namespace, clash, file_of, is_loaded_library
from noslip.usercode.native import native_inputs_changed
from noslip.usercode.preloaded import hide_outdated, remember_file_uses

Closing = AsyncExitStack | ExitStack  # closes when the run is over

_namespaces: list[Namespace] = []  # reused by later runs until one of their files changes
_in_use: list[Namespace] = []
_loading = threading.RLock()  # runs may overlap, each on a thread of its own


class UserCall(CallContext):
    code: "Code | None" = None  # the callable that is being called or imported
    importer: threading.Thread | None = None  # set during the import


def current_user_call() -> UserCall | None:
    call = CURRENT_CALL.get()
    return call if isinstance(call, UserCall) else None


class Code:
    """A user's callable, and the files that it depends on."""

    function: Callable[..., Any]
    module: ModuleType

    def __init__(self, reference: str, root: Path) -> None:
        self.name, self.root = reference, root
        self.location, _, self.attribute = reference.removeprefix("file://").rpartition(":")
        if not self.location or not self.attribute:
            raise NoslipError(
                f'"{reference}" must have the form module:function or file.py:function.'
            )
        self.file: str | None = None  # None if the reference names a module
        self.folders = [str(root)]
        if self.location.endswith(".py"):
            if not (file := Path(os.path.normpath(root / self.location))).is_file():
                raise NoslipError(f"There is no file {self.location} beside the config.")
            self.file, self.location = str(file), file.stem
            self.folders = list(dict.fromkeys([str(file.parent), str(root)]))
        self.namespace = Namespace(root)
        self._sources: list[str] = []
        self._complete = True
        self._loaded = -1, FileHashes()

    @property
    def files(self) -> list[Path]:
        """The project's modules that its source imports, also inside functions."""
        imported_by = self.namespace.observations.imported_by
        files = (Path(file) for source in self._sources for file in imported_by(source))
        return sorted({file for file in files if file.is_relative_to(self.root) and file.is_file()})

    def loaded(self) -> FileHashes:
        observations = self.namespace.observations
        observations.log.note_changes()
        if self._loaded[0] != (version := observations.log.version):
            loaded = observations.loaded_by([self.name, *self._sources])
            loaded.complete &= self._complete
            self._loaded = version, loaded
        return self._loaded[1]

    def _load_in(self, namespace: Namespace, folders: list[str]) -> None:
        """`folders` go first on the path."""
        self.namespace = namespace
        with namespace.importing():  # or an overlapping run might switch to its own meanwhile
            namespace.activate()
            namespace.add_folders(list(dict.fromkeys(folders)))
            self._load()

    def _load(self) -> None:
        namespace, observations = self.namespace, self.namespace.observations
        observations.set_search_path(_user_folders())
        # A function that was passed in belongs to the caller's modules, whatever is on disk.
        if not (passed_in := self.location.startswith("noslip.")):
            hide_outdated(namespace, self._entries(), self.name)
        before = set(sys.path)
        self.module = self._import()
        added = [os.path.abspath(entry) for entry in sys.path if entry not in before]  # noqa: PTH100
        namespace.folders = list(dict.fromkeys([*filter(is_user_file, added), *namespace.folders]))
        observations.set_search_path(_user_folders())
        self.function = self._find_function()
        home = file_of(inspect.getmodule(_unwrapped(self.function)))
        sources = [home] if passed_in else [*self._entries(), file_of(self.module), home]
        self._sources = [file for file in sources if file and is_user_file(file)]
        # A module that the calling program imported may have read anything.
        preloaded = set(namespace.foreign_modules().values())
        observed = bool(self._sources) and not passed_in
        self._complete = observed and preloaded.isdisjoint(self.loaded().files)
        self._loaded = -1, FileHashes()

    def _entries(self) -> list[str]:
        folders = self.namespace.observations.finder.folders
        return [self.file] if self.file else list(module_files(self.location, folders))

    def _find_function(self) -> Callable[..., Any]:
        try:
            found: Any = reduce(getattr, self.attribute.split("."), self.module)
        except AttributeError:
            names = (key for key, value in vars(self.module).items() if callable(value))
            hint = suggest(self.attribute, names)
            raise NoslipError(f'{self.location} has no "{self.attribute}". {hint}') from None
        if not callable(found):
            raise NoslipError(f'"{self.name}" is a {type(found).__name__}, not a function.')
        return found  # type: ignore[no-any-return]

    def _import(self) -> ModuleType:
        importlib.invalidate_caches()
        call = UserCall()
        call.code, call.importer = self, threading.current_thread()
        try:
            with contained():
                module: ModuleType = run_job(call, _import_module, self.location, self.file)
                return module
        except (Exception, SystemExit) as error:
            where = users_traceback(error)
            raise NoslipError(
                f"Cannot import {self.location}: {type(error).__name__}: {error}"
                + (f"\n{where}" if where else ". Modules are looked up from the config's folder.")
            ) from None
        finally:
            call.importer = None


def load_code(
    reference: str,
    root: Path,
    closing: Closing,
    *,
    share_with: Code | None = None,
    no_children: bool = False,
) -> Code:
    """Imports it with its own folder and the project's first on the path.

    It shares modules with `share_with`, or else with any code whose module names do not clash.
    With `no_children`, it shares none that may have started a child process.
    """
    code = Code(reference, root)
    with _loading:
        if share_with:  # its folders go last, so that no module's name changes its meaning
            code._load_in(share_with.namespace, [*share_with.namespace.folders, *code.folders])
            return code
        _namespaces[:] = [each for each in _namespaces if each.root == root and _is_current(each)]
        for namespace in _namespaces:
            earlier = namespace.folders
            if (no_children and _has_children(namespace)) or clash(earlier, code.folders):
                continue
            code._load_in(_use(namespace, closing), code.folders)
            if not clash(earlier, [new for new in namespace.folders if new not in earlier]):
                return code
            discard(namespace)  # the code itself put a clashing folder on the path
            namespace.folders = earlier
            break
        _namespaces.append(Namespace(root))
        code._load_in(_use(_namespaces[-1], closing), code.folders)
        return code


def discard(namespace: Namespace) -> None:
    """Later imports get fresh modules. Code that is already loaded keeps the old ones."""
    with _loading:
        namespace.deactivate()
        _namespaces[:] = [other for other in _namespaces if other is not namespace]


def _use(namespace: Namespace, closing: Closing) -> Namespace:
    closing.enter_context(patch_scope())
    install(reporting_files, _note_file_event)
    if any(other is not namespace for other in _in_use):
        install(wrapping_imports, _in_callers_namespace)
    _in_use.append(namespace)
    closing.callback(_release, namespace)
    return namespace


def _release(namespace: Namespace) -> None:
    with _loading:
        _in_use.remove(namespace)
        if namespace not in _in_use:
            namespace.observations.log.note_changes(final=True)
            remember_file_uses(namespace)
            if namespace.hidden:  # the calling program gets its own modules back
                discard(namespace)


def _note_file_event(event: str, args: tuple[Any, ...], frame: FrameType | None) -> None:
    if (call := current_user_call()) and (code := call.code):
        code.namespace.observations.note_event(event, args, frame, code.root, code.name)


def _in_callers_namespace(name: str, is_relative: bool) -> AbstractContextManager[None]:
    call = current_user_call()
    if call and call.code and (is_relative or not is_loaded_library(name)):
        return call.code.namespace.importing()
    return nullcontext()


def _is_current(namespace: Namespace) -> bool:
    """Whether none of its inputs changed. If some are unknown, any file of the project may be."""
    observations = namespace.observations
    observations.log.note_changes()
    if not (loaded := observations.everything()).unchanged(namespace.root):
        return False
    if namespace in _in_use:
        return True
    if native_inputs_changed(observations, namespace.root):
        return False
    changed = {} if loaded.complete else changed_since(observations.began, namespace.root)
    return all(map(observations.log.is_output, changed))


def _has_children(namespace: Namespace) -> bool:
    """Whether forked or multiprocessing children may hold a copy of its modules."""
    from multiprocessing import active_children

    observations = namespace.observations
    return observations.forked or bool(active_children() and not observations.everything().complete)


def _import_module(name: str, file: str | None) -> ModuleType:
    if file is None:
        return importlib.import_module(name)
    if name.isidentifier():
        known = sys.modules.get(name)
        spec = None if known else importlib.util.find_spec(name)
        origin = file_of(known) or (spec and spec.origin)
        if origin and Path(origin).is_file() and Path(origin).samefile(file):
            return importlib.import_module(name)
    name = f"{name.replace('.', '_')}_{digest(file)}"  # its own is invalid, or another module's
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, file)
        assert spec and spec.loader
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _user_folders() -> list[str]:
    folders = dict.fromkeys(os.path.abspath(entry) for entry in sys.path)  # noqa: PTH100
    return [folder for folder in folders if is_user_file(folder + os.sep)]


def _unwrapped(function: Any) -> Any:
    return _unwrapped(function.func) if isinstance(function, partial) else function


def is_project_file(file: Path, root: Path) -> bool:
    installed = "site-packages" in file.parts or file.is_relative_to(PACKAGE)
    return file.is_relative_to(root) and not installed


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
        if not Path(frame.filename).is_relative_to(PACKAGE)
        and "importlib" not in frame.filename
        and "asyncio" not in Path(frame.filename).parts
        and Path(frame.filename).name != "contextlib.py"
    ]
    return "".join(traceback.format_list(frames[-20:])).rstrip()
