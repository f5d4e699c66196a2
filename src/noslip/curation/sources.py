"""Where new cases come from. Each records its origin; an empty id is filled in later."""

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from noslip.core.errors import NoslipError
from noslip.core.files import shown
from noslip.core.records import Case
from noslip.core.text import encodable, some
from noslip.curation.target import TargetDataset, of_file
from noslip.datasets.row import cell_value
from noslip.store.canary import queued_cases
from noslip.store.runs import Store
from noslip.traces.spans import by_trace


def typed(text: str) -> Case:
    if not text.strip():
        raise NoslipError("The input is empty.")
    return Case("", cell_value(encodable(text.strip())))


def from_file(file: str) -> list[Case]:
    return [
        replace(
            case, fields={"origin": f"{Path(row.file).name}, {row.unit} {row.line}"} | case.fields
        )
        for row, case in of_file(file, {}).read()
    ]


def from_queue(target: TargetDataset, ids: Sequence[str]) -> list[Case]:
    if target.project is None:
        raise NoslipError("The canary's queue belongs to a suite, so give --suite, not a file.")
    queued = queued_cases(target.root, target.name)
    if unknown := set(ids) - {case.id for case in queued}:
        raise NoslipError(f"The queue has no case {some(sorted(unknown))}.")
    return [
        replace(case, fields={"origin": "canary"} | case.fields)
        for case in queued
        if case.id in ids or not ids
    ]


def from_run(root: Path, reference: str, ids: Sequence[str], keep_answer: bool) -> list[Case]:
    with Store(root) as store:
        run = store.find(reference).id
        suites = [suite.name for suite in store.result(run).suites]
        return [_stored_case(store, run, suites, case_id, keep_answer) for case_id in ids]


def _stored_case(
    store: Store, run: str, suites: Sequence[str], case_id: str, keep_answer: bool
) -> Case:
    for suite in suites:
        if (table := store.table(run, suite)) is None or case_id not in table.ids:
            continue
        at = table.ids.index(case_id)
        case = None if table.held_out[at] else store.case(table.hashes[at])
        if case is None or case.input is None:
            raise NoslipError(f'Run {run} does not hold the input of "{case_id}".')
        expected = case.expected
        if keep_answer:
            answered = (s for s in store.samples(run, suite, case_id) if s.outcome == "scored")
            if (sample := next(answered, None)) is None:
                raise NoslipError(f'Run {run} holds no answer to "{case_id}".')
            expected = sample.output.value
        fields = case.fields | {"origin": f"run {run}, case {case_id}"}
        return replace(case, id="", expected=expected, slice=table.slices[at], fields=fields)
    raise NoslipError(f'Run {run} has no case "{case_id}".')


def from_traces(path: Path, wanted: Sequence[str], keep_answer: bool) -> list[Case]:
    """The traces whose ids start as given, or else every one that recorded its input."""
    from noslip.traces.otel import interaction, read_spans

    spans = (s for s in read_spans(path) if not wanted or s.trace_id.startswith(tuple(wanted)))
    traces = by_trace(spans)
    turns = [turn for turn in map(interaction, traces.values()) if turn.input not in (None, "")]
    missing = [w for w in wanted if not any(turn.trace_id.startswith(w) for turn in turns)]
    if missing or not turns:
        which = f"trace {some(missing)}" if missing else "trace"
        raise NoslipError(
            f"{shown(path)} holds no {which} that recorded its input. OpenTelemetry records "
            "message content only where that is turned on."
        )
    return [
        Case(
            "",
            turn.input,
            turn.output.value if keep_answer else None,
            fields={"origin": f"trace {turn.trace_id}"},
        )
        for turn in sorted(turns, key=lambda turn: turn.start)
    ]
