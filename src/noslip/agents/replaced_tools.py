"""`replaces`: the agent cannot reach the real function, during a run or from what it left running.

A call that belongs to no open sample has no mock to answer it and no trace to show it. It comes
from a thread or process that outlives samples, and is refused.
"""

import asyncio
import multiprocessing
import os
import sys
import tempfile
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import cache, reduce
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from noslip.agents.trial import Trial
from noslip.core.errors import Halt, NoslipError
from noslip.runtime.call_context import CallContext, following_threads, live_threads, running_calls
from noslip.runtime.functions import intercepted, plain_function, real_function
from noslip.runtime.hooks import (
    before_exit_handlers,
    import_hook,
    in_forked_children,
    sent_to_spawned_children,
)
from noslip.runtime.patches import install, undo_after
from noslip.runtime.probe.noslip_calls import ImportHook
from noslip.usercode.calling import OPEN_CALLS
from noslip.usercode.loading import Closing, Code, UserCall, current_user_call, discard
from noslip.usercode.namespaces import file_of

FunctionId = tuple[str, str]  # its file and qualified name, the same in each copy of its module
Target = tuple[str, str | None, str]  # a module's name, or else its file, and the attribute

_SETTLE_SECONDS = 0.01
_POOLS = ("multiprocessing.pool", "multiprocessing.context", "concurrent.futures.process")
_real_path = cache(os.path.realpath)
_open_guards: list["ToolGuard"] = []
# The functions that each thread may never call, even after the run.
_refused: WeakKeyDictionary[threading.Thread, set[FunctionId]] = WeakKeyDictionary()
_ever_replaced: WeakSet[FunctionType] = WeakSet()
_refused_at_exit: set[FunctionId] = set()


class ToolGuard:
    """Made before the agent is imported, since a pool that it forks would keep the real code."""

    one_sample_at_a_time = False  # in a worker process, where any thread's call is that sample's

    def __init__(self, references: Sequence[str], root: Path, closing: Closing) -> None:
        self._targets: list[Target] = []
        for reference in references:
            with suppress(NoslipError):  # it is reported with its line, once it is loaded
                code = Code(reference, root)
                self._targets.append((code.location, code.file, code.attribute))
        self._process = os.getpid()
        # Any process can write there the name of a function that it refused.
        self._log = Path(tempfile.gettempdir(), f"noslip-{os.urandom(16).hex()}")
        self._older_children = multiprocessing.active_children()
        self._open()
        closing.callback(self._close)

    def __getstate__(self) -> tuple[list[Target], int, Path]:
        return self._targets, self._process, self._log

    def __setstate__(self, state: tuple[list[Target], int, Path]) -> None:
        """In a spawned process, before it takes any job."""
        self._targets, self._process, self._log = state
        self._open()
        self._replace_in_loaded()

    def _open(self) -> None:
        self.tools: dict[FunctionId, str] = {}
        self._codes: list[Code] = []
        self._functions: set[FunctionType] = set()
        self._in_children, self._here = ExitStack(), ExitStack()  # the patches
        _open_guards.append(self)
        self._in_children.enter_context(sent_to_spawned_children(self))
        self._in_children.enter_context(in_forked_children(self._replace_in_loaded))
        self._here.enter_context(following_threads())
        self._here.enter_context(import_hook(ImportHook(self._may_define, self._replace_in)))

    def add(self, tool: str, code: Code) -> None:
        self.tools[self._replace(code.function)] = tool
        self._codes.append(code)
        if file := file_of(code.module):
            self._targets.append((code.location, file, code.attribute))
            for module in code.namespace.copies(file):
                self._replace_in(module)

    def refuse_older_pools(self, agent: Code) -> None:
        """Processes that the calling program started before the run keep the real functions."""
        for name in agent.namespace.foreign_modules() if self._older_children else ():
            held = (type(value).__module__ for value in vars(sys.modules[name]).values())
            if any(str(home).startswith(_POOLS) for home in held):
                raise NoslipError(
                    f"{name} started processes before this run, where `replaces` cannot reach. "
                    "Start them in the agent's call, or use `isolation: process`."
                )

    async def check_refusals(self, trial: Trial) -> None:
        """Stops the sample if a call was refused. A job that it left behind gets a moment first."""
        if self._threads() or multiprocessing.active_children():
            with trial.attempt.clock.paused():
                await asyncio.sleep(_SETTLE_SECONDS)
        with suppress(OSError):
            trial.stop(_refusal(self._log.read_text("utf-8").partition("\n")[0] or "A function"))

    def note_refused(self, name: str) -> None:
        with suppress(OSError), self._log.open("a", encoding="utf-8") as log:
            log.write(f"{name}\n")

    def _may_define(self, module: str) -> bool:
        return any(module.rpartition(".")[2] == t[0].rpartition(".")[2] for t in self._targets)

    def _replace(self, named: object) -> FunctionId:
        if (function := plain_function(named)) not in self._functions:
            self._here.enter_context(intercepted(function, _intercept))
            self._functions.add(function)
            _ever_replaced.add(function)
        return _id_of(function)

    def _replace_in(self, module: ModuleType) -> None:
        for name, file, attribute in self._targets:
            if file_of(module) == file or (file is None and vars(module).get("__name__") == name):
                with suppress(AttributeError, NoslipError):  # not defined yet, or not a function
                    function = reduce(getattr, attribute.split("."), module)
                    self.tools.setdefault(self._replace(function), "")

    def _replace_in_loaded(self) -> None:
        for module in filter(file_of, list(sys.modules.values())):
            self._replace_in(module)

    def _belongs_to_agent(self, call: CallContext | None) -> bool:
        code = call.code if isinstance(call, UserCall) else None
        return code is not None and any(code.namespace is own.namespace for own in self._codes)

    def _threads(self) -> list[threading.Thread]:
        """Those that the agent's modules started, and that still run."""
        return [thread for thread, call in live_threads().items() if self._belongs_to_agent(call)]

    def _is_still_needed(self) -> bool:
        refused = (_refused.get(thread, ()) for thread in threading.enumerate())
        has_queue = not all(map(self.tools.keys().isdisjoint, refused))
        return has_queue or any(map(self._belongs_to_agent, running_calls()))

    def _close(self) -> None:
        """The agent's threads may still hold jobs. The caller's next import gets new threads."""
        if threads := self._threads():
            for thread in threads:
                _refused.setdefault(thread, set()).update(self.tools)
            for code in self._codes:
                discard(code.namespace)
        if os.getpid() == self._process:
            _open_guards.remove(self)
            self._in_children.close()
            self._log.unlink(missing_ok=True)
            before_exit_handlers(_refuse_at_exit)
            undo_after(self._is_still_needed, self._here.close)


