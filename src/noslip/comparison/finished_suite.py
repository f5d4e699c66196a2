"""One suite's finished samples, whichever tool took them."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from noslip.core.errors import NoslipError
from noslip.core.records import (
    USAGE_METRICS,
    Case,
    Failure,
    Metric,
    Output,
    Sample,
    Score,
    as_text,
    plain,
)
from noslip.core.storable import MAX_MESSAGE
from noslip.core.text import clip, head
from noslip.datasets.cases import case_hash, derived_id, label
from noslip.datasets.score_cells import read_score

NOSLIP, TABLE = "noslip", "table"
OTHER_TOOLS = ("promptfoo", "Inspect", "DeepEval", "pydantic-evals", TABLE)
MAX_REPEATS = 1000
MAX_SAMPLES = 2_000_000
NO_CONTENT = case_hash(Case("", None))  # the hash of a case that is known by its id alone

_NO_OUTPUT = Output()
_SLICE_NAMES = ("slice", "category")


@dataclass
class FinishedSuite:
    origin: str  # the file, and what was chosen from it
    tool: str
    name: str  # of the suite
    cases: dict[str, Case] = field(default_factory=dict)
    samples: dict[str, list[Sample]] = field(default_factory=dict)
    metrics: dict[str, Metric] = field(default_factory=dict)  # the graded ones
    hashes: dict[str, str] = field(default_factory=dict)  # where `cases` lack the true content
    graders: dict[str, str] = field(default_factory=dict)  # content hashes, or the tool's name
    extras: set[str] = field(default_factory=set)  # metrics that a verdict can do without
    guards: tuple[str, ...] = ()  # the metrics that a noslip run held under a `never` gate
    whole_run: bool = False  # of a noslip run from which no suite was chosen
    numbered: bool = False  # its ids may be row numbers, which shift when a case is inserted
    partial: str | None = None  # why it cannot be promoted
    size: int = 0

    def add(
        self,
        case: Case,
        scores: Mapping[str, Score],
        answer: Any = None,
        *,
        error: str | None = None,
        usage: Mapping[str, Any] | None = None,
        cached: bool = False,
    ) -> None:
        """An `error` of another tool may be an outage, so it is unmeasured rather than failed."""
        scores = {metric_name(name): score for name, score in scores.items()}
        for name in scores:
            if name not in self.metrics:
                self.metrics[name], self.graders[name] = Metric(name), self.tool
        figures = {k: n for k, v in (usage or {}).items() if isinstance(n := read_score(v), float)}
        sample = Sample(
            case.id,
            len(self.samples.get(case.id, ())),
            "scored" if error is None else "unmeasured",
            _NO_OUTPUT if answer is None else Output(plain(answer)),
            scores,
            figures if error is None else {},
            None if error is None else Failure("error", clip(error.split("\n    at ")[0], 500)),
            cached,
        )
        self.keep(case, sample)

    def keep(self, case: Case, sample: Sample) -> None:
        self.size += 1
        if sample.repeat >= MAX_REPEATS or self.size > MAX_SAMPLES:
            raise NoslipError(
                f"{self.origin} is over the limit of {MAX_REPEATS:,} repeats of a case or "
                f'{MAX_SAMPLES:,} samples, at the case "{clip(case.id)}".'
            )
        self.cases.setdefault(case.id, case)
        self.samples.setdefault(case.id, []).append(sample)

    def hash_of(self, case_id: str) -> str:
        if case_id not in self.hashes:
            case = self.cases[case_id]
            bare = case.input is None and case.expected is None and not case.fields
            self.hashes[case_id] = NO_CONTENT if bare else case_hash(case)
        return self.hashes[case_id]


def metric_name(name: str) -> str:
    return f"{name} score" if name in USAGE_METRICS else name


def score_of(value: Any, reason: Any = None) -> Score:
    """What cannot be read as a score is no zero."""
    if not isinstance(found := read_score(value), float):
        return unmeasured_score(reason or f"the score {as_text(value) or 'null'} is not a number")
    return Score(found, head(as_text(plain(reason)), MAX_MESSAGE))


def unmeasured_score(reason: Any) -> Score:
    return Score(reason=clip(as_text(reason), 500), status="unmeasured")


def slice_of(metadata: Any) -> str | None:
    known = metadata if isinstance(metadata, dict) else {}
    return next(filter(None, (label(known.get(name)) for name in _SLICE_NAMES)), None)


def content_ids(entries: Iterable[tuple[Any, Any]]) -> list[str]:
    """A readable id for each input. The second value tells apart different cases that share one."""
    keyed = [(content, derived_id(content), derived_id(rest)) for content, rest in entries]
    variants: dict[str, set[str]] = {}
    for _, key, rest in keyed:
        variants.setdefault(key, set()).add(rest)
    return [
        _slug(content) + key + (f"-{rest[:6]}" if len(variants[key]) > 1 else "")
        for content, key, rest in keyed
    ]


def _slug(content: Any) -> str:
    parts = [content[key] for key in sorted(content)] if isinstance(content, dict) else [content]
    # The question is usually the wordiest part.
    text = max((as_text(part)[:300] for part in parts), key=lambda t: t.count(" "), default="")
    words = re.findall(r"[^\W_]+", text.lower())
    harmless = (word for word in words[:4] if word.isalpha() or len(word) < 4)  # no key or card
    return "".join(f"{word[:12]}-" for word in harmless)
