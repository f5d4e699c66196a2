"""The interface of a grader: its shared options, its context, and the `Check` that it builds."""

import dataclasses
import inspect
import math
import secrets
import sys
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from traceback import TracebackException
from typing import Any

import msgspec
from msgspec.structs import asdict, fields, replace

from noslip.config.project import Project
from noslip.config.section import Options, Section
from noslip.core.errors import Halt, NoslipError, Unavailable
from noslip.core.files import digest
from noslip.core.masking import redact
from noslip.core.pii import find_personal, find_secrets
from noslip.core.records import NOT_APPLICABLE, Case, Output, Score, as_text
from noslip.core.results import Notice
from noslip.core.storable import LARGEST_FIGURE, MAX_MESSAGE, Copier, is_plain_text
from noslip.core.text import head, map_text
from noslip.providers import Models
from noslip.providers.attempt import current_attempt
from noslip.run_scope import RunScope
from noslip.traces.messages import assistant_texts
from noslip.usercode.dependencies import Observer

# Keys of `Score.details`.
UNREADABLE = "unreadable"  # the answer lacks what was to be checked
EXCESS = "excess"  # the agent did too much, which no later step could undo
OUTAGE = "outage"  # unmeasured because something is down, so a retry may succeed


class GraderOptions(Options, frozen=True, kw_only=True):
    type: str
    negate: bool = False
    select: str | None = None  # the part of the output or trace to use as the answer
    against: str | None = None  # the part of the case to use as `expected`

    def refuse_select(self) -> None:
        if self.select is not None:
            raise NoslipError(f'{self.type} reads the trace, so "select" would do nothing here.')


@dataclass
class AuditSampler:
    """Draws the samples that a cascade audits. A run sets the seed, so the draws repeat."""

    seed: int = field(default_factory=lambda: secrets.randbits(63))
    audit: dict[str, float] = field(default_factory=dict)  # by metric, shares raised at run time

    def is_audited(self, metric: str, case: Case, share: float) -> bool:
        """A retry of a sample gets the same draw."""
        draw = digest([self.seed, case.id, current_attempt().repeat, metric])
        return int(draw[:8], 16) / 2**32 < share


@dataclass(frozen=True)
class GraderContext:
    scope: RunScope
    suite: str
    name: str = ""  # of the metric
    guards: bool = False  # a `never` gate checks it, so what it matches is sensitive
    forbids: bool = False  # it is negated, itself or by its combination, so a match is bad
    selected: bool = False  # it reads a part of the output, by its own `select` or its parent's
    in_combination: bool = False  # its parent is what a `never` gate applies to each turn
    section: Section = field(default_factory=lambda: Section(None, ""))  # its part of the config
    audit_sampler: AuditSampler = field(default_factory=AuditSampler)
    observers: list[Observer] = field(default_factory=list)  # of the files that graders load

    @property
    def project(self) -> Project:
        return self.scope.project

    @property
    def models(self) -> Models:
        return self.scope.models

    @property
    def root(self) -> Path:
        return self.project.root


@dataclass(frozen=True)
class Check:
    """What a kind builds: a scoring function and facts about it. A bare function also works."""

    score: Callable[[Case, Output], Score | Awaitable[Score]]
    needs_expected: bool = False  # so it does not apply to a case without one
    bounds: tuple[float, float] = (0.0, 1.0)
    content: Any = None  # what it depends on beyond its options; hashed to notice a change
    indirect: Mapping[str, str] = field(default_factory=dict)  # hashes of lazy imports and data
    costly: bool = False  # a judge, which tiers with `judges: essential` leave out
    files: Sequence[Path] = ()  # a change to these runs the suite under `watch`
    served: Callable[[], Awaitable[str]] | None = None  # its model's version, also hashed
    notices: Callable[[], Iterable[Notice]] = tuple  # asked after a run, and by `noslip check`
    applies: Callable[[Case], bool] | None = None  # overrides `needs_expected`
    covers: Collection[str] = ()  # options left out of the hash, since `content` has them
    audit: float = 1.0  # the share of samples whose `Score.correction` is known
    parts: Sequence["Grader"] = ()  # of a combination or a cascade
    least_audit: float | None = None  # of a cascade: the share that its config asks to audit
    reads: tuple[str, ...] = ()  # the parts of the trace that it needs
    reads_answer: bool = True  # False for a grader of the trace alone
    masks: bool = False  # what it finds is sensitive under any gate, wherever the agent said it

    def applies_to(self, case: Case) -> bool:
        if self.applies:
            return self.applies(case)
        return case.expected is not None or not self.needs_expected


