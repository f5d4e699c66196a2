"""A suite's graders, and those that single cases bring."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from noslip.config.section import Section
from noslip.datasets.dataset import Dataset
from noslip.files import digest, shown
from noslip.graders import build_grader
from noslip.graders.base import Grader, GraderContext
from noslip.records import NOT_APPLICABLE, USAGE_METRICS, Case, Metric, Output, Score
from noslip.results import Notice


class Grading:
    def __init__(
        self, section: Section, dataset: Dataset, context: GraderContext, guards: Collection[str]
    ) -> None:
        """`guards` are the metrics under a `never` gate."""
        self._context, self._guards = context, guards
        self._own: dict[str, Grader] = {}
        self.metrics: dict[str, Metric] = {}
        self.left_out: set[str] = set()
        self.shared = {name: self._build(name, entry) for name, entry in section.entries().items()}
        self._costly = {name for name, grader in self.shared.items() if grader.check.costly}
        self._place = shown(dataset.files[0]) if dataset.files else "the dataset"
        for case in dataset if dataset.has_graders else ():
            self._costly.update(name for name, g in self._of(case).items() if g.check.costly)
        for name, grader in self.shared.items():
            if grader.check.needs_expected and not dataset.has_expected:
                raise section[name].error(
                    f'"{name}" compares with each case\'s "expected", and no case has one. '
                    "Give the grader a value, or map the column: columns: {expected: NAME}."
                )

    def _build(self, name: str, section: Section) -> Grader:
        if name in USAGE_METRICS:
            raise section.error(f'"{name}" is a built-in metric. Give the grader another name.')
        grader = build_grader(
            section, replace(self._context, name=name, guards=name in self._guards)
        )
        self.metrics.setdefault(name, Metric(name, grader.check.bounds))
        return grader

    def _of(self, case: Case) -> Mapping[str, Grader]:
        """A case's own grader takes the place of the suite's of that name."""
        if not case.graders:
            return self.shared
        graders = dict(self.shared)
        for name, written in case.graders.items():
            if (key := digest([name, written])) not in self._own:
                section = Section(written, f'{self._place}, case "{case.id}"', keys=(name,))
                self._own[key] = self._build(name, section)
            graders[name] = self._own[key]
        return graders

    def leave_out_judges(self) -> None:
        self.left_out = self._costly - set(self._guards)
        self.metrics = {k: v for k, v in self.metrics.items() if k not in self.left_out}

    def notices(self) -> list[Notice]:
        graders = (*self.shared.values(), *self._own.values())
        return [notice for grader in graders for notice in grader.check.notices()]

    async def fingerprints(self) -> dict[str, str]:
        return {n: await g.fingerprint() for n, g in self.shared.items() if n not in self.left_out}

    async def grade(
        self, case: Case, output: Output, repeat: int, kept: Mapping[str, Score] | None = None
    ) -> dict[str, Score]:
        """Scores in `kept` stand, unless they are unmeasured."""
        graders, scores = self._of(case), {}
        for name in self.metrics:
            if kept and name in kept and kept[name].status != "unmeasured":
                scores[name] = kept[name]
            elif grader := graders.get(name):
                scores[name] = await grader.grade(case, output, repeat)
            else:
                scores[name] = NOT_APPLICABLE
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
