"""Whether the retriever found the relevant passages: recall, precision and reciprocal rank."""

from typing import Annotated, Any, Literal

from msgspec import Meta
from msgspec.structs import replace

from noslip.core.records import NOT_APPLICABLE, Output, Score, as_text
from noslip.core.text import plural, some
from noslip.graders.base import Check, GraderContext, share, unmeasured
from noslip.graders.values import ValueOptions, as_list, normalised, with_reference


class RetrievalOptions(ValueOptions, frozen=True, kw_only=True):
    k: Annotated[int, Meta(ge=1)] | None = None  # only the first k chunks count
    by: Literal["id", "text"] = "id"
    threshold: Annotated[float, Meta(ge=0, le=1)] | None = None


def retrieval(options: RetrievalOptions, context: GraderContext) -> Check:
    options.refuse_select()
    by_text = options.by == "text"

    def prepare(reference: Any) -> list[str]:
        passage = by_text and isinstance(reference, str) and not reference.startswith("[")
        items = [reference] if passage else as_list(reference)
        return list(dict.fromkeys(filter(None, (as_text(item).strip() for item in items))))

    def compare(output: Output, relevant: list[str]) -> Score:
        if not relevant:
            return NOT_APPLICABLE
        if not (chunks := output.trace.chunks[: options.k]):
            return Score(0.0, "nothing was retrieved")
        if by_text:
            wanted = {item: _flat(item) for item in relevant}
            texts = {chunk.text: _flat(chunk.text) for chunk in chunks}
            hits = [{item for item in wanted if wanted[item] in text} for text in texts.values()]
            matched = [chunk for chunk, hit in zip(texts, hits, strict=True) if hit]
        elif any(chunk.id is None for chunk in chunks):
            return unmeasured("a retrieved chunk has no id. Record ids, or set by: text.")
        else:
            ids = set(relevant)
            hits = [ids & {name} for name in dict.fromkeys(chunk.id or "" for chunk in chunks)]
            matched = [chunk.text for chunk in chunks if chunk.id in ids]
        score = share(*_measure(options.type, hits, relevant, context.forbids), options.threshold)
        hide = context.forbids and context.guards
        return replace(score, sensitive=tuple(matched)) if hide else score

    return with_reference(options, context, prepare, compare)


def _measure(
    kind: str, hits: list[set[str]], relevant: list[str], forbids: bool
) -> tuple[float, str]:
    """The score and its reason. `hits` has the relevant items that each retrieved chunk holds."""
    if kind == "retrieval-recall":
        found = set().union(*hits)
        missed = [item for item in relevant if item not in found]
        reason = f"retrieved {len(found)} of {len(relevant)} relevant"
        named = f", missing {some(missed)}" if missed and not forbids else ""
        return len(found) / len(relevant), reason + named
    if kind == "retrieval-precision":
        useful = sum(map(bool, hits))
        return useful / len(hits), f"{useful} relevant among {plural(len(hits), 'chunk')}"
    if rank := next((rank for rank, hit in enumerate(hits, 1) if hit), None):
        return 1 / rank, f"the first relevant chunk is at rank {rank}"
    return 0.0, f"none relevant among {plural(len(hits), 'chunk')}"


def _flat(text: str) -> str:
    return " ".join(normalised(text).casefold().split())
