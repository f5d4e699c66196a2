"""`similar` and `entails`: comparing meaning with a small model."""

import math
import re
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Annotated, Any, Literal
from weakref import WeakKeyDictionary

import numpy as np
from msgspec import Meta
from numpy.linalg import norm

from noslip.core.errors import NoslipError
from noslip.core.records import Case, ModelCall, Output, Score, as_text
from noslip.graders.base import Check, GraderContext, unmeasured, verdict
from noslip.graders.judging import replies
from noslip.graders.judging.question import Question
from noslip.graders.judging.rubrics import retrieved
from noslip.graders.local_models.encoder import Encoder, LocalModel
from noslip.graders.values import ValueOptions, quoted
from noslip.providers import Models

DEFAULT_EMBEDDING = "sentence-transformers/all-MiniLM-L6-v2"
DEFAULT_NLI = "cross-encoder/nli-MiniLM2-L6-H768"

_SENTENCE_END = re.compile(r"(?<=[.!?])\s+(?=[A-Z])|(?<=\u3002)|\n+")
_MOST_PAIRS = 1000  # for one sample; each is a pass through the model
# Cases that bring graders of their own must not each load the weights.
_loaded: WeakKeyDictionary[Models, dict[tuple[str, str | None], LocalModel]] = WeakKeyDictionary()
_ENTAILMENT = (
    "If the premise is true, must all that the hypothesis says be true as well? Go by the premise "
    "and the meaning of words alone, not by what you know of the world."
)


class SemanticOptions(ValueOptions, frozen=True, kw_only=True):
    model: str | None = None  # one of the config's `models`
    local: str | None = None  # a folder, or a name on Hugging Face
    revision: str | None = None
    threshold: Annotated[float, Meta(gt=0, le=1)] | None = None

    def reference(self, case: Case) -> str:
        return as_text(case.expected if self.value is None else self.value)

    def local_model(self, default: str, context: GraderContext) -> LocalModel:
        loaded, key = _loaded.setdefault(context.models, {}), (self.local or default, self.revision)
        if key not in loaded:
            loaded[key] = LocalModel(*key, context.root)
        return loaded[key]

    def __post_init__(self) -> None:
        if self.model and (self.local or self.revision):
            raise ValueError('give "model" or "local", not both.')

    def scored(self, value: float, reason: str, calls: Sequence[ModelCall] = ()) -> Score:
        value = round(min(max(value, 0.0), 1.0), 4)  # further digits depend on the processor
        if self.threshold is not None:
            value, reason = float(value >= self.threshold), f"{reason}; {self.threshold:g} passes"
        return Score(value, reason, model_calls=tuple(calls))


class EntailsOptions(SemanticOptions, frozen=True, kw_only=True):
    premise: Literal["answer", "reference", "context"] = "answer"


def similar(options: SemanticOptions, context: GraderContext) -> Check:
    served: Callable[[], Awaitable[str]]
    if options.model:
        remote = context.models.get(options.model)
        embed, name = remote.embed, remote.model
        served = partial(remote.served_version, embedding=True)
    else:
        local = options.local_model(DEFAULT_EMBEDDING, context)
        embed, name, served = None, local.name, local.version

    async def score(case: Case, output: Output) -> Score:
        texts = [output.text, options.reference(case)]
        if not texts[0].strip():
            return verdict(False, "the answer is empty")
        vectors: Sequence[Any]
        if embed:
            vectors, *calls = await embed(texts)
        else:
            vectors, calls = await local.use(lambda encoder: list(map(encoder.embed, texts))), []
        answer, reference = np.array(vectors, float)
        if not 0 < (lengths := float(norm(answer) * norm(reference))) < math.inf:
            return unmeasured(f"{name} gave an embedding without a direction")
        cosine = float(answer @ reference) / lengths
        return options.scored(cosine, f"similarity {cosine:.2f} to {quoted(texts[1])}", calls)

    return Check(score, needs_expected=options.value is None, content=name, served=served)


def entails(options: EntailsOptions, context: GraderContext) -> Check:
    if options.model:
        question = Question(context.models.get(options.model), _ENTAILMENT, replies.PASS_OR_FAIL)
        served, content = question.served, question.content
    else:
        question, local = None, options.local_model(DEFAULT_NLI, context)
        content = [local.name]

        async def served() -> str:
            await local.use(_entailment_label)
            return await local.version()

    async def score(case: Case, output: Output) -> Score:
        answer, reference = output.text, options.reference(case)
        premises, hypothesis = {
            "answer": ([answer], reference),
            "reference": ([reference], answer),
            "context": (retrieved(case, output), answer),
        }[options.premise]
        if not answer.strip():
            return verdict(False, "the answer is empty")
        if not premises:
            return verdict(False, "there is no context")
        if question:
            return await question.ask({"premise": "\n\n".join(premises), "hypothesis": hypothesis})
        chance, claim = await local.use(lambda encoder: _weakest(encoder, premises, hypothesis))
        reason = f"the {options.premise} entails {quoted(claim)} with probability {chance:.2f}"
        return options.scored(chance, reason)

    needs_expected = options.value is None and options.premise != "context"
    return Check(score, needs_expected, content=content, costly=bool(question), served=served)


def _entailment_label(encoder: Encoder) -> int:
    labels: dict[str, str] = encoder.config.get("id2label", {})
    for number, label in labels.items():
        if label.lower() == "entailment":
            return int(number)
    raise NoslipError('`entails` needs an NLI model, whose config.json has the label "entailment".')


def _weakest(encoder: Encoder, premises: Sequence[str], hypothesis: str) -> tuple[float, str]:
    """The least supported sentence, and its probability given the premise that best supports it."""
    label = _entailment_label(encoder)
    parts = [piece for premise in premises for piece in encoder.pieces(premise)]
    sentences = [text for text in _SENTENCE_END.split(hypothesis) if text.strip()]

    def chance(premise: str, claim: str) -> float:
        logits = encoder.run(premise, claim)
        return float(np.exp(logits[label] - np.logaddexp.reduce(logits)))

    claims = [piece for sentence in sentences for piece in encoder.pieces(sentence, 0.5)]
    if len(claims) * len(parts) > _MOST_PAIRS:
        raise NoslipError(
            f"{len(claims):,} sentences against {len(parts):,} premises are over {_MOST_PAIRS:,} "
            "pairs. Use a judge with the groundedness rubric."
        )
    return min((max(chance(part, claim) for part in parts), claim) for claim in claims)
