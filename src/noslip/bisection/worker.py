"""The process in which one commit's agent runs. It answers cases, and grades nothing."""

import asyncio
import os
import re
import threading
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import IO

import msgspec

from noslip.agents import build_agent
from noslip.agents.base import AgentContext
from noslip.bisection.messages import Answer, Ask, Ready, Start
from noslip.bisection.same_code import Sameness
from noslip.config.project import Project, ProjectOptions
from noslip.config.section import Section
from noslip.config.yaml_file import read_yaml
from noslip.core.errors import Halt, NoslipError
from noslip.core.masking import redact
from noslip.core.records import to_json
from noslip.core.text import map_text
from noslip.datasets.dataset import Dataset
from noslip.graders.base import GraderContext
from noslip.providers import Models
from noslip.runner.grading import Grading
from noslip.runner.sampler import Sampler
from noslip.runtime.import_guard import CHECKOUT, WORKTREE

_PARTING_SECONDS = 3


class _Worker:
    def __init__(self, requests: IO[bytes], replies: IO[bytes]) -> None:
        self._requests, self._replies = requests, replies
        self._start = msgspec.json.decode(requests.readline(), type=Start)
        self._dataset = Dataset(self._start.cases)
        self._asks: asyncio.Queue[Ask | None] = asyncio.Queue()

    async def serve(self) -> None:
        start, dataset = self._start, self._dataset
        threading.Thread(
            target=self._listen, args=[asyncio.get_running_loop()], daemon=True
        ).start()
        try:
            project, borrowed = _project_at(Path(start.config), start)
            async with Models(project) as models:
                models.gateway.budget.limits = start.budget
                section = project.section["suites"][start.suite]["agent"]
                agent = build_agent(section, AgentContext(project.root, dataset, models))
                context = GraderContext(project, start.suite, models)
                sampler = Sampler(
                    agent, Grading(Section({}, ""), dataset, context, ()), start.seed, None
                )
                sampler.shows_tools = agent.shows_tools()
                self._sameness = Sameness(agent, project.root, start.changed)
                ready = Ready(
                    concurrency=sampler.concurrency,
                    timeout=agent.options.timeout,
                    available=None if agent.available is None else dict(agent.available),
                    borrowed=borrowed,
                )
                self._send(ready)
                await self._answer_all(sampler)
        except NoslipError as error:
            self._send(Ready(problem=redact(str(error))))

    def _listen(self, loop: asyncio.AbstractEventLoop) -> None:
        for line in self._requests:
            loop.call_soon_threadsafe(self._asks.put_nowait, msgspec.json.decode(line, type=Ask))
        # The search has ended or died. Go, even if the agent's code is holding up the loop.
        with suppress(RuntimeError):
            loop.call_soon_threadsafe(self._asks.put_nowait, None)
        time.sleep(_PARTING_SECONDS)
        os._exit(0)

    async def _answer_all(self, sampler: Sampler) -> None:
        running: set[asyncio.Task[None]] = set()
        async with asyncio.TaskGroup() as group:
            while ask := await self._asks.get():
                running.add(task := group.create_task(self._answer(sampler, ask)))
                task.add_done_callback(running.discard)
            for task in running:
                task.cancel()

    async def _answer(self, sampler: Sampler, ask: Ask) -> None:
        try:
            sample = await sampler.take(self._dataset[ask.case], ask.repeat)
        except Halt as halt:
            self._send(Answer(ask.case, ask.repeat, halt=redact(str(halt))))
            return
        if failure := sample.failure:  # only this process knows the secrets of this commit's config
            failure = msgspec.structs.replace(failure, message=redact(failure.message), detail="")
        sample = msgspec.structs.replace(sample, failure=failure)
        same = "" if failure else self._sameness.reason()
        self._send(Answer(ask.case, ask.repeat, sample, same=same))

    def _send(self, message: Ready | Answer) -> None:
        with suppress(OSError):  # the search has gone
            self._replies.write(to_json(message) + b"\n")
            self._replies.flush()


def _project_at(config: Path, start: Start) -> tuple[Project, bool]:
    """Only the agent's section and the models are read, so the rest need not be valid today."""
    section = read_yaml(config) if config.is_file() else Section(None, config.name)
    if borrowed := section["suites"][start.suite]["agent"].data is None:
        section = Section(start.fallback, config.name)
    section = replace(section, data=map_text(section.data, _in_worktree))
    return Project(config, section, ProjectOptions(suites={start.suite: {}}), {}), borrowed


def _in_worktree(text: str) -> str:
    """An absolute path to a file of the checkout stands for this commit's copy."""

    def moved(match: re.Match[str]) -> str:
        copy = os.environ[WORKTREE] + match[1]
        return copy if Path(copy).exists() else match[0]

    return re.sub(re.escape(os.environ[CHECKOUT]) + r"([/\\][^\s:\"']*)", moved, text)


def main() -> None:
    # The pipes move aside, so that an agent which prints or reads cannot garble them.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    asyncio.run(_Worker(requests, replies).serve())


if __name__ == "__main__":
    main()
