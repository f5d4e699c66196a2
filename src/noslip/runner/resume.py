"""Carrying on a run that was cut short.

Waves depend on the seed and the scores alone, so the stored samples, fed through the same
schedule, bring it to the point where the run stopped.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from noslip.agents.base import without_isolation
from noslip.config.project import Project
from noslip.core.errors import NoslipError
from noslip.core.files import digest, digest_files
from noslip.core.git import git
from noslip.core.records import Case, Sample
from noslip.core.results import Notice
from noslip.core.text import plural
from noslip.providers.budget import Budget
from noslip.runner.options import RunOptions
from noslip.runner.runnable_suite import RunnableSuite
from noslip.runner.sampling.execute import SampleSource
from noslip.runner.suites.prepared import PreparedSuite
from noslip.store.runs import Store, StoredRun

_AFRESH = "Run without --resume to start afresh."


class RunSetup(Struct, frozen=True):
    """What a later process must know of a run."""

    request: RunOptions
    parts: dict[str, str]  # content hashes of all that must not change, by readable name
    format: int = 1


@dataclass(frozen=True)
class EarlierRun:
    run: StoredRun
    setup: RunSetup

    def options(self, asked: RunOptions) -> RunOptions:
        stored = self.setup.request
        for name in ("tier", "suites", "cases", "repeats", "shard", "regrade"):
            if (given := getattr(asked, name)) and given != getattr(stored, name):
                other = f"another tier, {stored.tier}" if name == "tier" else f"other {name}"
                raise NoslipError(f"Run {self.run.id} was started with {other}. {_AFRESH}")
        concurrency = asked.concurrency or stored.concurrency
        return replace(stored, concurrency=concurrency, cache=stored.cache and asked.cache)

    def resume(
        self, setup: RunSetup, suites: Sequence[RunnableSuite], store: Store, budget: Budget
    ) -> Notice:
        """Put this run's stored samples in front of each suite's source."""
        # A suite that could not be built, then or now, has no parts to compare.
        known, parts = self.setup.parts, setup.parts
        if changed := [name for name in parts if known.get(name, parts[name]) != parts[name]]:
            raise NoslipError(
                f"Run {self.run.id} cannot be resumed, since its samples would be of another "
                f"agent or ruler. This changed meanwhile: {', '.join(changed[:3])}. {_AFRESH}"
            )
        kept = 0
        for runnable in suites:
            if runnable.sampler:
                runnable.sampler.resumed = True
            name = runnable.suite.name
            source = _ResumedSource(runnable.source, store, self.run.id, name, budget)
            runnable.source, kept = source, kept + source.kept
        if self.run.verdict in (None, "error"):
            said = f"Carried on run {self.run.id}, which had {plural(kept, 'sample')}."
        else:
            said = f"Run {self.run.id} had reached a verdict. Only what it lacked was measured."
        return Notice("resumed", said, {"samples": kept}, warning=False)


def find_earlier(store: Store, config: str) -> EarlierRun | None:
    """The latest `noslip run` of this config."""
    for run in store.runs(config):
        with suppress(msgspec.ValidationError):  # other commands store runs too
            return EarlierRun(run, msgspec.convert(store.setup(run.id), RunSetup))
    return None


def fixed_parts(project: Project, suites: Sequence[PreparedSuite]) -> dict[str, str]:
    """Hashes of what must not change. A budget may: raising it lets a stopped run go on."""
    config = {key: value for key, value in project.section.data.items() if key != "tiers"}
    config["suites"] = {
        name: suite | {"agent": without_isolation(suite["agent"])}
        if isinstance(suite, dict) and "agent" in suite
        else suite
        for name, suite in config["suites"].items()
    }
    tiers = {name: replace(tier, budget=None) for name, tier in project.tiers.items()}
    parts = {"the config": digest([config, tiers])}
    for suite in suites:
        dataset, name = suite.dataset, suite.name
        cases = [dataset.ids, dataset.hashes, dataset.slices, dataset.tags, dataset.held_out]
        committed = digest_files(project.root, project.baselines.glob(f"{name}.*"))
        parts |= {
            f"the dataset of {name}": digest(cases),
            f"the agent of {name}": suite.code,
            f"the graders of {name}": digest(suite.graders),
            f"the baseline of {name}": digest(committed),
        }
    return parts | _tracked_files(project.path)


def _tracked_files(config: Path) -> dict[str, str]:
    """For the prompts and modules that an agent reads without noslip knowing."""
    if not any((folder / ".git").exists() for folder in config.parents):
        return {}
    try:
        others = "--", ".", f":(exclude,literal){config.name}"
        index = git(config.parent, "ls-files", "--stage", *others)
        edits = git(config.parent, "diff", "--no-ext-diff", "--no-textconv", *others)
    except NoslipError:
        return {}
    return {"a file that git tracks": digest([index, edits])}


class _ResumedSource:
    """A source that answers from the stored run where it can."""

    def __init__(
        self, source: SampleSource, store: Store, run: str, suite: str, budget: Budget
    ) -> None:
        self._source, self._store, self._place = source, store, (run, suite)
        self.concurrency = source.concurrency
        self.kept = 0
        for sample in store.samples(run, suite):
            if _is_reusable(sample):
                self.kept += 1
                budget.charge(sample.spent_usd, _paid_tokens(sample))

    async def take(self, case: Case, repeat: int, earlier: Sample | None = None) -> Sample:
        if earlier is None:
            earlier = self._store.sample(*self._place, case.id, repeat)
            if earlier and (earlier.complete or earlier.violated):
                return earlier
            if earlier and (case.held_out or not _is_reusable(earlier)):
                earlier = None
        return await self._source.take(case, repeat, earlier)


def _is_reusable(sample: Sample) -> bool:
    """An answer that was masked before it was stored cannot be graded again."""
    if sample.complete or sample.violated:
        return True
    return sample.outcome == "scored" and not sample.masked


def _paid_tokens(sample: Sample) -> int:
    graded = (call for score in sample.scores.values() for call in score.model_calls)
    calls = [*sample.output.trace.model_calls, *graded]
    reported = (
        0 if sample.cached or sample.output.trace.model_calls else sample.usage.get("tokens", 0)
    )
    return int(reported) + sum(c.input_tokens + c.output_tokens for c in calls if not c.cached)
