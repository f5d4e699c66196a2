"""Taking a suite's samples, wave by wave."""

import asyncio
import math
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import islice, takewhile
from typing import Protocol

from noslip.core.errors import Halt
from noslip.core.masking import redact
from noslip.core.records import Case, Sample
from noslip.core.tasks import for_each
from noslip.runner.evaluation import SuiteEvaluation
from noslip.runner.sampling.schedule import SequentialSchedule, Wave
from noslip.store.writer import SampleWriter

Progress = Callable[[str, int, int], None]  # the suite, samples done, samples planned so far
_Job = tuple[int, int, Sample | None]  # the case's position, the repeat, an earlier try

_BATCH = 10_000  # samples; then the unmeasured ones, which wait in memory, are tried again


class SampleSource(Protocol):
    """An agent with its graders, or stored samples in front of one or in its place."""

    @property
    def concurrency(self) -> int: ...

    async def take(self, case: Case, repeat: int, earlier: Sample | None = None) -> Sample:
        """`earlier` is a try at this sample that left something unmeasured."""


class Execution:
    def __init__(
        self,
        evaluation: SuiteEvaluation,
        source: SampleSource,
        writer: SampleWriter,
        progress: Progress | None,
    ) -> None:
        self.halted: str | None = None  # why the run had to stop
        self._evaluation, self._suite, self._source = evaluation, evaluation.suite, source
        self._writer, self._progress = writer, progress
        self._deadline = time.monotonic() + 60 * (evaluation.tier.max_minutes or math.inf)
        self._done = self._planned = 0
        self._due: Wave | None = None
        # Samples to try again: as taken, and as stored.
        self._incomplete: dict[tuple[int, int], tuple[Sample, Sample]] = {}

    async def run(self) -> None:
        try:
            while not self.halted and (wave := self._evaluation.schedule.next_wave()):
                self._due = wave
                self._planned += len(wave)
                jobs = self._jobs(wave)
                for _ in range(0, len(wave), _BATCH):
                    await self._take_all(islice(jobs, _BATCH))
                    again = [(*place, taken) for place, (taken, _) in self._incomplete.items()]
                    await self._take_all(again)
                self._close_wave()
        finally:
            self._close_wave()
            self._writer.flush()

    def _jobs(self, wave: Wave) -> Iterator[_Job]:
        schedule = self._evaluation.schedule
        for started, (case, repeat) in enumerate(zip(wave.cases, wave.repeats, strict=True)):
            late = time.monotonic() > self._deadline
            if (
                late
                and isinstance(schedule, SequentialSchedule)
                and schedule.may_end_after(started)
            ):
                schedule.end_after(started)
                self._due = Wave(wave.cases[:started], wave.repeats[:started])
                return
            yield int(case), int(repeat), None

    async def _take_all(self, jobs: Iterable[_Job]) -> None:
        until_halted = takewhile(lambda _: not self.halted, jobs)
        await for_each(until_halted, self._take, self._source.concurrency)

    async def _take(self, job: _Job) -> None:
        (position, repeat, earlier), dataset = job, self._suite.dataset
        case = dataset[position]
        try:
            sample = await self._source.take(case, repeat, earlier)
        except Halt as halt:
            self.halted = self.halted or redact(str(halt))
            if halt.sample is None:
                return
            sample = halt.sample
        stored = self._writer.add(case, dataset.hashes[position], sample)
        self._writer.flush_soon(stored)
        self._evaluation.add(position, sample, stored)
        if earlier is None and not sample.complete:
            self._incomplete[position, repeat] = sample, stored
        else:
            self._incomplete.pop((position, repeat), None)
            self._evaluation.totals.add(stored, held_out=case.held_out)
        if earlier is None:
            self._done += 1
            if self._progress:
                self._progress(self._suite.name, self._done, self._planned)
            if self._done % 256 == 0:  # a source that never waits must still let Ctrl-C in
                await asyncio.sleep(0)

    def _close_wave(self) -> None:
        """Samples that were scheduled and never taken count as unmeasured, not as absent."""
        for (position, _), (_, stored) in self._incomplete.items():
            self._evaluation.totals.add(stored, held_out=self._suite.dataset.held_out[position])
        self._incomplete.clear()
        if wave := self._due:
            never_ran = ~self._evaluation.matrix.taken[wave.cases, wave.repeats]
            self._evaluation.matrix.abandon(wave.cases[never_ran], wave.repeats[never_ran])
        self._due = None
