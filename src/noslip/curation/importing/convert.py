"""`noslip dataset import`: another tool's dataset as cases, with a list of what was left out."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec.structs import replace

from noslip.core.errors import NoslipError
from noslip.core.files import shown, shown_as
from noslip.core.records import Case
from noslip.core.text import some
from noslip.curation.importing import ImportResult, exports, promptfoo
from noslip.datasets.cases import as_row, mapped
from noslip.datasets.dataset import full_hash
from noslip.datasets.editing import Edit
from noslip.datasets.editing.files import edited, save
from noslip.datasets.formats import format_of, read_rows
from noslip.datasets.row import Row, column_key

_EXPORTS = {
    "openai-evals": exports.openai_evals,
    "deepeval": exports.deepeval,
    "langsmith": exports.langsmith,
    "braintrust": exports.braintrust,
}
# The file is from the first tool with a prefix that one of its columns starts with.
_COLUMN_PREFIXES = {
    "promptfoo": ("__expected", "vars", "assert"),
    "openai-evals": ("ideal",),
    "deepeval": ("expected_output", "actual_output", "expected_outcome", "retrieval_context"),
    "langsmith": ("inputs", "input_"),
    "braintrust": ("_xact_id", "input"),
}


def import_dataset(
    source: Path, target: Path, tool: str | None, inputs: Sequence[str]
) -> ImportResult:
    format_of(target)
    config = promptfoo.read_config(source) if tool in (None, "promptfoo") else None
    rows = [] if config else list(read_rows(source, promptfoo.COLUMNS))
    imported = ImportResult("promptfoo" if config else tool or _recognise(rows, source))
    if imported.tool == "promptfoo":
        promptfoo.convert(source, config or rows, imported, inputs)
    elif inputs:
        raise NoslipError("--input chooses among promptfoo's variables, and this is not its file.")
    else:
        imported.graders = {"correct": {"type": "equals"}}
        _EXPORTS[imported.tool]([(row, mapped(row)) for row in rows], imported)
    imported.cases = _distinct(imported)
    if not imported.cases:
        raise NoslipError(
            f"{shown(source)} holds no case. Left out: {some(imported.left_out) or 'none'}."
        )
    if all(case.expected is None for _, case in imported.cases):
        imported.graders = {}
    edit = Edit(additions=[as_row(case) for _, case in imported.cases])
    with TemporaryDirectory() as scratch, shown_as(scratch, ""):  # where no file exists yet
        content = edited(Path(scratch, target.name), edit)
    save(target, content)
    return imported


def _recognise(rows: Sequence[Row], source: Path) -> str:
    columns = dict.fromkeys(column_key(name) for row in rows for name in row.values)
    for tool, prefixes in _COLUMN_PREFIXES.items():
        if any(column.startswith(prefixes) for column in columns):
            return tool
    raise NoslipError(
        f"Cannot tell which tool wrote {shown(source)}, which has {some(columns, 8) or 'no rows'}. "
        f"Name it with --from: {', '.join(_COLUMN_PREFIXES)}."
    )


def _distinct(imported: ImportResult) -> list[tuple[Row, Case]]:
    """Cases that would share an id get their hash appended, so that no id depends on order."""
    variants: dict[str, dict[str, tuple[Row, Case]]] = {}
    for row, case in imported.cases:
        same_id, content = variants.setdefault(case.id, {}), full_hash(case)
        if content in same_id:
            imported.leave_out(row, "an exact repeat of an earlier case")
        else:
            same_id[content] = row, case
    return [
        (row, case if len(same_id) == 1 else replace(case, id=f"{case.id}-{content[:6]}"))
        for same_id in variants.values()
        for content, (row, case) in same_id.items()
    ]
