"""Taking a suite's samples, wave by wave."""

import asyncio
import math
import time
from collections.abc import Callable, Iterator
from itertools import islice

from noslip.config.tiers import Tier
from noslip.core.errors import Halt
from noslip.core.masking import redact
from noslip.core.records import Sample
from noslip.runner.gate_setup import GateSetup
from noslip.runner.run_totals import RunTotals
from noslip.runner.schedule import SequentialSchedule, Wave
from noslip.runner.suite import PreparedSuite
from noslip.store.writer import SampleWriter

Progress = Callable[[str, int, int], None]  # the suite, samples done, samples planned so far
_Job = tuple[int, int, Sample | None]  # the case's position, the repeat, an earlier try
_STRETCH = 10_000  # samples; then the unmeasured ones, which wait in memory, are tried again


class Execution:
    def __init__(
        self,
        suite: PreparedSuite,
        plan: GateSetup,
        tier: Tier,
        writer: SampleWriter,
        progress: Progress | None,
    ) -> None:
        self.totals = RunTotals()
        self.halted: str | None = None  # why the run had to stop
        self._suite, self._plan, self._writer, self._progress = suite, plan, writer, progress
        self._deadline = time.monotonic() + 60 * (tier.max_minutes or math.inf)
        self._done = self._planned = 0
        self._due: Wave | None = None
        self._owed: dict[tuple[int, int], tuple[Sample, Sample]] = {}  # as taken, and as stored

    async def run(self) -> None:
        try:
            while not self.halted and (wave := self._plan.schedule.next_wave()):
                self._due = wave
                self._planned += len(wave)
                jobs = self._jobs(wave)
                for _ in range(0, len(wave), _STRETCH):
                    await self._drain(islice(jobs, _STRETCH), len(wave))
                    again = [(*place, taken) for place, (taken, _) in self._owed.items()]
                    await self._drain(iter(again), len(again))
                self._close_wave()
        finally:
            self._close_wave()
            self._writer.flush()

    def _jobs(self, wave: Wave) -> Iterator[_Job]:
        schedule = self._plan.schedule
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

    async def _drain(self, jobs: Iterator[_Job], count: int) -> None:
        workers = [
            asyncio.create_task(self._work(jobs))
            for _ in range(min(self._suite.source.concurrency, count))
        ]
        try:
            await asyncio.gather(*workers)
        finally:
            for worker in workers:
                worker.cancel()
            await asyncio.gather(*workers, return_exceptions=True)

    async def _work(self, jobs: Iterator[_Job]) -> None:
        dataset, source = self._suite.dataset, self._suite.source
        for position, repeat, earlier in jobs:
            if self.halted:
                return
            case = dataset[position]
            try:
                sample = await source.take(case, repeat, earlier)
            except Halt as halt:
                self.halted = self.halted or redact(str(halt))
                if halt.sample is None:
                    return
                sample = halt.sample
            stored = self._writer.add(case, dataset.hashes[position], sample)
            self._plan.matrix.add(position, stored)
            if case.held_out:  # its trace is not stored
                self._plan.matrix.shown |= sample.output.shown()
            if earlier is None and not sample.complete:
                self._owed[position, repeat] = sample, stored
            else:
                self._owed.pop((position, repeat), None)
                self.totals.add(stored, held_out=case.held_out)
            if earlier is None:
                self._done += 1
                if self._progress:
                    self._progress(self._suite.name, self._done, self._planned)
                if self._done % 256 == 0:  # a source that never waits must still let Ctrl-C in
                    await asyncio.sleep(0)

    def _close_wave(self) -> None:
        """What was due and is still missing counts as missing, so that it cannot help a verdict."""
        for (position, _), (_, stored) in self._owed.items():
            self.totals.add(stored, held_out=self._suite.dataset.held_out[position])
        self._owed.clear()
        if wave := self._due:
            never_ran = ~self._plan.matrix.taken[wave.cases, wave.repeats]
            self._plan.matrix.abandon(wave.cases[never_ran], wave.repeats[never_ran])
        self._due = None
