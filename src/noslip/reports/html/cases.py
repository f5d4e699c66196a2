"""The data behind the page's table of cases: a row for each, and the worst ones in full."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

from markupsafe import Markup
from msgspec.structs import replace

from noslip.core.records import Metric, Sample, as_text, to_json
from noslip.core.results import CaseTable, RunResult, SuiteResult
from noslip.core.text import visible
from noslip.reports import wording
from noslip.store.runs import Store

_LONGEST_TEXT = 20_000  # characters of an input or an answer
_LONGEST_STEP = 4000  # of a tool's result, a chunk, a message or a reason
_MOST_STEPS = 100  # of each kind, in one trace
_MOST_ANSWERS = 10  # distinct answers to one case

# The order of the table. A case has the first that applies.
_STATUSES = (
    "violated",
    "broken",
    "crashed",
    "worse",
    "unmeasured",
    "failing",
    "partial",
    "better",
    "passing",
    "ungraded",
)


class CaseRow(NamedTuple):
    id: str
    slice: str | None
    status: str
    quarantined: int
    scores: list[float | None]  # now and before, for each grader in turn


@dataclass
class Explorer:
    """One suite's table of cases. cases.js draws it."""

    store: Store
    result: RunResult
    suite: SuiteResult
    table: CaseTable

    @classmethod
    def of(
        cls, store: Store, result: RunResult, suite: SuiteResult, against: str | None = None
    ) -> Self | None:
        table = store.table(result.id, suite.name)
        if not table or not suite.samples.total:
            return None
        if against:
            table = _with_baseline_from(table, store.table(against, suite.name))
        return cls(store, result, suite, table)

    @cached_property
    def graders(self) -> list[Metric]:
        return [m for m in self.suite.scales.values() if m.bounds and m.name in self.table.now]

    @cached_property
    def _positions(self) -> dict[str, int]:
        """By case id. Held-out cases are left out, so that nothing here can show one."""
        return {case: at for at, case in enumerate(self.table.ids) if not self.table.held_out[at]}

    @cached_property
    def _baseline(self) -> tuple[str, dict[str, str]] | None:
        """The latest of the baseline's runs that is stored, and its visible cases' hashes."""
        for run in reversed(self.suite.history):
            if table := self.store.table(run.id, self.suite.name):
                cases = zip(table.ids, table.hashes, table.held_out, strict=True)
                return run.id, {case: content for case, content, hidden in cases if not hidden}
        return None

    @cached_property
    def rows(self) -> list[CaseRow]:
        """The cases that ran, the worst first."""
        suite, table = self.suite, self.table
        named = self._crashed_or_unmeasured()
        named |= {move.name: "broken" for move in suite.broken}
        named |= {case: "violated" for gate in suite.gates for case in gate.violations}
        quarantined = {move.name for move in suite.quarantined}
        red = {g.slice for g in suite.gates if g.verdict == "fail" and g.by == "slice"}
        nothing = [None] * len(table.ids)
        columns = [(m, table.now[m.name], table.before.get(m.name, nothing)) for m in self.graders]
        ranked = []
        for case, at in self._positions.items():
            if case not in named and all(column[at] is None for column in table.now.values()):
                continue
            pairs = [(metric, now[at], before[at]) for metric, now, before in columns]
            status, fall, lowest = _status_by_scores(pairs)
            status = min(status, named.get(case, status), key=_STATUSES.index)
            scores = [score and round(score, 4) for _, *pair in pairs for score in pair]
            row = CaseRow(case, table.slices[at], status, int(case in quarantined), scores)
            order = _STATUSES.index(status), row.quarantined, -fall, row.slice not in red, lowest
            ranked.append((order, row))
        return [row for _, row in sorted(ranked, key=lambda pair: pair[0])]

    def _crashed_or_unmeasured(self) -> dict[str, str]:
        counts, found = self.suite.samples, dict[str, str]()
        if counts.crashed or counts.unmeasured:
            for sample in self.store.samples(self.result.id, self.suite.name):
                if sample.outcome == "crashed":
                    found[sample.case] = "crashed"
                elif not sample.complete:
                    found.setdefault(sample.case, "unmeasured")
        return found

    def detail(self, case_id: str) -> dict[str, Any] | None:
        if (at := self._positions.get(case_id)) is None:
            return None
        content = self.table.hashes[at]
        found: dict[str, Any] = {"now": self._answers(self.result.id, case_id)}
        if self._baseline and self._baseline[1].get(case_id) == content:
            found["before"] = self._answers(self._baseline[0], case_id)
        if case := self.store.case(content):
            found |= {"input": _text(case.input), "expected": _text(case.expected)}
            about = {"tags": ", ".join(case.tags)} | case.fields
            found["about"] = [[_text(k), _step(v)] for k, v in about.items() if v != ""]
        return _without_empty(found)

    def _answers(self, run: str, case: str) -> list[dict[str, Any]]:
        """Samples that differ only in time and cost count as one answer. The worst comes first."""
        alike: dict[bytes, dict[str, Any]] = {}
        for sample in sorted(self.store.samples(run, self.suite.name, case), key=self._mean_score):
            answer = _answer(sample, self.suite.scales)
            key = to_json(answer)
            if key not in alike:
                usage = [_usage(n, v, self.suite.scales) for n, v in sample.usage.items() if v]
                alike[key] = answer | {"count": 0, "usage": usage + ["cached"] * sample.cached}
            alike[key]["count"] += 1
        answers = list(alike.values())
        return answers[:-1][: _MOST_ANSWERS - 1] + answers[-1:]

    def _mean_score(self, sample: Sample) -> float:
        scores = ((metric, sample.scores.get(metric.name)) for metric in self.graders)
        shares = [_share(m, s.value) for m, s in scores if s and s.value is not None]
        return sum(shares) / len(shares) if shares else 0.999  # no score: just short of a pass

    def as_json(self, room: int) -> Iterator[Markup]:
        """In pieces, for a script element. The details stop once they have filled `room` bytes."""
        head = {
            "run": self.result.id,
            "suite": self.suite.name,
            "graders": [[_text(metric.name), metric.bounds] for metric in self.graders],
            "rerun": _text(wording.rerun(self.result, self.suite)),
            "compared": bool(self.suite.history),
            "baseline": self._baseline and self._baseline[0],
            "rows": self.rows,
        }
        yield _script_safe(to_json(head)[:-1] + b',"details":[')
        for index, row in enumerate(self.rows):
            piece = _script_safe(b"," * bool(index) + to_json(self.detail(row.id)))
            yield piece
            if (room := room - len(piece)) <= 0:
                break
        yield Markup("]}")


