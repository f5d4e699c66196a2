"""`noslip dataset add`: new cases join a dataset, masked and without repeats."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from noslip.core.errors import NoslipError
from noslip.core.files import shown
from noslip.core.masking import masker_with
from noslip.core.pii import mask_personal
from noslip.core.records import Case, as_text, plain
from noslip.core.text import encodable, map_text, some
from noslip.curation.similarity import duplicate_key
from noslip.curation.target import TargetDataset, of_file
from noslip.datasets.cases import Columns, as_row, derived_id
from noslip.datasets.editing import Edit, Values
from noslip.datasets.editing.files import edited, locked, save
from noslip.datasets.formats import split_sheet
from noslip.datasets.row import cell_value, column_key
from noslip.store.canary import queued_cases
from noslip.store.runs import Store
from noslip.traces.spans import by_trace


@dataclass
class Addition:
    file: Path
    added: list[Case] = field(default_factory=list)
    known: list[tuple[Case, Case]] = field(default_factory=list)  # each with the one it repeats
    masked: int = 0


def add(
    target: TargetDataset, cases: Iterable[Case], to: Path | None = None, *, mask: bool = True
) -> Addition:
    """A case with an empty id gets one from its input, once that is masked."""
    with locked(target.path):
        files = target.files()
        if to is None and len(files) > 1:
            raise NoslipError(f"Choose one of {some(map(shown, files))} with --to.")
        done = Addition(to.absolute() if to else files[0])
        if to and done.file.resolve() not in {file.resolve() for file in files}:
            raise NoslipError(f"{to} is not one of the dataset's files: {some(map(shown, files))}.")
        existing = [c for _, c in target.read()] if split_sheet(files[0])[0].exists() else []
        inputs = {duplicate_key(case.input): case for case in existing}
        ids = {case.id for case in existing}
        for given in cases:
            case = _masked(given, personal=mask)
            key = duplicate_key(case.input)
            if duplicate := inputs.get(duplicate_key(given.input)) or inputs.get(key):
                done.known.append((case, duplicate))
                continue
            done.masked += replace(case, id=given.id) != given
            case = replace(case, id=case.id or derived_id(case.input))
            if case.id in ids:
                raise NoslipError(f'Another case has the id "{case.id}". Give one with --id.')
            inputs[key] = case
            ids.add(case.id)
            done.added.append(case)
        if done.added:
            rows = [_in_columns(as_row(case), target.options.columns) for case in done.added]
            save(done.file, edited(done.file, Edit(additions=rows), target.column_names))
    return done


def _masked(case: Case, *, personal: bool) -> Case:
    """All parts at once, so that an address in the input and in the answer gets the same mask."""
    parts = plain([case.input, case.expected, case.fields])
    parts = map_text(parts, masker_with().mask)
    origin = {"origin": parts[2].pop("origin")} if "origin" in case.fields else {}  # ids and dates
    content, expected, fields = mask_personal(parts) if personal else parts
    # An id that was made from the input would let the masked details be guessed.
    case_id = "" if case.id == derived_id(case.input) else case.id
    return replace(case, id=case_id, input=content, expected=expected, fields=fields | origin)


def _in_columns(values: Values, columns: Columns) -> Values:
    """Back from a case's fields to the file's own columns."""
    sources = {column_key(name): source for name, source in columns.items()}
    row: Values = {}
    for name, value in values.items():
        source = sources.get(name, name)
        if isinstance(source, str):
            row[source] = value
        elif isinstance(value, dict) and value.keys() <= set(source):
            row |= value
        else:
            raise NoslipError(
                f"This dataset makes its {name} of the columns {some(source)}, so give it as a "
                "JSON object with those keys."
            )
    return row


def labelled(case: Case, origin: str | None, tags: Sequence[str], **given: Any) -> Case:
    """The case with its origin, dated, and with the fields that the user gave."""
    today = datetime.now(UTC).date().isoformat()
    history = filter(None, [origin, as_text(case.fields.get("origin")), f"added {today}"])
    return replace(
        case,
        tags=tuple(dict.fromkeys((*case.tags, *tags))),
        fields=case.fields | {"origin": ", ".join(history)},
        **{name: value for name, value in given.items() if value},
    )


def from_text(text: str) -> Case:
    if not text.strip():
        raise NoslipError("The input is empty.")
    return Case("", cell_value(encodable(text.strip())))


def from_file(file: str) -> list[Case]:
    pairs = of_file(file, {}).read()
    return [_with_origin(case, f"{Path(r.file).name}, {r.unit} {r.line}") for r, case in pairs]


def from_queue(target: TargetDataset, ids: Sequence[str]) -> list[Case]:
    if target.project is None:
        raise NoslipError("The canary's queue belongs to a suite, so give --suite, not a file.")
    queued = queued_cases(target.root, target.name)
    if unknown := set(ids) - {case.id for case in queued}:
        raise NoslipError(f"The queue has no case {some(sorted(unknown))}.")
    return [_with_origin(case, "canary") for case in queued if case.id in ids or not ids]


def _with_origin(case: Case, origin: str) -> Case:
    return replace(case, fields={"origin": origin} | case.fields)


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
    cases = []
    for turn in sorted(turns, key=lambda turn: turn.start):
        expected = turn.output.value if keep_answer else None
        cases.append(Case("", turn.input, expected, fields={"origin": f"trace {turn.trace_id}"}))
    return cases
