"""DeepEval's test runs: `.deepeval/.latest_test_run.json`, and the files of its results folder."""

import re
from typing import Any

import msgspec
from msgspec import Struct

from noslip.comparison.finished_suite import FinishedSuite
from noslip.comparison.locator import Locator
from noslip.comparison.readers.fields import content_ids, score_of, slice_of, unmeasured_score
from noslip.core.records import Case, Score


class _DeepEvalMetric(Struct):
    name: str
    success: bool | None = None
    reason: Any = None
    error: Any = None


class _TestCase(Struct, rename="camel"):
    name: Any = None
    input: Any = None
    actual_output: Any = None
    expected_output: Any = None
    scenario: Any = None
    expected_outcome: Any = None
    turns: list[dict[str, Any]] | None = None
    success: bool | None = None
    metrics_data: list[_DeepEvalMetric] | None = None
    metadata: Any = None
    additional_metadata: Any = None

    @property
    def content(self) -> Any:
        """A conversation is identified by its scenario, or else by the user's first message."""
        opening = (turn.get("content") for turn in self.turns or () if turn.get("role") == "user")
        return self.input or self.scenario or next(opening, self.name)

    @property
    def expected(self) -> Any:
        return self.expected_output or self.expected_outcome


class _Run(Struct, rename="camel"):
    test_cases: list[_TestCase] = []
    conversational_test_cases: list[_TestCase] | None = None


def read(document: Any, locator: Locator) -> FinishedSuite:
    run = msgspec.convert(document, _Run)
    tests = locator.choose([*run.test_cases, *(run.conversational_test_cases or ())])
    # A test's name is usually a row number or its pytest function's name, so it is a poor id.
    ids = content_ids((test.content, [test.expected, _given_name(test)]) for test in tests)
    finished = FinishedSuite(str(locator), "DeepEval", "deepeval")
    for test, case_id in zip(tests, ids, strict=True):
        group = slice_of(test.metadata or test.additional_metadata)
        case = Case(case_id, test.content, test.expected, group)
        finished.add(case, _scores(test), test.actual_output or test.turns)
    return finished


def _given_name(test: _TestCase) -> Any:
    return None if re.fullmatch(r"(conversational_)?test_case_\d+", str(test.name)) else test.name


def _scores(test: _TestCase) -> dict[str, Score]:
    """Uses each metric's `success`, since for some, such as toxicity, a lower score is better."""
    scores: dict[str, Score] = {}
    for metric in test.metrics_data or ():
        name = metric.name if metric.name not in scores else f"{metric.name} ({len(scores) + 1})"
        scores[name] = (
            unmeasured_score(metric.error)
            if metric.error
            else score_of(metric.success, metric.reason)
        )
    failed = next((score for score in scores.values() if score.value == 0), None)
    broken = next((score for score in scores.values() if score.value is None), None)
    return {"pass": failed or broken or score_of(test.success)} | scores
