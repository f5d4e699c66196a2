"""Samples of real commits: taken once, counted against the budget, and kept for `--resume`."""

from collections.abc import Collection, Mapping, Sequence

from msgspec.structs import asdict, replace

from noslip.agents.trial_runner import AgentHalted
from noslip.bisection.probes import DoesNotRun
from noslip.bisection.samplers import CommitSamplers
from noslip.core.errors import Halt
from noslip.core.records import Output, Sample
from noslip.core.tasks import for_each
from noslip.runner.sampling.execute import Progress
from noslip.store.bisect_journal import BisectJournal, CommitSample, Job
from noslip.store.privacy import masked, masker_for, scores_only


class CommitSamples:
    def __init__(
        self,
        samplers: CommitSamplers,
        journal: BisectJournal,
        max_calls: int | None,
        progress: Progress | None,
    ) -> None:
        self.samplers, self.spec, self.history = samplers, samplers.spec, samplers.history
        self._journal, self._max_calls, self._progress = journal, max_calls, progress
        self.calls = self._planned = 0
        self.reused = 0  # samples from before the search was resumed
        self.same_code = ""  # why the agent may be the same at every commit
        self._stored: dict[int, dict[Job, CommitSample]] = {}

    async def take(self, commit: int, jobs: Sequence[Job]) -> Mapping[Job, CommitSample]:
        if commit not in self._stored:
            stored = self._journal.samples(self.history[commit].hash).items()
            reads = any(metric.reads for metric in self.spec.grading.metrics.values())
            self._stored[commit] = {job: s for job, s in stored if s.shown is not None or not reads}
        taken = {job: self._stored[commit][job] for job in jobs if job in self._stored[commit]}
        self.reused += len(taken)
        if missing := [job for job in jobs if job not in taken]:
            self._check_budget()
            taken |= await self._take_new(commit, missing)
        reasons = (sample.same_code for sample in taken.values())
        self.same_code = self.same_code or next(filter(None, reasons), "")
        return {job: taken[job] for job in jobs if job in taken}

    def forget(self, commit: int, jobs: Collection[Job]) -> None:
        self._journal.remove(self.history[commit].hash, jobs)

    async def _take_new(self, commit: int, jobs: list[Job]) -> dict[Job, CommitSample]:
        (sampler, agent), dataset = await self.samplers.at(commit), self.spec.dataset
        taken: dict[Job, CommitSample] = {}
        ungraded: dict[Job, Sample] = {}  # their answers get another try at being graded

        async def take_one(job: Job) -> None:
            case, earlier = dataset[job[0]], ungraded.pop(job, None)
            if earlier is None:
                self._check_budget()
                self.calls += 1
            sample = await sampler.take(case, job[1], earlier)
            if self._progress:
                self._progress(self.spec.name, self.calls, max(self._planned, self.calls))
            if not sample.complete and sample.outcome == "scored":
                ungraded[job] = sample
            taken[job] = _without_output(sample, case.held_out, agent.same_code)
            if sample.complete:
                self._journal.add(self.history[commit].hash, job, taken[job])

        if (available := sampler.agent.available) is not None:
            jobs = [job for job in jobs if job[1] < available.get(dataset.ids[job[0]], 0)]
        try:
            for _ in range(2):  # a sample that is incomplete gets a second try
                self._planned = self.calls + len(jobs)
                await for_each(jobs, take_one, sampler.concurrency, finish_started=True)
                jobs = [job for job in jobs if not taken[job].complete]
        except AgentHalted:
            if agent.problem:
                raise DoesNotRun(commit, agent.problem) from None
            raise
        return taken

    def _check_budget(self) -> None:
        self.samplers.budget.check()
        if self._max_calls is not None and self.calls >= self._max_calls:
            raise Halt(f"The budget of {self._max_calls:,} calls is spent.")


def _without_output(sample: Sample, held_out: bool, same_code: str) -> CommitSample:
    """The report may quote its error, so that is masked."""
    bare = replace(sample, output=Output())
    bare = scores_only(bare) if held_out else masked(bare, masker_for(sample))
    shown = tuple(sorted(sample.output.shown()))
    return CommitSample(**asdict(bare), shown=shown, same_code=same_code)
