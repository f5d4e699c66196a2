"""promptfoo's `eval -o results.json`, formats 2 and 3, and its `.jsonl`."""

from typing import Any

import msgspec
from msgspec import Struct, field

from noslip.comparison.finished_suite import (
    FinishedSuite,
    content_ids,
    metric_name,
    score_of,
    slice_of,
    unmeasured_score,
)
from noslip.comparison.locator import Locator
from noslip.core.errors import NoslipError
from noslip.core.records import Case, Score
from noslip.datasets.cases import derived_id, label

_ERROR = 2  # a `failureReason`; 1 is an assertion that failed
_RUNTIME_VARS = ("__", "_conversation", "sessionId")


class _PromptfooTest(Struct):
    vars: dict[str, Any] | None = None
    description: Any = None
    metadata: Any = None
    assertions: list[dict[str, Any]] | None = field(name="assert", default=None)


class _Grade(Struct, rename="camel"):
    passed: Any = field(name="pass", default=None)
    reason: Any = None
    metadata: dict[str, Any] | None = None
    component_results: "list[_Grade | None] | None" = None


class _PromptfooResponse(Struct, rename="camel"):
    output: Any = None
    error: Any = None
    cached: Any = False
    token_usage: dict[str, Any] | None = None


class _PromptfooResult(Struct, rename="camel"):
    success: bool
    provider: str | dict[str, Any] = ""
    prompt: dict[str, Any] = {}
    prompt_idx: int | None = None
    vars: dict[str, Any] | None = None
    test_case: _PromptfooTest | None = None
    response: _PromptfooResponse | None = None
    error: Any = None
    failure_reason: int | None = None
    score: Any = None
    named_scores: dict[str, Any] | None = None
    grading_result: _Grade | None = None
    latency_ms: float | None = None
    cost: Any = None


class _TableRow(Struct):
    test: _PromptfooTest = field(default_factory=_PromptfooTest)


class _Table(Struct):
    body: list[_TableRow] = []


class _Summary(Struct):
    results: list[_PromptfooResult]
    version: int = 3
    table: _Table | None = None  # format 2 keeps the tests here


def read(document: Any, locator: Locator) -> FinishedSuite:
    if isinstance(document, list):
        document = {"results": document}
    inner = document["results"]
    summary = msgspec.convert(inner if isinstance(inner, dict) else document, _Summary)
    if summary.version not in (2, 3):
        raise NoslipError(f"{locator} has promptfoo's format {summary.version}, not 2 or 3.")
    labels = _labels(summary.results)
    chosen = locator.choose(range(len(labels)), labels.__getitem__, ["provider", "prompt"])
    results = [summary.results[index] for index in chosen]
    rows = summary.table.body if summary.table else []
    listed = {derived_id(row.test.vars or {}): row.test for row in rows}
    tests = [
        result.test_case or listed.get(derived_id(result.vars or {})) or _PromptfooTest()
        for result in results
    ]
    inputs = [
        {
            k: v
            for k, v in (test.vars or result.vars or {}).items()
            if not k.startswith(_RUNTIME_VARS)
        }
        for result, test in zip(results, tests, strict=True)
    ]
    ids = content_ids(zip(inputs, ([t.description, _checks(t)] for t in tests), strict=True))
    finished = FinishedSuite(str(locator), "promptfoo", "promptfoo")
    for result, test, content, case_id in zip(results, tests, inputs, ids, strict=True):
        fields = {"assertions": checks} if (checks := _checks(test)) else {}
        _add(finished, Case(case_id, content, slice=slice_of(test.metadata), fields=fields), result)
    finished.extras = finished.metrics.keys() - {"pass"}
    return finished


def _labels(results: list[_PromptfooResult]) -> list[dict[str, str]]:
    """A provider that is listed twice without a label is told apart by its column."""
    labels, columns = [], dict[tuple[str, str], set[int | None]]()
    for result in results:
        provider = result.provider if isinstance(result.provider, dict) else {"id": result.provider}
        prompt = result.prompt.get("label") or result.prompt.get("display")
        names = label(provider.get("label") or provider.get("id")) or "", label(prompt) or ""
        columns.setdefault(names, set()).add(result.prompt_idx)
        labels.append(names)
    return [
        {
            "provider": f"{names[0]} ({(result.prompt_idx or 0) + 1})"
            if len(columns[names]) > 1
            else names[0],
            "prompt": " ".join(names[1].split()),
        }
        for names, result in zip(labels, results, strict=True)
    ]


def _checks(test: _PromptfooTest) -> list[dict[str, Any]] | None:
    """The assertions are the case's part of the ruler."""
    essential = ("type", "value", "threshold", "assert")
    checks = [{k: a[k] for k in essential if a.get(k) is not None} for a in test.assertions or ()]
    return checks or None


def _add(finished: FinishedSuite, case: Case, result: _PromptfooResult) -> None:
    response, grade = result.response or _PromptfooResponse(), result.grading_result
    # Format 2 has no `failureReason`, and uses `error` for a failed assertion too.
    ungraded = not result.success and grade is None and result.failure_reason is None
    if result.failure_reason == _ERROR or (ungraded and (result.error or response.error)):
        error = str(result.error or response.error or "promptfoo gives no cause")
        finished.add(case, {}, response.output, error=error)
        return
    reason = grade.reason if grade else result.error
    scores = {"pass": Score(float(result.success), label(reason) or "")}
    if result.score is not None:
        scores["score"] = score_of(result.score, reason)
    for name, value in (result.named_scores or {}).items():
        scores.setdefault(metric_name(name), score_of(value))
    if grade and not result.success and _only_graders_broke(grade):
        scores = dict.fromkeys(scores, unmeasured_score(reason))
    seconds = None if result.latency_ms is None else result.latency_ms / 1000
    usage = {"latency": seconds, "cost": result.cost}
    usage["tokens"] = (response.token_usage or {}).get("total")
    finished.add(case, scores, response.output, usage=usage, cached=bool(response.cached))


def _only_graders_broke(grade: _Grade) -> bool:
    """promptfoo counts a judge that could not answer as a failed assertion."""
    failed = [part for part in grade.component_results or [grade] if part and not part.passed]
    return bool(failed) and all((part.metadata or {}).get("graderError") for part in failed)
