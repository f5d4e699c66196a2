"""Each commit's agent, in a process of its own that works in that commit's worktree."""

import asyncio
import os
import shutil
import sys
from asyncio.subprocess import DEVNULL, PIPE, STDOUT, Process
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

import noslip
from noslip.bisection.history import Commit, changed_between
from noslip.bisection.messages import Answer, Ask, Ready, Start
from noslip.bisection.probes import AgentHalted, DoesNotRun, Job
from noslip.core.process import kill, tail_of
from noslip.core.records import Sample, to_json
from noslip.core.text import clip
from noslip.core.worktrees import Worktrees
from noslip.runtime import import_guard

_MOST_PROCESSES = 4
_LONGEST_LINE = 2**30
_SILENT_SECONDS = 900  # beyond a sample's time limit; then the process is taken to have hung
_PARTING_SECONDS = 5


class RemoteAgent:
    def __init__(self, commit: int, process: Process, log: Path) -> None:
        assert process.stdin and process.stdout
        self._commit, self._process, self._log = commit, process, log
        self._requests, self._replies = process.stdin, process.stdout
        self._waiting: dict[Job, asyncio.Future[Answer]] = {}
        self._reading = asyncio.Lock()
        self.ready = Ready()
        self.same = ""

    async def start(self, start: Start) -> None:
        self._requests.write(to_json(start) + b"\n")
        self.ready = msgspec.json.decode(await self._line(), type=Ready)
        if self.ready.problem:
            raise DoesNotRun(self._commit, self.ready.problem)

    async def answer(self, job: Job) -> Sample:
        future = self._waiting[job] = asyncio.get_running_loop().create_future()
        self._requests.write(to_json(Ask(*job)) + b"\n")
        while not future.done():
            # Whoever holds the lock reads one reply, for whichever caller it is meant.
            async with self._reading:
                if not future.done():
                    reply = msgspec.json.decode(await self._line(), type=Answer)
                    self._waiting.pop((reply.case, reply.repeat)).set_result(reply)
        answer: Answer = future.result()
        if answer.sample is None:
            raise AgentHalted(answer.halt)
        self.same = self.same or answer.same
        return answer.sample

    async def _line(self) -> bytes:
        try:
            async with asyncio.timeout(self.ready.timeout + _SILENT_SECONDS):
                line = await self._replies.readline()
        except TimeoutError:
            raise DoesNotRun(self._commit, "its process hung") from None
        if not line.endswith(b"\n"):
            # Once it has been asked a case, what it printed may quote a held-out one.
            words = "" if self._waiting else _last_words(self._log)
            raise DoesNotRun(self._commit, f"its process died{words}")
        return line

    async def close(self) -> None:
        self._requests.close()
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._process.communicate(), _PARTING_SECONDS)
        finally:
            await kill(self._process)


class RemoteAgents:
    """The few that were used last stay alive, as the search comes back to the same commits."""

    def __init__(
        self,
        worktrees: Worktrees,
        history: Sequence[Commit],
        config: Path,
        setup: str | None,
        start: Callable[[Commit, Path], Start],
    ) -> None:
        self._worktrees, self._history, self._setup, self._start = worktrees, history, setup, start
        self._config = config.relative_to(worktrees.checkout)
        self._folders: dict[int, Path] = {}
        self._alive: dict[int, RemoteAgent] = {}
        self._most = _MOST_PROCESSES
        self.met: dict[int, Ready] = {}
        self._guard = worktrees.scratch / "guard"
        self._guard.mkdir()
        shutil.copy(import_guard.__file__, self._guard / "sitecustomize.py")
        self._changed, modules = changed_between(worktrees.checkout, history[0], history[-1])
        (worktrees.scratch / import_guard.MODULES).write_text("\n".join(modules), "utf-8")
        here = Path.cwd().resolve()
        inside = here.is_relative_to(worktrees.checkout)
        self._here = here.relative_to(worktrees.checkout) if inside else self._config.parent

    async def at(self, commit: int) -> RemoteAgent:
        if commit not in self._alive:
            await self.close(keep=self._most - 1)
            if commit not in self._folders:
                await self._check_out(commit)
            try:
                await self._launch(commit)
            except DoesNotRun:
                if not self._alive:
                    raise
                # Another commit's process may hold a port, a lock or the memory that it needs.
                await self.close()
                await self._launch(commit)
                self._most = 1
        agent = self._alive[commit] = self._alive.pop(commit)
        return agent

    async def close(self, keep: int = 0) -> None:
        oldest = list(self._alive)[: max(len(self._alive) - keep, 0)]
        await asyncio.gather(*(self._alive.pop(commit).close() for commit in oldest))

    async def _check_out(self, commit: int) -> None:
        folder = await asyncio.to_thread(self._worktrees.add, self._history[commit].hash)
        self._folders[commit] = folder
        (folder / self._config.parent).mkdir(parents=True, exist_ok=True)
        if not self._setup:
            return
        with (log := folder.with_suffix(".log")).open("wb") as output:
            process = await asyncio.create_subprocess_shell(
                self._setup,
                stdin=DEVNULL,
                stdout=output,
                stderr=STDOUT,
                cwd=folder / self._config.parent,
                env=self._environment(folder),
                start_new_session=True,
            )
        try:
            status = await process.wait()
        except asyncio.CancelledError:
            await kill(process)
            raise
        if status:
            raise DoesNotRun(commit, f"--setup exited with {status}{_last_words(log)}")

    async def _launch(self, commit: int) -> None:
        folder = self._folders[commit]
        config, here = folder / self._config, folder / self._here
        with (log := folder.with_suffix(".log")).open("wb") as output:
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", "noslip.bisection.worker"),
                stdin=PIPE,
                stdout=PIPE,
                stderr=output,
                cwd=here if here.is_dir() else config.parent,
                env=self._environment(folder),
                limit=_LONGEST_LINE,
                start_new_session=True,  # so that Ctrl-C is the search's to handle
            )
        agent = RemoteAgent(commit, process, log)
        try:
            start = self._start(self._history[commit], config)
            await agent.start(msgspec.structs.replace(start, changed=self._changed))
        except BaseException:
            await agent.close()
            raise
        self._alive[commit], self.met[commit] = agent, agent.ready

    def _environment(self, folder: Path) -> dict[str, str]:
        given = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
        paths = [self._guard, *(Path(entry).absolute() for entry in given)]
        return os.environ | {
            "PYTHONPATH": os.pathsep.join(map(str, paths)),
            import_guard.CHECKOUT: str(self._worktrees.checkout),
            import_guard.WORKTREE: str(folder),
            import_guard.OWN_HOME: str(Path(noslip.__file__).parents[1]),
        }


def _last_words(log: Path) -> str:
    with log.open("rb") as file:
        lines = tail_of(file).splitlines()
    return f": {clip(lines[-1], 200)}" if lines else ""
