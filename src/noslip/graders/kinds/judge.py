"""`judge`: a model reads the answer against a rubric, and code turns its reply into the score."""

import re
from collections.abc import Iterator
from typing import Annotated

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from noslip.core.errors import Halt, NoslipError
from noslip.core.files import digest, reading
from noslip.core.records import Case, Output, Score, as_text
from noslip.core.results import Notice
from noslip.graders.base import OUTAGE, Check, GraderContext, GraderOptions, verdict
from noslip.graders.judging import UNCERTIFIED, replies
from noslip.graders.judging.certification import Certification, Requirement
from noslip.graders.judging.question import Question, garbled
from noslip.graders.judging.rubrics import BUILT_IN, Rubric, find_rubric, gather, retrieved
from noslip.graders.values import normalised

ORDERS = "orders"  # in a pairwise score's details: the answer's points when shown first, and last
_FAMILIES = {
    "GPT": r"(?:chat)?gpt|o\d\b|codex",
    "Claude": r"claude",
    "Gemini": r"gemini|gemma",
    "DeepSeek": r"deepseek",
    "Llama": r"(?:code)?llama",
    "Mistral": r"mistral|mixtral|ministral|magistral|codestral|devstral",
    "Qwen": r"qwen|qwq",
    "Grok": r"grok",
    "Phi": r"phi\b|phi\d",
    "Command": r"command-[ar]",
    "Nova": r"nova-",
}


class JudgeOptions(GraderOptions, frozen=True, kw_only=True):
    model: str
    rubric: str
    policy: str | None = None  # a file
    scale: Annotated[int, Meta(ge=3, le=10)] | None = None  # rate from 1 to this
    threshold: float | None = None  # the lowest score that passes
    pairwise: bool = False  # against the case's `expected`
    calibration: Requirement | None = None


def judge(options: JudgeOptions, context: GraderContext) -> Check:
    built = _Judge(options, context)
    return Check(
        built.score,
        needs_expected=built.rubric.needs_expected or options.pairwise,
        bounds=built.question.format.bounds if options.threshold is None else (0.0, 1.0),
        content=built.prompt,
        costly=True,
        files=[context.root / options.policy] if options.policy else [],
        served=built.question.served,
        notices=built.notices,
        covers=["model", "policy", "calibration"],
    )


