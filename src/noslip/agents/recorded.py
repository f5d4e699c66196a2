"""Answers that are already in a file. Several rows for one case are its repeats."""

import pickle
from collections.abc import Iterator
from pathlib import Path
from tempfile import SpooledTemporaryFile

from msgspec.structs import replace

from noslip.agents.base import Agent, AgentContext, AgentOptions
from noslip.agents.outputs import ENVELOPE_KEYS, from_envelope
from noslip.agents.trial import Trial
from noslip.config.project import DatasetOptions
from noslip.core.errors import AgentFailed, NoslipError, StorageError, Unavailable
from noslip.core.records import Case, Output
from noslip.core.text import some
from noslip.datasets.cases import derived_id, label, mapped, source_columns
from noslip.datasets.dataset import Dataset
from noslip.datasets.formats import read_rows

_BYTES_IN_MEMORY = 32 * 2**20  # of answers; more than that wait in a temporary file
_SPACED_KEYS = {key.replace("_", " "): key for key in ENVELOPE_KEYS}  # as in "Tool Calls"


class RecordedOptions(AgentOptions, frozen=True, kw_only=True):
    recorded: str | DatasetOptions


def recorded_agent(options: RecordedOptions, context: AgentContext) -> Agent:
    source = options.recorded
    if isinstance(source, str):
        source = DatasetOptions(path=source)
    path, dataset = context.root / source.path, context.dataset
    spool = context.scope.enter_context(SpooledTemporaryFile(_BYTES_IN_MEMORY))  # noqa: SIM115
    offsets: dict[str, list[int]] = {}
    try:
        for case_id, output in _answers(path, source, dataset):
            offsets.setdefault(case_id, []).append(spool.tell())
            pickle.dump(output, spool)
        spool.flush()
    except OSError as error:
        raise StorageError(f"Cannot write a temporary file: {error.strerror}.") from None
    if offsets.keys().isdisjoint(dataset.ids):
        raise NoslipError(f"{source.path} answers none of the cases, such as {some(dataset.ids)}.")

    async def answer(case: Case, trial: Trial) -> Output:
        if case.id not in offsets:
            raise Unavailable(f"{source.path} holds no answer for the case")
        spool.seek(offsets[case.id][trial.repeat])
        output: Output = pickle.load(spool)
        return output

    available = {case_id: len(places) for case_id, places in offsets.items()}
    return Agent(options, answer, files=[path], available=available)


def _answers(path: Path, source: DatasetOptions, dataset: Dataset) -> Iterator[tuple[str, Output]]:
    """Each row's case and answer. Columns that noslip does not know become metadata."""
    ids_by_input: dict[str, str] = {}
    any_answer = False
    for row in read_rows(path, source_columns(source.columns)):
        values = {_SPACED_KEYS.get(k, k): v for k, v in mapped(row, source.columns).items()}
        case_id = label(values.pop("id", None)) or label(values.pop("case", None))
        if case_id is None:
            if "input" not in values:
                raise row.error('the answer needs its case\'s "id" or "input".')
            ids_by_input = ids_by_input or {derived_id(case.input): case.id for case in dataset}
            case_id = ids_by_input.get(derived_id(values["input"]), "")
        any_answer |= "output" in values or "messages" in values
        try:
            output = from_envelope(values)
        except AgentFailed as error:
            raise row.error(f"{error}.") from None
        further = {k: v for k, v in values.items() if k not in ENVELOPE_KEYS and k != "input"}
        yield case_id, replace(output, metadata=further | output.metadata)
    if not any_answer:
        raise NoslipError(
            f'{source.path} has no "output" or "messages". Name the answers\' column with '
            "recorded: {path: ..., columns: {output: NAME}}."
        )
