"""promptfoo's `eval -o results.json`, formats 2 and 3, and its `.jsonl`."""

from typing import Any

import msgspec
from msgspec import Struct, field

from noslip.comparison.finished_suite import FinishedSuite, metric_name
from noslip.comparison.locator import Locator
from noslip.comparison.readers.fields import content_ids, score_of, slice_of, unmeasured_score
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

    def names(self) -> tuple[str, str]:
        """The provider's and the prompt's."""
        provider = self.provider if isinstance(self.provider, dict) else {"id": self.provider}
        prompt = self.prompt.get("label") or self.prompt.get("display")
        return label(provider.get("label") or provider.get("id")) or "", label(prompt) or ""


class _TableRow(Struct):
    test: _PromptfooTest = field(default_factory=_PromptfooTest)


class _Table(Struct):
    body: list[_TableRow] = []


class _Summary(Struct):
    results: list[_PromptfooResult]
    version: int = 3
    table: _Table | None = None  # format 2 keeps the tests here


def read(document: Any, locator: Locator) -> FinishedSuite:
    inner = document["results"]
    summary = msgspec.convert(inner if isinstance(inner, dict) else document, _Summary)
    if summary.version not in (2, 3):
        raise NoslipError(f"{locator} has promptfoo's format {summary.version}, not 2 or 3.")
    rows = summary.table.body if summary.table else []
    listed = {derived_id(row.test.vars or {}): row.test for row in rows}
    results = _chosen(summary.results, locator)
    tests = [
        result.test_case or listed.get(derived_id(result.vars or {})) or _PromptfooTest()
        for result in results
    ]
    inputs = list(map(_input, results, tests))
    ids = content_ids(zip(inputs, ([t.description, _checks(t)] for t in tests), strict=True))
    finished = FinishedSuite(str(locator), "promptfoo", "promptfoo")
    for result, test, content, case_id in zip(results, tests, inputs, ids, strict=True):
        fields = {"assertions": checks} if (checks := _checks(test)) else {}
        _add(finished, Case(case_id, content, slice=slice_of(test.metadata), fields=fields), result)
    finished.optional_metrics = finished.metrics.keys() - {"pass"}
    return finished


def _chosen(results: list[_PromptfooResult], locator: Locator) -> list[_PromptfooResult]:
    """The results of one provider and one prompt."""
    columns: dict[tuple[str, str], set[int | None]] = {}
    for result in results:
        columns.setdefault(result.names(), set()).add(result.prompt_idx)

    def labels(result: _PromptfooResult) -> dict[str, str]:
        provider, prompt = result.names()
        if len(columns[provider, prompt]) > 1:  # listed twice without a label: add its column
            provider += f" ({(result.prompt_idx or 0) + 1})"
        return {"provider": provider, "prompt": " ".join(prompt.split())}

    return locator.choose(results, labels, ["provider", "prompt"])


def _input(result: _PromptfooResult, test: _PromptfooTest) -> dict[str, Any]:
    variables = test.vars or result.vars or {}
    return {name: value for name, value in variables.items() if not name.startswith(_RUNTIME_VARS)}


def _checks(test: _PromptfooTest) -> list[dict[str, Any]] | None:
    """The assertions go into the case's hash, so that editing one changes the ruler."""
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
