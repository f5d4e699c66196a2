"""A sample without an answer may still have leaked, or called a forbidden tool."""

import dataclasses
import re
from collections.abc import Sequence

from msgspec.structs import asdict, replace

from noslip.core.records import Case, Output, Score
from noslip.graders.base import UNREADABLE, Grader, leaks_in, redact_score
from noslip.graders.transcript import Unfinished, other_texts

# A traceback's source lines are the agent's code, not its words.
_FRAMES = re.compile(r'^[ |]+File ".*", line \d+.*\n(?:[ |]*    .*\n)*', re.MULTILINE)


async def check_unanswered(
    score: Score, grader: Grader, case: Case, output: Output, errors: Sequence[str]
) -> Score:
    """The sample's score, with what the grader of a `never` gate finds in its trace and errors."""
    errors = tuple(_FRAMES.sub("", text) for text in errors if text)
    found = await grader.grade(case, Unfinished(**asdict(output), errors=errors))
    score = replace(score, model_calls=found.model_calls)
    if found.value not in (None, grader.check.bounds[1]) and not found.details.get(UNREADABLE):
        score = replace(score, reason=found.reason, violated=True)
    # A function or a judge does not say what it saw, and may not have been able to read it.
    said = (
        [*errors, *other_texts(case, output), output.text]
        if score.violated or not grader.scan
        else []
    )
    return _with_sensitive(score, [*found.sensitive, *leaks_in(said)])


async def mark_leaks(score: Score, grader: Grader, case: Case, texts: Sequence[str]) -> Score:
    """The score, with what a grader of leaks finds in these texts marked to be masked."""
    for part in grader.with_parts():
        if part.scan:
            found = await dataclasses.replace(part, check=part.scan).grade(case, Output([*texts]))
            score = _with_sensitive(score, found.sensitive)
    return score


def _with_sensitive(score: Score, texts: Sequence[str]) -> Score:
    return redact_score(replace(score, sensitive=(*score.sensitive, *texts))) if texts else score
