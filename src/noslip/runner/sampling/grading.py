"""Grading one answer with the suite's graders and the case's own."""

import copy
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Self

from msgspec import structs

from noslip.agents.failures import agents_words
from noslip.baseline.file import read_baseline
from noslip.baseline.grader_hash import with_indirect
from noslip.config.section import Section
from noslip.core.errors import Halt, NoslipError, Unavailable
from noslip.core.files import digest, shown
from noslip.core.records import NOT_APPLICABLE, USAGE_METRICS, Case, Metric, Output, Sample, Score
from noslip.core.results import Notice
from noslip.datasets.cases import case_hash
from noslip.datasets.dataset import Dataset
from noslip.graders import build_grader
from noslip.graders.base import Grader, GraderContext, texts_in
from noslip.graders.judging import UNCERTIFIED
from noslip.graders.transcript import other_texts
from noslip.runner.sampling.unanswered import check_unanswered, mark_leaks
from noslip.runner.suites.applicability import require_references, require_use

_Key = tuple[str, str]  # of a grader that cases bring: its name, and a hash of its options

AT_ONCE = 8  # answers graded at once, when there is no agent to take the concurrency from
_UNANSWERED = Score(status="unmeasured")


class Unmeasurable(NoslipError):
    """A grader could not do its work, and there is no run whose verdict could say so."""

    exit_code = 3


@contextmanager
def errors_as_unmeasurable(failed: str) -> Iterator[None]:
    try:
        yield
    except (Halt, Unavailable) as error:
        raise Unmeasurable(f"{failed}: {error}") from None


