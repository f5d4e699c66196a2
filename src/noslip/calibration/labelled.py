"""A file of answers that people labelled, and a judge's verdicts on them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from noslip.agents.outputs import from_envelope
from noslip.calibration.ratings import Rating, Ratings, read_label
from noslip.core.errors import AgentFailed, NoslipError, Unavailable
from noslip.core.files import shown
from noslip.core.records import Case, Output, Score, as_text
from noslip.core.tasks import for_each
from noslip.core.text import some
from noslip.datasets.cases import case_from
from noslip.datasets.formats import read_rows
from noslip.datasets.row import Row
from noslip.graders.base import Grader
from noslip.graders.judging.question import GARBLED
from noslip.graders.judging.rubrics import find_rubric
from noslip.graders.kinds.judge import ORDERS, JudgeOptions
from noslip.runner.sampling.grading import AT_ONCE

_PREFERENCES = {"output": 1.0, "win": 1.0, "tie": 0.5, "expected": 0.0, "loss": 0.0}


@dataclass(frozen=True)
class LabelledAnswer:
    case: Case
    output: Output
    human: float


def read_labelled(path: Path, judge: Grader) -> list[LabelledAnswer]:
    """Each row is a case with an answer under "output" and a person's score under "human"."""
    labelled: list[LabelledAnswer] = []
    for row in read_rows(path, ("output", "human")):
        case = case_from(row, {})
        if read_label(case.get("human")) is None:
            continue
        if case.fields.keys().isdisjoint(("output", "messages")):
            raise row.error('there is a label, but no answer under "output".')
        if not judge.applies_to(case):
            raise row.error('this judge needs the case\'s "expected". Fill it in.')
        try:
            output = from_envelope(case.fields)
        except AgentFailed as error:
            raise row.error(f"{error}.") from None
        labelled.append(LabelledAnswer(case, output, _human_score(row, case, judge)))
    if len({entry.human for entry in labelled}) < 2:
        found = "only one label" if labelled else "no label"
        raise NoslipError(
            f'{shown(path)} has {found} under "human". To show that a judge tells good answers '
            "from bad ones, it needs some of each."
        )
    return labelled


def _options(judge: Grader) -> JudgeOptions:
    assert isinstance(judge.options, JudgeOptions)
    return judge.options


def _is_graded(judge: Grader) -> bool:
    options = _options(judge)
    return options.threshold is None and bool(options.scale or find_rubric(options.rubric).items)


def _human_score(row: Row, case: Case, judge: Grader) -> float:
    written = case.get("human")
    value, (low, high) = read_label(written), judge.check.bounds
    if _options(judge).pairwise:
        value = _PREFERENCES.get(str(value), value)
        wanted, fits = '"output", "expected" or "tie"', value in (0, 0.5, 1)
    elif _is_graded(judge):
        wanted = f"a score from {low:g} to {high:g}"
        worded = low > 0 and not as_text(written).strip()[0].isdigit()  # "pass" is not a 1 of 5
        fits = isinstance(value, float) and low <= value <= high and not worded
    else:
        wanted, fits = '"pass" or "fail"', value in (0, 1)
    if not fits or not isinstance(value, float):
        raise row.error(f'for this judge "human" must be {wanted}, not {some([as_text(written)])}.')
    return value


async def grade_labelled(
    judge: Grader, labelled: Sequence[LabelledAnswer]
) -> tuple[Ratings, float | None]:
    """The verdicts, and what they cost when they were live. Raises on an outage."""
    scores: dict[int, Score] = {}

    async def grade(position: int) -> None:
        entry = labelled[position]
        score = scores[position] = await judge.grade(entry.case, entry.output)
        if score.status == "unmeasured" and GARBLED not in score.details:
            raise Unavailable(score.reason)

    await for_each(range(len(labelled)), grade, AT_ONCE)
    rows = [
        _rating(entry, scores[position], judge)
        for position, entry in enumerate(labelled)
        # "Not applicable" counts as a disagreement only where people found a fault.
        if scores[position].status != "not_applicable" or entry.human < judge.check.bounds[1]
    ]
    prices = [call.cost_usd for score in scores.values() for call in score.model_calls]
    cost = None if None in prices else sum(price or 0.0 for price in prices)
    pair = (1.0, 0.0) if _options(judge).pairwise else None
    return Ratings(rows, judge.check.bounds, pair, _is_graded(judge)), cost


def _rating(entry: LabelledAnswer, score: Score, judge: Grader) -> Rating:
    case, length = entry.case, len(entry.output.text)
    verdicts: tuple[float | None, ...] = (score.value,)
    if _options(judge).pairwise:
        verdicts = tuple(score.details.get(ORDERS, (None, None)))
        length -= len(as_text(case.expected))
    return Rating(case.id, entry.human, verdicts, length, score.reason, case.held_out)
