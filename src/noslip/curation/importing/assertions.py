"""promptfoo's assertions as graders."""

import csv
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from noslip.config.section import Section
from noslip.core.errors import NoslipError
from noslip.core.records import USAGE_METRICS, as_text
from noslip.core.text import clip
from noslip.datasets.row import cell_value, column_key
from noslip.graders import KINDS

Options = dict[str, Any]
JUDGE = "judge"  # the model that imported judges name

_SAME_MEANING = {
    *("equals", "contains", "icontains", "regex", "starts-with", "is-json", "contains-json"),
    *("contains-any", "contains-all", "icontains-any", "icontains-all", "levenshtein", "similar"),
    *("trajectory:tool-used", "trajectory:tool-sequence", "trajectory:tool-args-match"),
    *("trajectory:step-count", "tool-call-f1"),
}
_THRESHOLDS = {"levenshtein": 5, "similar": 0.75, "tool-call-f1": 1.0}  # promptfoo's defaults
_OWN_RUBRIC = {"llm-rubric", "model-graded-closedqa", "g-eval"}
_BUILT_IN_RUBRIC = {"answer-relevance": "answer-relevance", "context-faithfulness": "groundedness"}
_FACTUAL = {"factuality", "model-graded-factuality"}
_ADVICE = {
    "latency": "use a ceiling gate on latency",
    "cost": "use a ceiling gate on cost",
    "javascript": "rewrite it as a python grader",
    "python": "a python grader names a function and gets other arguments",
}
# The types that a CSV cell can name and that have no grader. A cell that names none is an `equals`.
_OTHER_TYPES = (
    "bleu|classifier|contains-(?:html|sql|xml)|context-(?:recall|relevance)|conversation-relevance|"
    "cost|finish-reason|gleu|guardrails|is-(?:html|refusal|sql|xml|valid-[a-z-]+)|javascript|"
    "latency|meteor|moderation|perplexity(?:-score)?|pi|python|rouge-[nls]|ruby|search-rubric|"
    "skill-used|trace-[a-z-]+|trajectory:goal-success|webhook|word-count"
)
_TYPES = sorted({*_SAME_MEANING, *_OWN_RUBRIC, *_BUILT_IN_RUBRIC, *_FACTUAL})
_CELL = re.compile(
    rf"((?:not-)?(?:{'|'.join(_TYPES)}|{_OTHER_TYPES}|fn|eval|grade))(?:\(([\d.]+)\))?(?::(.*))?",
    re.DOTALL,
)
_ALIASES = {"fn": "javascript", "eval": "javascript", "grade": "llm-rubric"}
_VARIABLE = re.compile(r"\{\{\s*(\w+)\s*\}\}")


class _NoGrader(Exception):
    pass


def from_cell(text: str) -> Options:
    """An `__expected` cell: `contains:Paris`, `similar(0.8):Hello`, or just the answer."""
    if text.startswith("file://"):
        return {"type": "python" if ".py" in text else "javascript", "value": text}
    if not (match := _CELL.fullmatch(text)):
        return {"type": "equals", "value": text}
    kind, threshold, value = _ALIASES.get(match[1], match[1]), match[2], (match[3] or "").strip()
    assertion: Options = {"type": kind, "value": value or None}
    if kind.endswith(("-any", "-all")):
        cells = next(csv.reader([" ".join(value.splitlines())], skipinitialspace=True), [])
        assertion["value"] = [cell.strip() for cell in cells]
    elif kind.endswith("-json") and value:
        assertion["value"] = cell_value(value)
    if kind.endswith("similar"):
        assertion["threshold"] = 0.8
    return assertion | ({"threshold": number(threshold)} if threshold else {})


def number(text: Any) -> Any:
    try:
        return int(found) if (found := float(text)) % 1 == 0 else found
    except (TypeError, ValueError):
        return text


