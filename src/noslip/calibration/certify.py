"""Running each judge on its labelled answers, and recording the result as a certificate."""

from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from noslip.baseline.certificate import Certificate, add_certificate, read_certificates
from noslip.calibration.figures import Calibration, match_rates, measure_agreement
from noslip.calibration.labelled import LabelledAnswer, grade_labelled, read_labelled
from noslip.calibration.ratings import Ratings, read_verdicts
from noslip.config.project import Project
from noslip.config.section import Section
from noslip.core.errors import NoslipError, suggest
from noslip.core.files import digest, shown
from noslip.graders import build_grader
from noslip.graders.base import Grader, GraderContext
from noslip.graders.judging.certification import Requirement
from noslip.graders.kinds.cascade import Confidence
from noslip.run_scope import RunScope
from noslip.runner.sampling.grading import errors_as_unmeasurable
from noslip.runner.suites.config import SuiteConfig
from noslip.stats.agreement import paired_difference
from noslip.store.database import FOLDER
from noslip.store.runs import Store


def calibrate_verdicts(path: Path, versus: str | None, required: Requirement | None) -> Calibration:
    """From verdicts that were gathered elsewhere. No judge is called, and none is certified."""
    ratings = read_verdicts(path)
    findings = measure_agreement(shown(path), ratings)
    if versus:
        findings = _compared(findings, ratings, versus, read_verdicts(path, versus))
    if required is None:
        return findings
    if shortfall := required.shortfall(*_figures(findings)):
        return replace(findings, verdict="rejected", reason=f"{shortfall}.")
    return replace(findings, reason="it meets the bar.")


@dataclass(frozen=True)
class _Candidate:
    context: GraderContext
    judge: Grader  # without its requirement, which it has yet to meet
    versus_judge: Grader | None
    required: Requirement
    labelled: list[LabelledAnswer]
    whole: bool  # the metric is this judge alone, so a run's scores are its verdicts


async def calibrate(
    project: Project,
    suites: Sequence[str] = (),
    graders: Sequence[str] = (),
    cases: Path | None = None,
    versus: str | None = None,
) -> AsyncIterator[Calibration]:
    """Every judge that has labelled cases. All files are checked before the first call."""
    async with RunScope(project) as scope:
        candidates = list(_candidates(scope, suites, graders, cases, versus))
        for candidate in candidates:
            with errors_as_unmeasurable(f"Could not calibrate {candidate.context.name}"):
                findings = await _calibrate_judge(candidate)
            yield findings


def _candidates(
    scope: RunScope,
    suites: Sequence[str],
    graders: Sequence[str],
    cases: Path | None,
    versus: str | None,
) -> Iterator[_Candidate]:
    project = scope.project
    judges = [
        (
            GraderContext(scope, suite.name, name),
            judge,
            judge.keys == suite.graders[name].keys,
        )
        for suite in (SuiteConfig(project, name) for name in project.suites(suites))
        for name, judge in suite.judges()
    ]
    names = {context.name for context, _, _ in judges}
    for name in set(graders) - names:
        raise NoslipError(f'There is no judge "{name}". {suggest(name, names)}')
    judges = [entry for entry in judges if not graders or entry[0].name in graders]
    if cases and len(names) > 1 and not graders:
        raise NoslipError(
            f"Say with --grader which judge the labels are for: {', '.join(sorted(names))}."
        )
    found = False
    for context, section, whole in judges:
        required = section["calibration"].parse(Requirement)
        if path := cases or (required.cases and project.root / required.cases):
            judge = _bare_judge(section, context)
            versus_judge = _bare_judge(section, context, model=versus) if versus else None
            yield _Candidate(
                context, judge, versus_judge, required, read_labelled(path, judge), whole
            )
            found = True
    if not found:
        raise NoslipError(
            "No judge has labelled cases. Give one calibration: {cases: FILE}, or pass --cases "
            "FILE, or --verdicts FILE for verdicts that you already have."
        )


def _bare_judge(section: Section, context: GraderContext, **changes: Any) -> Grader:
    """Without the keys that belong to its certificate, or to the grader that it is a part of."""
    dropped = ("calibration", "weight", *Confidence.__struct_fields__)
    data = {"type": "judge"} | {k: v for k, v in section.data.items() if k not in dropped} | changes
    return build_grader(Section(data, section.file, section.lines, section.keys), context)


async def _calibrate_judge(candidate: _Candidate) -> Calibration:
    context, judge = candidate.context, candidate.judge
    assert judge.check.served
    model = await judge.check.served()
    ratings, cost = await grade_labelled(judge, candidate.labelled)
    # A pair's labels are raw preferences, which a threshold or `negate` would put on another scale.
    same_scale = not ratings.pair or judge.scoring_options.keys().isdisjoint(
        ("threshold", "negate")
    )
    unlabelled = await _latest_scores(context, judge) if candidate.whole and same_scale else []
    findings = measure_agreement(f"{context.suite}: {context.name}", ratings, unlabelled)
    if versus_judge := candidate.versus_judge:
        theirs, their_cost = await grade_labelled(versus_judge, candidate.labelled)
        findings = _compared(findings, ratings, versus_judge.written["model"], theirs, their_cost)
    accuracy, kappa, kappa_low = (round(figure, 6) for figure in _figures(findings))
    certificate = Certificate(
        date=datetime.now(UTC).date(),
        model=model,
        prompt=judge.check.content,
        labels=digest(sorted(digest([e.case, e.output]) for e in candidate.labelled)),
        cases=findings.cases,
        accuracy=accuracy,
        kappa=kappa,
        kappa_low=kappa_low,
    )
    folder = context.project.baselines
    history = read_certificates(folder, context.suite).get(context.name, [])
    path = shown(add_certificate(folder, context.suite, context.name, certificate))
    findings = replace(findings, model=model, cost_usd=cost, history=history)
    if shortfall := candidate.required.shortfall(accuracy, kappa, kappa_low):
        return replace(findings, verdict="rejected", reason=f"{shortfall}. {path} records that.")
    days = candidate.required.max_age_days
    return replace(findings, verdict="certified", reason=f"for {days} days. Commit {path}.")


def _figures(findings: Calibration) -> tuple[float, float, float]:
    kappa = findings.deciding_kappa
    return findings.accuracy.value, *((kappa.value, kappa.low) if kappa else (0.0, -1.0))


def _compared(
    findings: Calibration, ratings: Ratings, name: str, theirs: Ratings, cost: float | None = None
) -> Calibration:
    return replace(
        findings,
        versus=replace(measure_agreement(name, theirs), cost_usd=cost),
        accuracy_gap=paired_difference(match_rates(ratings), match_rates(theirs)),
    )


async def _latest_scores(context: GraderContext, judge: Grader) -> list[float]:
    """The judge's mean for each case that it scored in the latest run that it graded in full."""
    project, name = context.project, context.name
    if not (project.root / FOLDER).exists():
        return []
    fingerprint = await judge.fingerprint()
    with Store(project.root) as store:
        for run in store.runs(project.path.name):
            table = store.table(run.id, context.suite)
            if table and table.graders.get(name) == fingerprint and not table.partial:
                return [mean for mean in table.now[name] if mean is not None]
    return []
