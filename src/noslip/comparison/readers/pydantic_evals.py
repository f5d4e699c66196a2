"""A pydantic-evals report, as `EvaluationReportAdapter.dump_json` writes it."""

import re
from typing import Any

import msgspec
from msgspec import Struct

from noslip.comparison.finished_suite import FinishedSuite
from noslip.comparison.locator import Locator
from noslip.comparison.readers.fields import score_of, slice_of, unmeasured_score
from noslip.core.records import Case, Score


class _PydanticEvaluation(Struct):
    value: Any = None
    reason: Any = None


class _BrokenEvaluator(Struct):
    name: str
    error_message: str = ""


class _PydanticCase(Struct):
    name: str
    source_case_name: str | None = None  # the same for all of a case's repeats
    inputs: Any = None
    expected_output: Any = None
    metadata: Any = None
    output: Any = None
    assertions: dict[str, _PydanticEvaluation] = {}
    scores: dict[str, _PydanticEvaluation] = {}
    metrics: dict[str, Any] = {}
    task_duration: Any = None
    evaluator_failures: list[_BrokenEvaluator] = []
    error_message: str | None = None

    def case(self) -> Case:
        name = self.source_case_name or self.name
        return Case(name, self.inputs, self.expected_output, slice_of(self.metadata))


class _Report(Struct):
    cases: list[_PydanticCase]
    failures: list[_PydanticCase] = []


def read(document: Any, locator: Locator) -> FinishedSuite:
    report = msgspec.convert(document, _Report)
    finished = FinishedSuite(str(locator), "pydantic-evals", "pydantic-evals")
    cases = locator.choose(report.cases)
    names = dict.fromkeys(name for case in cases for name in (*case.assertions, *case.scores))
    for case in cases:
        scores: dict[str, Score] = {}
        for broken in case.evaluator_failures:
            # An evaluator that broke does not say which scores it would have given.
            scores |= dict.fromkeys(names or [broken.name], unmeasured_score(broken.error_message))
        for name, result in (case.assertions | case.scores).items():
            scores[name] = score_of(result.value, result.reason)
        usage = {"latency": case.task_duration, "cost": case.metrics.get("cost")}
        finished.add(case.case(), scores, case.output, usage=usage)
    for failure in report.failures:
        finished.add(failure.case(), {}, error=failure.error_message or "the task raised")
    finished.numbered = any(re.fullmatch(r"Case \d+", case_id) for case_id in finished.cases)
    return finished