def graders_of(
    assertions: Sequence[Any],
    variables: Mapping[str, Any],
    threshold: Any,
    leave_out: Callable[[str], None],
) -> dict[str, Options]:
    """One grader for each `metric` name; the assertions without one share "pass"."""
    groups: dict[str, list[tuple[Options, Any]]] = {}
    for assertion in assertions:
        try:
            grader = _grader(assertion, variables, leave_out)
        except _NoGrader as why:
            leave_out(str(why))
            continue
        name = as_text(assertion.get("metric")) if threshold is None else ""
        name = f"{name} check" if name in USAGE_METRICS else name
        groups.setdefault(name or "pass", []).append((grader, assertion.get("weight", 1)))
    return {name: _combined(parts, threshold) for name, parts in groups.items()}


def _combined(parts: Sequence[tuple[Options, Any]], threshold: Any) -> Options:
    if threshold is not None:
        weighted = [grader | {"weight": weight} for grader, weight in parts]
        return {"type": "weighted", "of": weighted, "threshold": threshold}
    graders = [grader for grader, _ in parts]
    return graders[0] if len(graders) == 1 else {"type": "all", "of": graders}


def _grader(
    assertion: Any, variables: Mapping[str, Any], leave_out: Callable[[str], None]
) -> Options:
    if not isinstance(assertion, dict) or not isinstance(assertion.get("type"), str):
        raise _NoGrader("an assertion without a type, or given by $ref")
    written = assertion["type"]
    kind, name = written.removeprefix("not-"), f'the assertion "{clip(written, 40)}"'
    if kind == "assert-set":
        parts = assertion.get("assert")
        parts = parts if isinstance(parts, list) else []
        parts = [part | {"metric": None} if isinstance(part, dict) else part for part in parts]
        if not (found := graders_of(parts, variables, assertion.get("threshold"), leave_out)):
            raise _NoGrader(f"{name}, of which nothing is left")
        return found["pass"]
    if kind not in _TYPES:
        raise _NoGrader(f"{name}: {_ADVICE.get(kind, 'noslip has no grader like it')}")
    if assertion.get("transform") or assertion.get("contextTransform"):
        raise _NoGrader(f"{name} with a transform")
    if assertion.get("weight") == 0:
        raise _NoGrader(f"{name} with weight 0, which cannot fail")
    grader = _options(kind, _rendered(assertion.get("value"), variables, name))
    used = {"type", "value", "metric", "weight"}
    if kind in _THRESHOLDS:
        grader["threshold"] = assertion.get("threshold", _THRESHOLDS[kind])
        used.add("threshold")
    try:
        Section(grader, "").parse(KINDS.load(grader["type"]).options)
    except NoslipError as error:
        raise _NoGrader(f"{name}{error}") from None
    for key in assertion.keys() - used:
        leave_out(f'"{key}" of {name}, which is kept without it')
    return grader | ({"negate": True} if kind != written else {})


def _options(kind: str, value: Any) -> Options:
    if kind in _BUILT_IN_RUBRIC:
        return {"type": "judge", "model": JUDGE, "rubric": _BUILT_IN_RUBRIC[kind]}
    if value in (None, "", []) and not kind.endswith("-json"):
        raise _NoGrader(f'the assertion "{kind}" without a value')
    if kind in _SAME_MEANING:
        if isinstance(value, str) and kind.endswith(("-any", "-all")):
            value = [part.strip() for part in value.split(",")]
        return {"type": kind} | ({} if value is None else {"value": value})
    criteria = "; ".join(map(as_text, value)) if isinstance(value, list) else as_text(value)
    lead = "is factually consistent with" if kind in _FACTUAL else "meets"
    return {"type": "judge", "model": JUDGE, "rubric": f"The answer {lead} this: {criteria}"}


def _rendered(value: Any, variables: Mapping[str, Any], name: str) -> Any:
    """promptfoo fills a test's variables into an assertion's value."""
    if isinstance(value, list):
        return [_rendered(part, variables, name) for part in value]
    if not isinstance(value, str):
        return value
    if value.startswith(("file://", "package:")):
        raise _NoGrader(f"{name}, whose value is in another file")
    known = {column_key(key): text for key, text in variables.items()}  # as a table's header is
    unknown = set(map(column_key, _VARIABLE.findall(value))) - known.keys()
    if unknown or re.search(r"\{[{%]", _VARIABLE.sub("", value)):
        raise _NoGrader(f"{name}, whose value is a template beyond {{{{variable}}}}")
    return _VARIABLE.sub(lambda match: as_text(known[column_key(match[1])]), value)
