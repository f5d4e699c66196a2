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
from noslip.core.text import map_text, some
from noslip.curation.similarity import duplicate_key
from noslip.curation.target import TargetDataset
from noslip.datasets.cases import Columns, as_row, derived_id
from noslip.datasets.editing import Edit, Values
from noslip.datasets.editing.files import edited, locked, save
from noslip.datasets.formats import split_sheet
from noslip.datasets.row import column_key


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