@dataclass(frozen=True)
class Grader:
    options: GraderOptions
    check: Check
    section: Section
    guards: bool = False  # a score below the highest is a violation of a `never` gate
    scan: Check | None = None  # if it `masks`: the check of any text, without `select`

    @property
    def written(self) -> dict[str, Any]:
        return dict(self.section.data)

    @property
    def scoring_options(self) -> dict[str, Any]:
        """The options that can change a score, as they are written: a new default is no change."""
        off = {each.encode_name for each in fields(self.options) if each.default is False}
        return {
            name: value
            for name, value in self.written.items()
            if name not in ("timeout", *self.check.covers) and not (name in off and value is False)
        }

    async def fingerprint(self) -> str:
        """The grader's part of the ruler."""
        served = await self.check.served() if self.check.served else None
        return digest([self.scoring_options, self.check.content, served])

    def applies_to(self, case: Case) -> bool:
        return self.check.applies_to(case)

    def with_parts(self) -> Iterator["Grader"]:
        yield self
        for part in self.check.parts:
            yield from part.with_parts()

    async def grade(self, case: Case, output: Output) -> Score:
        """A broken grader leaves the sample unmeasured: never a pass, with `negate` or without."""
        if not self.check.applies_to(case):
            return NOT_APPLICABLE
        try:
            result = self.check.score(case, output)
            if not isinstance(result, Score) and inspect.isawaitable(result):
                result = await result
            score = self._validated(result)
        except Halt:
            raise
        except Unavailable as error:
            score = outage(f"{type(error).__name__}: {error}")
        except NoslipError as error:
            score = unmeasured(str(error))
        except Exception as error:
            said = TracebackException.from_exception(error, limit=0)  # str() may raise
            score = unmeasured(f"{type(error).__name__}: {said}")
        score = _storable(score)
        if self.guards and score.value != self.check.bounds[1] and score.status != "not_applicable":
            # A function or a judge may not say what it saw.
            seen = leaks_in(texts_in([output.value, *assistant_texts(output.trace.messages)]))
            score = replace(score, sensitive=(*texts_in(score.sensitive), *seen))
        return score if score.sensitive == () else redact_score(score)

    def _validated(self, score: object) -> Score:
        if not isinstance(score, Score):
            return unmeasured(f"the grader returned a {type(score).__name__}, not a noslip.Score")
        if score.status != "scored":
            return score
        low, high = self.check.bounds
        if score.value is None or math.isnan(score.value) or not low <= score.value <= high:
            reason = f"the score {score.value} is outside {low:g} to {high:g}"
            return replace(score, value=None, reason=reason, status="unmeasured", correction=0.0)
        if not self.options.negate:
            return score
        if score.details.get(UNREADABLE):
            return replace(score, value=low, correction=0.0)
        return replace(score, value=low + (high - score.value), correction=0.0 - score.correction)


def _storable(score: Score) -> Score:
    """Users' code can put anything in a score. Oversized parts are cut, and the value is kept."""
    reason = score.reason
    if is_plain_text(reason) and type(score.value) is float and score == Score(score.value, reason):
        return score
    copier = Copier()
    reason = head(reason, MAX_MESSAGE) if isinstance(reason, str) else reason
    given = asdict(score) | {"reason": as_text(copier.copy(reason)), "sensitive": ()}
    try:
        kept = msgspec.convert(copier.copy(given), Score)
        calls = kept.model_calls
        figures = [n for c in calls for n in (c.cost_usd or 0, c.input_tokens, c.output_tokens)]
        if not all(abs(figure) < LARGEST_FIGURE for figure in (kept.correction, *figures)):
            raise ValueError("it holds an impossible figure")
    except (ValueError, msgspec.ValidationError) as error:
        kept = Score(reason=f"the score cannot be stored: {error}", status="unmeasured")
    value = kept.value if kept.status == "scored" else None
    # Copied without a size limit, since any text that was dropped would not be masked.
    return replace(kept, value=value, sensitive=Copier(sys.maxsize).copy(score.sensitive))


def composite(parts: Sequence[Grader], check: Check) -> Check:
    """The check, with its parts' files, trace needs, model versions and notices added."""
    inner = [part.check for part in parts]
    audits = [each.least_audit for each in (*inner, check) if each.least_audit is not None]

    async def served() -> str:
        return " + ".join([await each.served() for each in inner if each.served])

    return dataclasses.replace(
        check,
        parts=parts,
        audit=min(each.audit for each in (*inner, check)),
        least_audit=min(audits, default=None),
        reads=tuple(dict.fromkeys(part for each in inner for part in each.reads)),
        content=[[[part.scoring_options, part.check.content] for part in parts], check.content],
        files=[file for each in inner for file in each.files],
        served=served if any(each.served for each in inner) else None,
        notices=lambda: [notice for each in (*inner, check) for notice in each.notices()],
    )


def merged(score: Score, parts: Collection[Score]) -> Score:
    """The score, with the sensitive texts and model calls of all the scores that led to it."""
    return replace(
        score,
        sensitive=tuple(text for part in parts for text in part.sensitive),
        model_calls=tuple(call for part in parts for call in part.model_calls),
    )


def leaks_in(texts: Iterable[str]) -> Iterator[str]:
    return (found.text for text in texts for found in find_personal(text) + find_secrets(text))


def redact_score(score: Score) -> Score:
    hidden = tuple(sorted({text for text in texts_in(score.sensitive) if text.strip()}))
    return replace(score, reason=redact(score.reason, hidden), sensitive=hidden)


def texts_in(value: Any) -> list[str]:
    """Every string and whole number in JSON-like data, keys too."""
    found: list[str] = []

    def note(text: str) -> str:
        found.append(text)
        return text

    map_text(value, note, numbers=True)
    return found


def unmeasured(reason: str) -> Score:
    return Score(reason=reason, status="unmeasured")


def outage(reason: str) -> Score:
    return Score(reason=reason, status="unmeasured", details={OUTAGE: True})


def unreadable(reason: str, lowest: float = 0.0) -> Score:
    """The answer lacks what was to be checked. That fails, and `negate` does not invert it."""
    return Score(lowest, reason, details={UNREADABLE: True})


def verdict(passed: bool, reason: str, sensitive: tuple[str, ...] = ()) -> Score:
    """A pass or a fail. The reason states a fact, so that it also reads right under `negate`."""
    return Score(float(passed), reason, sensitive=sensitive)


def share(value: float, reason: str, threshold: float | None = None) -> Score:
    """A score from 0 to 1, or whether it reaches the threshold when there is one."""
    if threshold is None:
        return Score(value, reason)
    passed = reaches(value, threshold)
    return verdict(passed, f"{reason}: {'reaches' if passed else 'under'} {threshold:g}")


def reaches(value: float, threshold: float) -> bool:
    return value >= threshold or math.isclose(value, threshold)
