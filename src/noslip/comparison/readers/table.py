"""Plain tables of scores: a row for each sample, or for each case with its counts."""

from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from random import Random
from typing import Any

from noslip.comparison.finished_suite import MAX_REPEATS, MAX_SAMPLES, TABLE, FinishedSuite
from noslip.comparison.locator import Locator
from noslip.comparison.readers.fields import unmeasured_score
from noslip.core.errors import NoslipError
from noslip.core.records import USAGE_METRICS, Case, Score, as_text
from noslip.core.text import clip, some
from noslip.datasets.cases import canonical, derived_id, is_held_out, label, mapped, tags_of
from noslip.datasets.formats import read_rows
from noslip.datasets.row import Row, read_score

_IDS = ("case", "case_id", "case id", "id", "input")
_SCORES = ("score", "passed", "pass", "success", "correct", "reward", "passes")
_SYSTEMS = ("system", "provider", "model", "agent", "variant", "experiment", "suite")
# Such a column names a system if one case has several values in it, and else describes the case.
_SETTINGS = ("prompt", "version", "temperature", "config", "branch")
_FOOTERS = {"total", "totals", "grand total", "average", "mean", "overall"}
_NO_SCORE = (None, "none", "error")
_PASSED, _FAILED = Score(1.0), Score(0.0)
_PLAIN = {"1": _PASSED, "0": _FAILED}  # nearly every score, so they are shared to save memory


def read(locator: Locator) -> FinishedSuite:
    _check_length(locator)
    written = read_rows(locator.path, _IDS + _SCORES)
    rows = [Row(row.file, row.line, mapped(row, {}), row.unit) for row in written]
    finished = FinishedSuite(str(locator), TABLE, "scores")
    if not any(row.values for row in rows):
        return finished
    columns = list(dict.fromkeys(name for row in rows for name in row.values))
    if all("error" in row.values for row in rows) and set(_SCORES).isdisjoint(columns):
        columns.append("score")  # an outage left it empty
    key, metric = _column(_IDS, columns, locator), _column(_SCORES, columns, locator)
    rows = [row for row in rows if len(row.values) > 1 or not _is_comment(row.values.get(key))]
    if rows and as_text(rows[-1].values.get(key)).strip(" :").lower() in _FOOTERS:
        rows.pop()
    systems = [name for name in columns if name in _SYSTEMS]
    systems += [name for name in columns if name in _SETTINGS and _varies(rows, key, name)]
    rows = locator.choose(rows, lambda row: row.values, systems)
    if "metric" in columns:
        _read_long(rows, key, metric, finished)
        return finished
    measured = [name for name in USAGE_METRICS if name in columns]
    for row in rows:
        case, values = _case(row, key, finished), row.values
        usage = {name: read_score(values.get(name), formatted=True) for name in measured}
        for score in _scores(row, metric):
            if score.value is None:
                finished.add(case, {}, values.get("output"), error=score.reason)
            else:
                finished.add(case, {"score": score}, values.get("output"), usage=usage)
    return finished


def _check_length(locator: Locator) -> None:
    """Count a large file's rows before loading them into memory."""
    if locator.path.is_file() and locator.path.stat().st_size > MAX_SAMPLES * len("1,1\n"):
        rows = read_rows(locator.path, _IDS + _SCORES)
        if next(islice(rows, MAX_SAMPLES, None), None):
            raise NoslipError(f"{locator} is over the limit of {MAX_SAMPLES:,} rows.")


def _is_comment(text: Any) -> bool:
    """A comment, or the end of a Markdown block."""
    return as_text(text).startswith(("# ", "```"))


def _read_long(rows: Sequence[Row], key: str, column: str, finished: FinishedSuite) -> None:
    """With a `metric` column, a case's nth row of each metric belongs to its nth sample."""
    samples: dict[str, dict[str, list[Score]]] = {}
    for row in rows:
        case = _case(row, key, finished)
        finished.cases.setdefault(case.id, case)
        name = label(row.values.get("metric")) or "score"
        samples.setdefault(case.id, {}).setdefault(name, []).extend(_scores(row, column))
    for case_id, metrics in samples.items():
        for repeat in range(max(map(len, metrics.values()))):
            scores = {name: got[repeat] for name, got in metrics.items() if repeat < len(got)}
            finished.add(finished.cases[case_id], scores)


def _column(names: Sequence[str], columns: Collection[str], locator: Locator) -> str:
    if found := next((name for name in names if name in columns), None):
        return found
    raise NoslipError(
        f'{locator} has nothing under "{names[0]}", only under {some(columns, 12)}. A table '
        "of results needs `case` and `score`; results of promptfoo, Inspect, DeepEval and "
        "pydantic-evals are read from their JSON, and noslip's from `-o FILE.jsonl`."
    )


def _varies(rows: Sequence[Row], key: str, name: str) -> bool:
    seen: dict[str | None, Any] = {}
    pairs = ((label(row.values.get(key)), row.values.get(name)) for row in rows)
    return any(seen.setdefault(case, value) != value for case, value in pairs)


def _case(row: Row, key: str, finished: FinishedSuite) -> Case:
    values = row.values
    if not (name := label(values.get(key))):
        raise row.error(f'the "{key}" is empty. Fill it in, or remove the row.')
    name = derived_id(values[key]) if key == "input" else name
    group, expected = label(values.get("slice")), values.get("expected")
    if known := finished.cases.get(name):
        _check_repeat(row, known, "slice", group)
        _check_repeat(row, known, "expected", expected)
        return known
    split = "holdout" if is_held_out(values.get("split")) else None
    return Case(name, values.get("input"), expected, group, tags_of(values.get("tags")), split)


def _check_repeat(row: Row, case: Case, field: str, value: Any) -> None:
    first = case.get(field)
    if first != value and None not in (first, value) and canonical(first) != canonical(value):
        raise row.error(
            f'the case "{clip(case.id)}" has another {field} further up. Rows that share a name '
            "are repeats of one case, so give different cases different names."
        )


def _scores(row: Row, column: str) -> Iterator[Score]:
    values = row.values
    text = as_text(values.get(column)).strip()
    counted = column == "passes" or (
        column != "score" and "trials" in values and "trial" not in values
    )
    if text in _PLAIN and not counted and "reason" not in values:
        yield _PLAIN[text]
    elif (score := read_score(text, formatted=True)) in _NO_SCORE:
        yield unmeasured_score(values.get("error") or f"{row.place} has no {column}")
    elif counted:
        passes, trials = _number(row, column), _number(row, "trials")
        if passes % 1 or trials % 1 or not 0 <= passes <= trials or not 0 < trials <= MAX_REPEATS:
            raise row.error(
                f"{passes:g} passes in {trials:g} trials cannot be. Both are whole numbers, "
                f"and there are 1 to {MAX_REPEATS:,} trials."
            )
        yield from _shuffled_scores(int(passes), int(trials), row.line)
    else:
        value = score if isinstance(score, float) else _number(row, column)
        yield Score(value, as_text(values.get("reason")))


def _shuffled_scores(passes: int, trials: int, seed: int) -> list[Score]:
    """In a fixed random order, since pass^k and the like read repeats in blocks."""
    scores = [_PASSED] * passes + [_FAILED] * (trials - passes)
    if 0 < passes < trials:
        Random(seed).shuffle(scores)
    return scores


def _number(row: Row, column: str) -> float:
    written = as_text(row.values.get(column)).strip()
    if not isinstance(found := read_score(written, formatted=True), float):
        raise row.error(
            f'the {column} "{clip(written, 40)}" is not a number, true or false, or pass or fail.'
        )
    return found