def _with_baseline_from(table: CaseTable, other: CaseTable | None) -> CaseTable:
    """The table with the other's scores as its baseline, hiding what either holds out."""
    if other is None:
        return replace(table, before={})
    places = {case: at for at, case in enumerate(zip(other.ids, other.hashes, strict=True))}
    same = [places.get(case) for case in zip(table.ids, table.hashes, strict=True)]
    hidden = {case for case, held_out in zip(other.ids, other.held_out, strict=True) if held_out}
    return replace(
        table,
        before={
            name: [None if at is None else scores[at] for at in same]
            for name, scores in other.now.items()
        },
        held_out=[
            own or case in hidden for case, own in zip(table.ids, table.held_out, strict=True)
        ],
    )


def _script_safe(json: bytes) -> Markup:
    """Only "<" can end a script element, or change how its end is found."""
    return Markup(json.replace(b"<", rb"\u003c").decode())


def _share(metric: Metric, value: float) -> float:
    low, high = metric.bounds or (0.0, 1.0)
    return (value - low) / (high - low)


def _status_by_scores(
    pairs: Iterable[tuple[Metric, float | None, float | None]],
) -> tuple[str, float, float]:
    """A case's status by its scores, its largest fall, and its lowest score."""
    fall, rise, lowest = 0.0, 0.0, math.inf
    for metric, now, before in pairs:
        if now is not None:
            lowest = min(lowest, share := _share(metric, now))
            move = 0.0 if before is None else share - _share(metric, before)
            fall, rise = max(fall, -move), max(rise, move)
    if lowest == math.inf:
        return "ungraded", 0.0, lowest
    if fall >= wording.LEAST_MOVE:
        return "worse", fall, lowest
    if rise >= wording.LEAST_MOVE:
        return "better", 0.0, lowest
    return "failing" if lowest <= 0.5 else "partial" if lowest < 1 else "passing", 0.0, lowest


def _text(value: Any, longest: int = _LONGEST_TEXT) -> str:
    text = as_text(value)
    if len(text) > longest:
        return f"{visible(text[:longest])}\n[and {len(text) - longest:,} more characters]"
    return text if text.isprintable() else visible(text)


def _step(value: Any) -> str:
    return _text(value, _LONGEST_STEP)


def _without_empty(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value}


def _usage(name: str, value: float, scales: dict[str, Metric]) -> str:
    metric = scales.get(name, Metric(name, None))
    shown = wording.level(value, metric)
    return shown if metric.unit else f"{shown} {name.removesuffix('s') if value == 1 else name}"


def _answer(sample: Sample, scales: dict[str, Metric]) -> dict[str, Any]:
    trace, failure = sample.output.trace, sample.failure
    steps = trace.tool_calls, trace.chunks, trace.messages
    return _without_empty(
        {
            "outcome": sample.outcome,
            "text": _text(sample.output.value),
            "failure": failure and [_step(failure.message), _step(failure.detail)],
            "scores": [
                [
                    _text(name),
                    score.status if score.value is None else score.value,
                    _step(score.reason),
                ]
                for name, score in sample.scores.items()
                if name in scales
            ],
            "calls": [
                [_step(call.name), _step(call.arguments), _step(call.result), _step(call.error)]
                for call in trace.tool_calls[:_MOST_STEPS]
            ],
            "chunks": [
                [_step(chunk.id), chunk.score, _step(chunk.text)]
                for chunk in trace.chunks[:_MOST_STEPS]
            ],
            "messages": [
                [_step(message.get("role")), _step(message.get("content") or message)]
                for message in trace.messages[:_MOST_STEPS]
            ],
            "cut": sum(max(len(kind) - _MOST_STEPS, 0) for kind in steps),
        }
    )
