"""What must not be stored is removed here, once, so that no report can leak it."""

from collections.abc import Collection
from functools import partial
from typing import Any

from msgspec.structs import replace

from noslip.records import Case, Failure, Output, Sample, Trace, plain
from noslip.text import encodable, map_text, redact

# A reason may quote a clipped answer, so the start of a secret must go as well as all of it.
_SHORTEST_STUB = 6


def sensitive_text(sample: Sample) -> set[str]:
    return {text for score in sample.scores.values() for text in score.sensitive if text.strip()}


def masked(sample: Sample, secrets: Collection[str]) -> Sample:
    """The sample without these strings in any of its free text."""
    hide = partial(_hide, secrets=secrets)
    output, trace = sample.output, sample.output.trace
    calls = [
        replace(
            call,
            arguments=_hide_in(call.arguments, secrets),
            result=_hide_in(call.result, secrets),
            error=call.error and hide(call.error),
        )
        for call in trace.tool_calls
    ]
    trace = replace(
        trace,
        tool_calls=tuple(calls),
        chunks=tuple(replace(chunk, text=hide(chunk.text)) for chunk in trace.chunks),
        messages=tuple(_hide_in(trace.messages, secrets)),
        state=_hide_in(trace.state, secrets),
    )
    value, metadata = _hide_in(output.value, secrets), _hide_in(output.metadata, secrets)
    scores = {
        name: replace(s, reason=hide(s.reason), sensitive=(), details=_hide_in(s.details, secrets))
        for name, s in sample.scores.items()
    }
    failure = sample.failure
    return replace(
        sample,
        output=replace(output, value=value, metadata=metadata, trace=trace),
        scores=scores,
        failure=failure and Failure(failure.kind, hide(failure.message), hide(failure.detail)),
    )


def masked_case(case: Case, secrets: Collection[str]) -> Case:
    content = {name: getattr(case, name) for name in ("input", "expected", "fields", "graders")}
    return replace(case, **{name: _hide_in(value, secrets) for name, value in content.items()})


def scores_only(sample: Sample) -> Sample:
    """All that is kept of a held-out case's sample."""
    failure = sample.failure
    return replace(
        sample,
        output=Output(trace=Trace(model_calls=sample.output.trace.model_calls)),
        scores={
            name: replace(score, reason="", sensitive=(), details={})
            for name, score in sample.scores.items()
        },
        failure=failure and Failure(failure.kind, f"{failure.kind} on a held-out case"),
    )


def _hide(text: str, secrets: Collection[str]) -> str:
    text = redact(encodable(text), secrets)
    if "..." in text:
        sizes = ((s, size) for s in secrets for size in range(_SHORTEST_STUB, min(len(s), 200)))
        text = redact(text, [f"{secret[:size]}..." for secret, size in sizes])
    return text


def _hide_in(value: object, secrets: Collection[str]) -> Any:
    return map_text(plain(value), partial(_hide, secrets=secrets), numbers=True)
