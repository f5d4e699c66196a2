"""Running each judge on its labelled answers, and recording the result as a certificate."""

from collections.abc import AsyncIterator, Sequence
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
from noslip.graders.base import Grader, GraderContext
from noslip.graders.build import build_part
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
    if shortfall := required.shortfall(*_gated_figures(findings)):
        return replace(findings, verdict="rejected", reason=f"{shortfall}.")
    return replace(findings, reason="it meets the bar.")


@dataclass(frozen=True)
class _Candidate:
    context: GraderContext
    judge: Grader  # without its requirement, which it has yet to meet
    rival: Grader | None  # the same judge on the model that --versus names
    required: Requirement
    labelled: list[LabelledAnswer]
    whole: bool  # the metric is this judge alone, so a run's scores are its verdicts


async def calibrate(
    project: Project,
    suites: Sequence[str],
    graders: Sequence[str],
    cases: Path | None,
    versus: str | None,
) -> AsyncIterator[Calibration]:
    """Every judge that has labelled cases. All files are checked before the first call."""
    configs = [SuiteConfig(project, name) for name in project.suites(suites)]
    judges = [(suite, name, section) for suite in configs for name, section in suite.judges()]
    _check_choice({name for _, name, _ in judges}, graders, cases)
    async with RunScope(project) as scope:
        candidates = []
        for suite, name, section in judges:
            if graders and name not in graders:
                continue
            required = section["calibration"].parse(Requirement)
            if path := cases or (required.cases and project.root / required.cases):
                context = GraderContext(scope, suite.name, name)
                judge = _bare_judge(section, context)
                rival = _bare_judge(section, context, model=versus) if versus else None
                labelled = read_labelled(path, judge)
                whole = section.keys == suite.graders[name].keys
                candidates.append(_Candidate(context, judge, rival, required, labelled, whole))
        if not candidates:
            raise NoslipError(
                "No judge has labelled cases. Give one calibration: {cases: FILE}, or pass --cases "
                "FILE, or --verdicts FILE for verdicts that you already have."
            )
        for candidate in candidates:
            with errors_as_unmeasurable(f"Could not calibrate {candidate.context.name}"):
                findings = await _calibrate_judge(candidate)
            yield findings


def _check_choice(names: set[str], graders: Sequence[str], cases: Path | None) -> None:
    for name in set(graders) - names:
        raise NoslipError(f'There is no judge "{name}". {suggest(name, names)}')
    if cases and len(names) > 1 and not graders:
        listed = ", ".join(sorted(names))
        raise NoslipError(f"Say with --grader which judge the labels are for: {listed}.")


def _bare_judge(section: Section, context: GraderContext, **changes: Any) -> Grader:
    """Without the keys that belong to its certificate, or to the grader that it is a part of."""
    dropped = ("calibration", "weight", *Confidence.__struct_fields__)
    data = {"type": "judge"} | section.data | changes
    return build_part(Section(data, section.file, section.lines, section.keys), context, dropped)


async def _calibrate_judge(candidate: _Candidate) -> Calibration:
    context, judge = candidate.context, candidate.judge
    assert judge.check.served
    model = await judge.check.served()
    ratings, cost = await grade_labelled(judge, candidate.labelled)
    # A pair's labels are raw preferences, which a threshold or `negate` would put on another scale.
    rescaled = ratings.pair and judge.scoring_options.keys() & {"threshold", "negate"}
    unlabelled = await _latest_scores(context, judge) if candidate.whole and not rescaled else []
    findings = measure_agreement(f"{context.suite}: {context.name}", ratings, unlabelled)
    if rival := candidate.rival:
        theirs, their_cost = await grade_labelled(rival, candidate.labelled)
        findings = _compared(findings, ratings, rival.written["model"], theirs, their_cost)
    accuracy, kappa, kappa_low = (round(figure, 6) for figure in _gated_figures(findings))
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


def _gated_figures(findings: Calibration) -> tuple[float, float, float]:
    """Accuracy, kappa and its lower bound."""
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
