"""Masks secrets and drops held-out text before storage, so that no report can leak them."""

import sys
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict, replace

from noslip.core.credentials import is_ordinary
from noslip.core.masking import MASK, Masker, masker_with
from noslip.core.pii import find_secrets
from noslip.core.records import Case, Failure, ModelCall, Output, Sample, Trace, to_json
from noslip.core.storable import Copier
from noslip.core.text import map_text


def sensitive_text(sample: Sample) -> set[str]:
    return {text for score in sample.scores.values() for text in score.sensitive if text.strip()}


def errors_in(sample: Sample) -> list[str]:
    errors = [call.error for call in sample.output.trace.tool_calls if call.error]
    return [*errors, sample.failure.message, sample.failure.detail] if sample.failure else errors


def masker_for(sample: Sample) -> Masker:
    """The known secrets, what graders found, and whatever looks like a credential in an error.

    The agent may have read such a credential from a file or a vault, where noslip does not look.
    """
    suspected = {found.text for error in errors_in(sample) for found in find_secrets(error)}
    return masker_with(sensitive_text(sample) | {s for s in suspected if not is_ordinary(s)})


def masked(sample: Sample, masker: Masker) -> Sample:
    """The sample with all of its free text masked."""
    scores = {
        name: replace(
            score,
            reason=masker.mask(score.reason),
            sensitive=(),
            details=_masked_data(score.details, masker),
        )
        for name, score in sample.scores.items()
    }
    failure = sample.failure
    if failure:
        message, detail = masker.mask(failure.message), masker.mask(failure.detail)
        failure = replace(failure, message=message, detail=detail)
    output = _masked_record(sample.output, masker)
    calls = {key: masker.mask(text) for key, text in sample.failed_calls.items()}
    return replace(sample, output=output, scores=scores, failure=failure, failed_calls=calls)


def with_masked_flag(sample: Sample, original: Sample) -> Sample:
    """Records whether "[masked]" in the output came from noslip or from the agent."""
    if sample.masked or MASK.encode() not in (output := to_json(sample.output)):
        return sample
    return replace(sample, masked=output != to_json(original.output))


def with_default_masked_flag(sample: Sample) -> Sample:
    """Older stored samples lack the flag, so their masks are taken to be noslip's."""
    unstated = sample.masked is None and MASK.encode() in to_json(sample.output)
    return replace(sample, masked=True) if unstated else sample


def masked_case(case: Case, masker: Masker) -> Case:
    content = {name: getattr(case, name) for name in ("input", "expected", "fields", "graders")}
    return replace(case, **{name: _masked_data(v, masker) for name, v in content.items()})


def scores_only(sample: Sample) -> Sample:
    """All that is kept of a held-out case's sample."""
    failure, trace = sample.failure, Trace(model_calls=sample.output.trace.model_calls)
    return replace(
        sample,
        output=Output(trace=trace, traced="tool_calls" in sample.output.shown()),
        scores={
            name: replace(score, reason="", sensitive=(), details={})
            for name, score in sample.scores.items()
        },
        failure=failure and Failure(failure.kind, f"{failure.kind} on a held-out case"),
        failed_calls=dict.fromkeys(sample.failed_calls, "a call of a held-out case"),
    )


def _masked_record(record: Any, masker: Masker) -> Any:
    """Masks every field, so that a new one cannot be missed. Counts and model names stay."""
    if isinstance(record, tuple):
        return tuple(_masked_record(item, masker) for item in record)
    if not isinstance(record, Struct):
        return _masked_data(record, masker)
    if isinstance(record, ModelCall):
        return record
    free = {k: v for k, v in asdict(record).items() if k not in ("tokens", "steps")}
    return replace(record, **{name: _masked_record(v, masker) for name, v in free.items()})


def _masked_data(value: object, masker: Masker) -> Any:
    return map_text(Copier(sys.maxsize).copy(value), masker.mask, numbers=True)
