"""Answers that are already in a file. Several rows for one case are its repeats."""

from msgspec.structs import replace

from noslip.agents.base import Agent, AgentContext, AgentOptions
from noslip.agents.outputs import ENVELOPE_KEYS, from_envelope
from noslip.agents.trial import Trial
from noslip.config.project import DatasetOptions
from noslip.datasets.cases import derived_id, label, mapped
from noslip.datasets.rows import read_rows
from noslip.errors import AgentFailed, NoslipError, Unavailable
from noslip.records import Case, Output
from noslip.text import some


class RecordedOptions(AgentOptions, frozen=True, kw_only=True):
    recorded: str | DatasetOptions


def recorded_agent(options: RecordedOptions, context: AgentContext) -> Agent:
    source = options.recorded
    if isinstance(source, str):
        source = DatasetOptions(path=source)
    path, dataset = context.root / source.path, context.dataset
    ids_by_input: dict[str, str] = {}
    answers: dict[str, list[Output]] = {}
    any_answer = False
    for row in read_rows(path):
        values = mapped(row, source.columns)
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
        answers.setdefault(case_id, []).append(replace(output, metadata=further | output.metadata))
    if not any_answer:
        raise NoslipError(
            f'{source.path} has no "output" or "messages". Name the answers\' column with '
            "recorded: {path: ..., columns: {output: NAME}}."
        )
    if answers.keys().isdisjoint(dataset.ids):
        raise NoslipError(f"{source.path} answers none of the cases, such as {some(dataset.ids)}.")

    async def answer(case: Case, trial: Trial) -> Output:
        if case.id not in answers:
            raise Unavailable(f"{source.path} holds no answer for the case")
        return answers[case.id][trial.repeat]

    available = {case_id: len(outputs) for case_id, outputs in answers.items()}
    return Agent(options, answer, files=[path], available=available)
