"""Finding the callable that `module:name` or `path/file.py:name` stands for, as it is on disk."""

import importlib
import importlib.util
import inspect
import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import (
    AbstractContextManager,
    AsyncExitStack,
    ExitStack,
    contextmanager,
    nullcontext,
)
from functools import partial, reduce
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

from noslip.core.errors import NoslipError, suggest
from noslip.core.files import digest
from noslip.runtime.call_context import CURRENT_CALL, CallContext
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
from noslip.usercode.preloaded import hide_outdated, note_written

Closing = AsyncExitStack | ExitStack  # closes when the run is over

_namespaces: list[Namespace] = []  # kept between runs, with the caller's patches, until an edit
_in_use: list[Namespace] = []
_loading = threading.RLock()  # runs may overlap, each on a thread of its own


class UserCall(CallContext):
    code: "Code | None" = None  # the callable that is being called or imported
    importer: threading.Thread | None = None  # while it is being imported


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
        self.file: str | None = None  # unless the reference names a module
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
        """The project's modules that its source imports, at once or later."""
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

    def load_in(self, namespace: Namespace, *, last: bool = False) -> None:
        """With `last`, its folders change no name that the namespace has already."""
        self.namespace = namespace
        with namespace.importing():  # or an overlapping run might switch to its own meanwhile
            namespace.activate()
            self._load(last=last)

    def _load(self, *, last: bool) -> None:
        namespace, observations = self.namespace, self.namespace.observations
        namespace.add_folders(
            list(dict.fromkeys([*namespace.folders, *self.folders])) if last else self.folders
        )
        observations.search(_users_folders())
        # A function that was passed in belongs to the caller's modules, whatever is on disk.
        if not (given := self.location.startswith("noslip.")):
            hide_outdated(namespace, self._entries(), self.name)
        before = set(sys.path)
        self.module = self._import()
        added = [os.path.abspath(entry) for entry in sys.path if entry not in before]  # noqa: PTH100
        namespace.folders = list(dict.fromkeys([*filter(is_user_file, added), *namespace.folders]))
        observations.search(_users_folders())
        self.function = self.find_in(self.module)
        home = file_of(inspect.getmodule(_unwrapped(self.function)))
        sources = [home] if given else [*self._entries(), file_of(self.module), home]
        self._sources = [file for file in sources if file and is_user_file(file)]
        preloaded = set(namespace.foreign_modules().values())
        # What the calling program imported may have read anything.
        self._complete = (
            bool(self._sources) and not given and preloaded.isdisjoint(self.loaded().files)
        )
        self._loaded = -1, FileHashes()

    def _entries(self) -> list[str]:
        folders = self.namespace.observations.finder.folders
        return [self.file] if self.file else list(module_files(self.location, folders))

    def find_in(self, module: ModuleType) -> Callable[..., Any]:
        try:
            found: Any = reduce(getattr, self.attribute.split("."), module)
        except AttributeError:
            names = (key for key, value in vars(module).items() if callable(value))
            hint = suggest(self.attribute, names)
            raise NoslipError(f'{self.location} has no "{self.attribute}". {hint}') from None
        if not callable(found):
            raise NoslipError(f'"{self.name}" is a {type(found).__name__}, not a function.')
        return found  # type: ignore[no-any-return]

    def _import(self) -> ModuleType:
        importlib.invalidate_caches()
        with self._importing():
            if self.file is None:
                return importlib.import_module(self.location)
            if self.location.isidentifier():
                known = sys.modules.get(self.location)
                spec = None if known else importlib.util.find_spec(self.location)
                origin = file_of(known) or (spec and spec.origin)
                if origin and Path(origin).is_file() and Path(origin).samefile(self.file):
                    return importlib.import_module(self.location)
            return _import_file(self.file)

    @contextmanager
    def _importing(self) -> Iterator[None]:
        call = UserCall()
        call.code, call.importer = self, threading.current_thread()
        try:
            with contained():
                token = CURRENT_CALL.set(call)
                try:
                    yield
                finally:
                    CURRENT_CALL.reset(token)
                    call.importer = None
        except (Exception, SystemExit) as error:
            where = users_traceback(error)
            raise NoslipError(
                f"Cannot import {self.location}: {type(error).__name__}: {error}"
                + (f"\n{where}" if where else ". Modules are looked up from the config's folder.")
            ) from None


def load_code(
    reference: str,
    root: Path,
    closing: Closing,
    *,
    share_with: Code | None = None,
    no_children: bool = False,
) -> Code:
    """Imports it with its folder and the project's first on the path.

    It shares the modules of `share_with`, or else of all code that means the same by their names.
    With `no_children`, it shares none that may have started a process.
    """
    code = Code(reference, root)
    with _loading:
        if share_with:
            code.load_in(share_with.namespace, last=True)
        else:
            _load_in_a_fitting_namespace(code, closing, no_children=no_children)
    return code


def _load_in_a_fitting_namespace(code: Code, closing: Closing, *, no_children: bool) -> None:
    root = code.root
    _namespaces[:] = [each for each in _namespaces if each.root == root and _is_current(each)]
    for namespace in _namespaces:
        earlier = namespace.folders
        if (no_children and _has_children(namespace)) or clash(earlier, code.folders):
            continue
        _use(namespace, closing)
        code.load_in(namespace)
        if not clash(earlier, [folder for folder in namespace.folders if folder not in earlier]):
            return
        discard(namespace)  # the code itself put a folder on the path
        namespace.folders = earlier
        break
    _namespaces.append(namespace := Namespace(root))
    _use(namespace, closing)
    code.load_in(namespace)


def discard(namespace: Namespace) -> None:
    """Whoever imports its modules next gets new ones. Code that was loaded keeps the old."""
    with _loading:
        namespace.deactivate()
        _namespaces[:] = [other for other in _namespaces if other is not namespace]


def _use(namespace: Namespace, closing: Closing) -> None:
    closing.enter_context(patch_scope())
    install(reporting_files, _note_file_event)
    if any(other is not namespace for other in _in_use):
        install(wrapping_imports, _in_callers_namespace)
    _in_use.append(namespace)
    closing.callback(_release, namespace)


def _release(namespace: Namespace) -> None:
    with _loading:
        _in_use.remove(namespace)
        if namespace not in _in_use:
            namespace.observations.log.note_changes(final=True)
            note_written(namespace)
            if namespace.hides:  # the calling program gets its own modules back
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
    """What a child process read is unknown, so between runs any file of the project counts."""
    observations = namespace.observations
    observations.log.note_changes()
    if not (loaded := observations.everything()).unchanged(namespace.root):
        return False
    if namespace not in _in_use and native_inputs_changed(observations, namespace.root):
        return False
    if loaded.complete or namespace in _in_use:
        return True
    changed = changed_since(observations.began, namespace.root)
    return all(map(observations.log.is_output, changed))


def _has_children(namespace: Namespace) -> bool:
    """Processes that hold a copy of its modules, as another program does not."""
    from multiprocessing import active_children

    observations = namespace.observations
    return observations.forked or bool(active_children() and not observations.everything().complete)


def _import_file(file: str) -> ModuleType:
    """Under a name of its own, since another module has the file's."""
    name = f"{Path(file).stem.replace('.', '_')}_{digest(file)}"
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


def _users_folders() -> list[str]:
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