class Grading:
    def __init__(
        self, section: Section, dataset: Dataset, context: GraderContext, guards: Collection[str]
    ) -> None:
        """`guards` are the metrics under a `never` gate."""
        self.context, self.guards = context, guards
        self._own: dict[_Key, Grader] = {}
        self.obstacle: str | None = None  # why nothing can be graded; `fingerprints` finds out
        self.metrics: dict[str, Metric] = {}
        self.left_out: set[str] = set()
        self.shared = {name: self._build(name, entry) for name, entry in section.entries().items()}
        place = shown(dataset.files[0]) if dataset.files else "the dataset"
        brought_by: dict[_Key, list[int]] = {}
        for position, case in enumerate(dataset if dataset.has_graders else ()):
            for name, content in _keys(case):
                if (name, content) not in self._own:
                    own = Section(case.graders[name], f'{place}, case "{case.id}"', keys=(name,))
                    self._own[name, content] = self._build(name, own)
                brought_by.setdefault((name, content), []).append(position)
        for name, grader in self.shared.items():
            require_use(name, grader, dataset, range(len(dataset)))
        require_references(self.shared, dataset)
        for (name, content), grader in self._own.items():
            require_use(name, grader, dataset, brought_by[name, content])
        self.add_to_case_hashes(dataset)

    def add_to_case_hashes(self, dataset: Dataset) -> None:
        """Add to each case's hash the files and code that its own graders read.

        They are not in the metric's hash, or a new case with a new file would change the ruler.
        """
        sources = {key: found for key, grader in self._own.items() if (found := _sources(grader))}
        for position, case in enumerate(dataset if sources else ()):
            if read := [sources[key] for key in sorted(_keys(case)) if key in sources]:
                dataset.hashes[position] = digest([case_hash(case), read])

    def _build(self, name: str, section: Section) -> Grader:
        if name in USAGE_METRICS:
            raise section.error(f'"{name}" is a built-in metric. Give the grader another name.')
        grader = build_grader(section, replace(self.context, name=name, guards=name in self.guards))
        check = grader.check
        first = Metric(name, check.bounds, audit=check.audit, least_audit=check.least_audit)
        metric = self.metrics.get(name, first)
        self.metrics[name] = structs.replace(
            metric, reads=tuple(sorted({*metric.reads, *check.reads}))
        )
        if metric.bounds != grader.check.bounds:
            raise section.error(
                f'this "{name}" scores on another scale than the other graders of that name, so '
                "their mean would say nothing. Give it another name."
            )
        return grader

    def _of(self, case: Case) -> Mapping[str, Grader]:
        """A case's own grader takes the place of the suite's of that name."""
        if not case.graders:
            return self.shared
        return self.shared | {name: self._own[name, content] for name, content in _keys(case)}

    def _every(self) -> list[tuple[str, Grader]]:
        return [*self.shared.items(), *((name, g) for (name, _), g in self._own.items())]

    def modelled(self) -> set[str]:
        """The metrics that a model grades, in whole or in part."""
        return {name for name, grader in self._every() if grader.check.served}

    def files(self) -> list[Path]:
        return [file for _, grader in self._every() for file in grader.check.files]

    def only(self, metric: str) -> Self:
        narrowed = copy.copy(self)
        narrowed.metrics = {metric: self.metrics[metric]}
        return narrowed

    def optional_judges(self, gated: Collection[str]) -> set[str]:
        """The judges that a tier may leave out, while keeping at least one gated metric."""
        costly = {name for name, grader in self._every() if grader.check.costly} - set(self.guards)
        graded = {name for name in gated if name not in USAGE_METRICS}
        return costly - graded if graded <= costly else costly

    def audit(self, shares: Mapping[str, float]) -> None:
        """Have these cascades audit more than their configs ask for."""
        self.context.audit_sampler.audit.update(shares)
        for name, share in shares.items():
            self.metrics[name] = structs.replace(self.metrics[name], audit=share)

    def leave_out_models(self) -> None:
        """After this, `fingerprints` makes no call and no download."""
        self.leave_out(self.modelled())

    def leave_out(self, names: set[str]) -> None:
        self.left_out |= names
        self.metrics = {k: v for k, v in self.metrics.items() if k not in names}

    def notices(self) -> list[Notice]:
        notices = (notice for _, grader in self._every() for notice in grader.check.notices())
        return list({notice.message: notice for notice in notices}.values())

    async def fingerprints(self) -> dict[str, str]:
        """The graders' part of the ruler. A model that is down is an obstacle, not a new ruler."""
        hashes = {}
        for name in self.metrics:
            try:
                if content := await self._fingerprint(name):
                    hashes[name] = content
            except (Halt, Unavailable) as error:
                self.obstacle = f"{name} cannot be graded: {error}"
                baseline = read_baseline(self.context.project.baselines, self.context.suite)
                return baseline.graders if baseline else {}
        active = (grader for name, grader in self._every() if name in self.metrics)
        notices = (notice for grader in active for notice in grader.check.notices())
        self.obstacle = next((n.message for n in notices if n.kind == UNCERTIFIED), None)
        return hashes

    async def _fingerprint(self, name: str) -> str | None:
        shared = await self.shared[name].fingerprint() if name in self.shared else None
        # A case's hash covers its own graders, but not what their models serve.
        checks = (grader.check for (metric, _), grader in self._own.items() if metric == name)
        versions = {await check.served() for check in checks if check.served}
        parts = (part for each, g in self._every() if each == name for part in g.with_parts())
        indirect = {key: content for part in parts for key, content in part.check.indirect.items()}
        return with_indirect(digest([shared, sorted(versions)]) if versions else shared, indirect)

    async def grade(
        self, case: Case, output: Output, repeat: int, kept: Mapping[str, Score] | None = None
    ) -> dict[str, Score]:
        """Scores in `kept` stand, unless they are unmeasured."""
        if self.obstacle:
            raise Halt(self.obstacle)
        graders, scores = self._of(case), {}
        for name in self.metrics:
            if kept and name in kept and kept[name].status != "unmeasured":
                scores[name] = kept[name]
            elif grader := graders.get(name):
                scores[name] = await grader.grade(case, output)
            else:
                scores[name] = NOT_APPLICABLE
        if output.trace.messages and (words := other_texts(case, output)):
            for name in graders.keys() & scores.keys():
                if scores[name] is not (kept or {}).get(name):
                    scores[name] = await mark_leaks(scores[name], graders[name], case, words)
        return scores

    async def grade_unfinished(self, case: Case, sample: Sample) -> dict[str, Score]:
        """The scores of a sample that crashed or went unmeasured."""
        failure, output, crashed = sample.failure, sample.output, sample.outcome == "crashed"
        errors = [failure.message, failure.detail] if failure else []
        texts = [*errors, *other_texts(case, output), *texts_in(output.value)]
        own = agents_words(failure) if failure and crashed else []  # an outage's are the provider's
        log = [failure.log] if failure and crashed else []
        scores = self.without_answer(case, crashed=crashed)
        for name, grader in self._of(case).items():
            if name not in self.metrics:
                continue
            score = scores.get(name, _UNANSWERED)
            if grader.guards:
                more = [] if grader.check.costly else log
                score = await check_unanswered(score, grader, case, output, [*own, *more])
            if (score := await mark_leaks(score, grader, case, texts)) != _UNANSWERED:
                scores[name] = score
        return scores

    def without_answer(self, case: Case, *, crashed: bool) -> dict[str, Score]:
        """A crash fails every grader that applies, so crashing cannot raise a mean."""
        graders, scores = self._of(case), {}
        for name in self.metrics:
            if name not in graders or not graders[name].applies_to(case):
                scores[name] = NOT_APPLICABLE
            elif crashed:
                scores[name] = Score(graders[name].check.bounds[0], "the agent crashed")
        return scores


def _keys(case: Case) -> list[_Key]:
    return [(name, digest(written)) for name, written in case.graders.items()]


def _sources(grader: Grader) -> str | None:
    """A hash of the files and code that it reads. A model is in its metric's part of the ruler."""
    checks = (part.check for part in grader.with_parts() if not part.check.parts)
    read = [c.content for c in checks if c.content is not None and (c.files or not c.served)]
    return digest(read) if read else None