def _refuse_at_exit() -> None:
    """The agent's exit handlers may flush samples' jobs."""
    for function in list(_ever_replaced):
        _refused_at_exit.add(_id_of(function))
        install(intercepted, function, _intercept)


def _id_of(function: Callable[..., Any]) -> FunctionId:
    code = real_function(function).__code__
    return _real_path(code.co_filename), code.co_qualname


def _refusal(name: str) -> Halt:
    return Halt(
        f"{name} was called outside any sample, from a thread or process that outlives samples, "
        "such as a worker started at import. No mock could answer, and the real function was not "
        "run. Call it in the sample's own thread, task or ThreadPoolExecutor job, or name in "
        "`replaces` the function that hands the job over. If the sample waits for a thread, "
        "`isolation: process` works too."
    )


def _intercept(real: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    function, call, thread = _id_of(real), current_user_call(), threading.current_thread()
    guards = [guard for guard in _open_guards if function in guard.tools]
    in_child = any(guard._process != os.getpid() for guard in guards)
    is_open = call in OPEN_CALLS or bool(call and call.importer is thread)
    trial = call if isinstance(call, Trial) else None
    trials = [other for other in list(OPEN_CALLS) if isinstance(other, Trial)]
    if not is_open and trials and any(guard.one_sample_at_a_time for guard in guards):
        trial, is_open = trials[0], True
    tools = vars(trial).get("tools") if trial else None
    tool = tools._replacing(function) if tools else None
    if tools and tool and not in_child and trial and (is_open or trial.stopped):
        return tools._call_replaced(tool, real, args, kwargs)
    if not tool and is_open and not (in_child and call and call.importer):
        return real(*args, **kwargs)  # a grader's, an import's or another suite's call
    if not (tool or guards or function in _refused_at_exit or function in _refused.get(thread, ())):
        return real(*args, **kwargs)
    name = function[1]
    for guard in guards:
        guard.note_refused(name)
    if guards and thread is not threading.main_thread():  # its queue may outlast the run
        _refused.setdefault(thread, set()).add(function)
    for waiting in trials if guards and not in_child else ():  # each may be waiting for this job
        waiting.stop(_refusal(name))
    raise _refusal(name)