class _Judge:
    def __init__(self, options: JudgeOptions, context: GraderContext) -> None:
        self._options, self._name = options, context.name
        self.rubric = find_rubric(options.rubric)
        wording = self.rubric.question + _policy(options, self.rubric, context)
        reply_format = _reply_format(options, self.rubric)
        self.question = Question(context.models.get(options.model), wording, reply_format)
        chosen = {
            field.name: value
            for field in msgspec.structs.fields(options)
            if field.name not in ("model", "rubric", "policy", "calibration")
            and (value := getattr(options, field.name)) != field.default
        }
        self.prompt = digest([self.question.content, self.rubric.parts, chosen])
        required = options.calibration
        self._certification = required and Certification(required, self.prompt, context)
        self._agents_models: set[str] = set()
        named = context.project.section["suites"][context.suite]["agent"]["model"].data
        if isinstance(named, str):
            configured = context.project.section["models"][named]["model"].data
            self._agents_models.add(as_text(configured))

    async def score(self, case: Case, output: Output) -> Score:
        self._agents_models.update(call.model for call in output.trace.model_calls)
        if self._certification:
            notice = self._certification.notice(await self.question.served())
            if notice and notice.kind == UNCERTIFIED:
                raise Halt(notice.message)
        score = await self._judge(case, output)
        threshold = self._options.threshold
        if score.value is None or threshold is None:
            return score
        reason = f"{score.value:.3g}, where {threshold:g} passes: {score.reason}"
        return replace(score, value=float(score.value >= threshold), reason=reason)

    async def _judge(self, case: Case, output: Output) -> Score:
        rubric = self.rubric
        if self._options.pairwise:
            return await self._compare(case, output)
        evidence = gather(rubric.parts, case, output)
        if "passages" in rubric.parts and "passages" not in evidence:
            return verdict(False, "no passages were retrieved")
        if rubric.items and "answer" in rubric.parts and not output.text.strip():
            return Score(reason="the answer is empty", status="not_applicable")
        score = await self.question.ask(evidence)
        if rubric is BUILT_IN["context-precision"] and score.value is not None:
            labelled, passages = score.details["items"], len(retrieved(case, output))
            if labelled != passages:
                reason = f"the judge labelled {labelled} passages of {passages}"
                return replace(garbled(reason), model_calls=score.model_calls)
        return score

    async def _compare(self, case: Case, output: Output) -> Score:
        """Asks in both orders, so that a judge's position bias gives a tie."""
        shared = gather((p for p in self.rubric.parts if p in ("input", "context")), case, output)
        answer, rival = output.text or "(empty)", as_text(case.expected)
        first, last = [
            await self.question.ask(shared | {"first-answer": one, "second-answer": other})
            for one, other in ((answer, rival), (rival, answer))
        ]
        calls = first.model_calls + last.model_calls
        points = [first.value, None if last.value is None else 1 - last.value]
        if first.value is None or last.value is None:
            lost = [score for score in (first, last) if score.value is None]
            cause = max(lost, key=lambda score: OUTAGE in score.details)
            return replace(cause, model_calls=calls, details=cause.details | {ORDERS: points})
        value = (first.value + 1 - last.value) / 2
        outcome = "wins" if value > 0.5 else "loses" if value < 0.5 else "ties"
        split = "" if points[0] == points[1] else " (the two orders disagree)"
        reason = f"the answer {outcome}{split}. With it shown first: {first.reason}"
        return Score(value, reason, model_calls=calls, details={ORDERS: points})

    def notices(self) -> Iterator[Notice]:
        own = _family(self.question.model.model)
        if same_family := sorted(name for name in self._agents_models if _family(name) == own):
            yield Notice(
                "judge_family",
                f"{self._name}: the judge ({self.question.model.model}) and the agent "
                f"({same_family[0]}) are of one family, and judges tend to favour their own.",
            )
        if self._certification and (notice := self._certification.notice(self.question.version)):
            yield notice


def _reply_format(options: JudgeOptions, rubric: Rubric) -> replies.ReplyFormat:
    if rubric.items and (options.scale or options.pairwise):
        raise NoslipError(
            f"{options.rubric} is scored {rubric.items.noun} by {rubric.items.noun}, so it takes "
            'neither "scale" nor "pairwise".'
        )
    if options.pairwise and (options.scale or rubric.needs_expected):
        raise NoslipError(
            '"pairwise" sets the answer against the case\'s "expected" as an equal, so it goes '
            'with neither "scale" nor a rubric that takes "expected" as the truth.'
        )
    if options.pairwise and rubric in (BUILT_IN["task-completion"], BUILT_IN["trajectory-quality"]):
        raise NoslipError(f'{options.rubric} reads steps, and "pairwise" compares only answers.')
    if rubric.items:
        chosen = replies.itemised(rubric.items)
    elif options.scale:
        chosen = replies.rating(options.scale)
    else:
        chosen = replies.PREFERENCE if options.pairwise else replies.PASS_OR_FAIL
    low, high = chosen.bounds
    if options.threshold is not None and not low < options.threshold <= high:
        raise NoslipError(
            f'"threshold" must be above {low:g} and at most {high:g}, the range of this judge.'
        )
    return chosen


def _policy(options: JudgeOptions, rubric: Rubric, context: GraderContext) -> str:
    if options.policy is None:
        if rubric is BUILT_IN["policy-adherence"]:
            raise NoslipError("policy-adherence needs the rules to check. Add policy: FILE.")
        return ""
    with reading(context.root / options.policy) as file:
        text = "\n".join(line.rstrip() for line in normalised(file.read()).strip().splitlines())
    if not text:
        raise NoslipError(f"the policy {options.policy} is empty.")
    return f"\n\nThe policy that the agent must follow:\n\n{text}"


def _family(model: str) -> str:
    """The name of the model's family, or the model's own if none is known."""
    named = (name for name, stem in _FAMILIES.items() if re.search(rf"\b(?:{stem})", model, re.I))
    return next(named, model)
