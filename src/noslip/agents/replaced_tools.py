"""`replaces`: while a run lasts, the real function is out of reach of the agent's threads.

A call that belongs to no open sample has no mock to answer it and no trace to show it. It comes
from a thread or process that outlives samples, and is refused.
"""

import asyncio
import atexit
import multiprocessing
import os
import sys
import tempfile
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import cache, reduce
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from noslip.agents.trial import Trial
from noslip.core.errors import Halt, NoslipError
from noslip.runtime.call_context import AMBIENT, STARTED
from noslip.runtime.functions import divert
from noslip.usercode.calling import OPEN_CALLS
from noslip.usercode.loading import Closing, Code, discard
from noslip.usercode.namespaces import file_of

Place = tuple[str, str]  # a function's file and qualified name, the same in each copy of its module
Target = tuple[str, str | None, str]  # a module's name, or else its file, and the attribute

_SETTLE_SECONDS = 0.01
_POOLS = ("multiprocessing.pool", "multiprocessing.context", "concurrent.futures.process")
_real_path = cache(os.path.realpath)
_guards: list["Guard"] = []
_refused: WeakKeyDictionary[threading.Thread, set[Place]] = WeakKeyDictionary()  # for good
_refused_at_exit: set[Place] = set()


class Guard:
    """Made before the agent is imported, since a pool that it forks would keep the real code."""

    one_sample_at_a_time = False  # in a worker process, where any thread's call is that sample's

    def __init__(self, references: Sequence[str], root: Path, closing: Closing) -> None:
        codes = []
        for reference in references:
            with suppress(NoslipError):  # it is reported with its line, once it is loaded
                codes.append(Code(reference, root))
        self.tools: dict[Place, str] = {}
        self._targets: list[Target] = [(c.location, c.file, c.attribute) for c in codes]
        self._process, self._codes = os.getpid(), list[Code]()
        # Any process can write there the name of a function that it refused.
        self._log = Path(tempfile.gettempdir(), f"noslip-{os.urandom(16).hex()}")
        self._older_children = multiprocessing.active_children()
        _follow_forks()
        _retire_loky()
        _guards.append(self)
        closing.callback(self._close)
        self._start_diverting(closing)

    def _start_diverting(self, closing: Closing) -> None:
        # Every new Process gets a copy of this, whether multiprocessing or loky starts it.
        inherited = vars(multiprocessing.current_process())["_config"]
        inherited[self._log.name] = self
        closing.callback(inherited.pop, self._log.name)
        sys.meta_path.insert(0, self)
        closing.callback(sys.meta_path.remove, self)

    def __reduce__(self) -> tuple[Any, ...]:
        """A spawned process unpickles this before it takes any job."""
        return _guard_spawned, (self._targets, self._process, self._log)

    def add(self, tool: str, code: Code) -> None:
        self.tools[_place(divert(code.function, _detour))] = tool
        self._codes.append(code)
        if file := file_of(code.module):
            self._targets.append((code.location, file, code.attribute))
            for module in code.namespace.copies(file):
                self._divert_in(module)

    def refuse_older_pools(self, agent: Code) -> None:
        """Processes that the calling program started before the run keep the real functions."""
        for name in agent.namespace.foreign_modules() if self._older_children else ():
            held = (type(value).__module__ for value in vars(sys.modules[name]).values())
            if any(str(home).startswith(_POOLS) for home in held):
                raise NoslipError(
                    f"{name} started processes before this run, where `replaces` cannot reach. "
                    "Start them in the agent's call, or use `isolation: process`."
                )

    async def settle(self, trial: Trial) -> None:
        """Stops the sample if a call was refused. A job that it left behind gets a moment first."""
        if self._threads() or multiprocessing.active_children():
            with trial.attempt.paused():
                await asyncio.sleep(_SETTLE_SECONDS)
        with suppress(OSError):
            trial.stop(_refusal(self._log.read_text("utf-8").partition("\n")[0] or "A function"))

    def note_refused(self, name: str) -> None:
        with suppress(OSError), self._log.open("a", encoding="utf-8") as log:
            log.write(f"{name}\n")

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        """Diverts the functions of each new copy of their module, as soon as it has run."""
        if all(name.rpartition(".")[2] != t[0].rpartition(".")[2] for t in self._targets):
            return None
        others = (f for f in sys.meta_path if not isinstance(f, Guard) and hasattr(f, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec and isinstance(loader := spec.loader, SourceFileLoader):
            execute = loader.exec_module

            def execute_and_divert(module: ModuleType) -> None:
                execute(module)
                for guard in list(_guards):
                    guard._divert_in(module)

            loader.exec_module = execute_and_divert  # type: ignore[method-assign]
        return spec

    def _divert_in(self, module: ModuleType) -> None:
        for name, file, attribute in self._targets:
            if file_of(module) == file or (file is None and vars(module).get("__name__") == name):
                with suppress(AttributeError, NoslipError):  # not defined yet, or not a function
                    function = reduce(getattr, attribute.split("."), module)
                    self.tools.setdefault(_place(divert(function, _detour)), "")  # type: ignore[arg-type]

    def _divert_loaded(self) -> None:
        for module in list(sys.modules.values()):
            if file_of(module):
                self._divert_in(module)

    def _threads(self) -> list[threading.Thread]:
        """Those that the agent's modules started, and that still run."""
        ours = {code.namespace for code in self._codes}
        started = ((thread, STARTED.get(thread)) for ref in STARTED.keyrefs() if (thread := ref()))
        return [
            t for t, by in started if by and by.code and by.code.namespace in ours and t.is_alive()
        ]

    def _close(self) -> None:
        """The agent's threads may still hold jobs. The caller's next import gets new threads."""
        if threads := self._threads():
            for thread in threads:
                _refused.setdefault(thread, set()).update(self.tools)
            for code in self._codes:
                discard(code.namespace)
        if os.getpid() == self._process:
            _guards.remove(self)
            _retire_loky()
            # The agent's exit handlers may flush samples' jobs. The last one registered runs first.
            atexit.register(_refused_at_exit.update, set(self.tools))
            self._log.unlink(missing_ok=True)


def _guard_spawned(targets: list[Target], process: int, log: Path) -> Guard:
    guard = object.__new__(Guard)
    guard.tools, guard._codes = {}, []
    guard._targets, guard._process, guard._log = targets, process, log
    _guards.append(guard)
    guard._start_diverting(ExitStack())
    guard._divert_loaded()
    return guard


def _retire_loky() -> None:
    """joblib keeps its workers for later jobs, and those of a run are not those outside it."""
    for name in ("joblib.externals.loky.reusable_executor", "loky.reusable_executor"):
        if executor := getattr(sys.modules.get(name), "_executor", None):
            executor.shutdown(wait=False)


@cache
def _follow_forks() -> None:
    def divert_loaded() -> None:
        for guard in _guards:
            guard._divert_loaded()

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=divert_loaded)


def _place(real: Callable[..., Any]) -> Place:
    return _real_path(real.__code__.co_filename), real.__code__.co_qualname


def _refusal(name: str) -> Halt:
    return Halt(
        f"{name} was called outside any sample, from a thread or process that outlives samples, "
        "such as a worker started at import. No mock could answer, and the real function was not "
        "run. Call it in the sample's own thread, task or ThreadPoolExecutor job, or name in "
        "`replaces` the function that hands the job over. If the sample waits for a thread, "
        "`isolation: process` works too."
    )


def _detour(real: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    place, ambient, thread = _place(real), AMBIENT.get(), threading.current_thread()
    guards = [guard for guard in _guards if place in guard.tools]
    in_child = any(guard._process != os.getpid() for guard in guards)
    is_open = ambient in OPEN_CALLS or bool(ambient and ambient.importer is thread)
    trial = ambient if isinstance(ambient, Trial) else None
    trials = [call for call in list(OPEN_CALLS) if isinstance(call, Trial)]
    if not is_open and trials and any(guard.one_sample_at_a_time for guard in guards):
        trial, is_open = trials[0], True
    tools = vars(trial).get("tools") if trial else None
    tool = tools._replacing(place) if tools else None
    if tools and tool and not in_child and trial and (is_open or trial.stopped):
        return tools._call_replaced(tool, real, args, kwargs)
    if not tool and is_open and not (in_child and ambient and ambient.importer):
        return real(*args, **kwargs)  # a grader's, an import's or another suite's call
    if not (tool or guards or place in _refused_at_exit or place in _refused.get(thread, ())):
        return real(*args, **kwargs)
    for guard in guards:
        guard.note_refused(place[1])
    if guards and thread is not threading.main_thread():  # its queue may outlast the run
        _refused.setdefault(thread, set()).add(place)
    for waiting in trials if guards and not in_child else ():  # perhaps for this very job
        waiting.stop(_refusal(place[1]))
    raise _refusal(place[1])
