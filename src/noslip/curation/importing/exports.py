"""Datasets as OpenAI Evals, DeepEval, LangSmith and Braintrust write them."""

from collections.abc import Iterable, Sequence
from typing import Any

from noslip.curation.importing import ImportResult
from noslip.datasets.cases import label, tags_of
from noslip.datasets.row import Row

Examples = Sequence[tuple[Row, dict[str, Any]]]  # each row with its values, by column key

_DEEPEVAL_RESULTS = (
    *("actual_output", "tools_called", "token_cost"),
    *("input_token_count", "output_token_count"),
)
_LANGSMITH_RECORDS = (
    *("dataset_id", "created_at", "modified_at", "source_run_id"),
    *("runs", "attachments", "attachment_urls"),
)
_BRAINTRUST_RECORDS = (
    *("_xact_id", "_pagination_key", "created", "project_id", "dataset_id", "span_id"),
    *("root_span_id", "is_root", "origin", "comments", "audit_data", "output", "scores", "metrics"),
    *("facets", "classifications"),
)


def openai_evals(examples: Examples, imported: ImportResult) -> None:
    """Graded as the `Match` eval does: the answer starts with an ideal one."""
    imported.graders = {"match": {"type": "starts-with"}}
    for row, values in examples:
        ideal = values.pop("ideal", None)
        ideals = ideal if isinstance(ideal, list) and ideal else [ideal]
        case = {"input": values.pop("input", None), "expected": ideals[0]}
        if len(ideals) > 1:
            starts = [{"type": "starts-with", "value": value} for value in ideals]
            case["graders"] = {"match": {"type": "any", "of": starts}}
        imported.add(row, case | {"id": values.pop("id", None)}, values)


def deepeval(examples: Examples, imported: ImportResult) -> None:
    names = [label(values.get("name")) for _, values in examples]
    unique = len(set(filter(None, names))) == sum(map(bool, names))
    for row, values in examples:
        _leave_out(values, _DEEPEVAL_RESULTS, "an earlier run's", row, imported)
        case = {
            "id": values.pop("name", None) if unique else None,
            "input": values.pop("input", None) or _popped(values, "scenario", "turns"),
            "expected": values.pop("expected_output", None) or values.pop("expected_outcome", None),
        }
        for name in ("context", "retrieval_context"):
            if isinstance(values.get(name), str):  # joined, in CSV and JSON Lines
                values[name] = values[name].split("|")
        tools = values.get("expected_tools")
        if isinstance(tools, list) and tools:
            called = [tool.get("name") if isinstance(tool, dict) else tool for tool in tools]
            case["graders"] = {"tools": {"type": "trajectory:tool-used", "value": called}}
        for name in ("additional_metadata", "custom_column_key_values"):
            if isinstance(values.get(name), dict):
                values = values.pop(name) | values
        imported.add(row, case, values)


def langsmith(examples: Examples, imported: ImportResult) -> None:
    inputs = _unwrapped([_gathered(v, "inputs", "input") for _, v in examples], imported)
    outputs = _unwrapped([_gathered(v, "outputs", "output") for _, v in examples], imported)
    for (row, values), given, wanted in zip(examples, inputs, outputs, strict=True):
        _leave_out(values, _LANGSMITH_RECORDS, "LangSmith's", row, imported)
        metadata = _gathered(values, "metadata", "metadata")
        values |= metadata if isinstance(metadata, dict) else {"metadata": metadata}
        named = _popped(values, "dataset_split", "split", "splits").values()
        splits = list(dict.fromkeys(split for names in named for split in tags_of(names)))
        case = {"id": values.pop("id", None), "input": given, "expected": wanted, "tags": splits}
        imported.add(row, case, values)


def braintrust(examples: Examples, imported: ImportResult) -> None:
    for row, values in examples:
        _leave_out(values, _BRAINTRUST_RECORDS, "Braintrust's", row, imported)
        case = _popped(values, "id", "input", "expected", "tags")
        if isinstance(values.get("metadata"), dict):
            values = values.pop("metadata") | values
        imported.add(row, case, values)


def _popped(values: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: values.pop(name) for name in names if name in values}


def _leave_out(
    values: dict[str, Any], names: Iterable[str], whose: str, row: Row, imported: ImportResult
) -> None:
    for name in _popped(values, *names):
        imported.leave_out(row, f'{whose} "{name}"')


def _gathered(values: dict[str, Any], name: str, prefix: str) -> Any:
    """A CSV export has the column `input_question` where JSON has inputs: {question: ...}."""
    if name in values:
        return values.pop(name)
    return {
        key.removeprefix(start): values.pop(key)
        for start in (f"{name}.", f"{prefix}.", f"{prefix}_")
        for key in list(values)
        if key.startswith(start)
    }


def _unwrapped(mappings: list[Any], imported: ImportResult) -> list[Any]:
    """Where every mapping has the same single key, just its value."""
    filled = list(filter(None, mappings))
    keys = {tuple(mapping) if isinstance(mapping, dict) else () for mapping in filled}
    if len(keys) != 1 or len(names := keys.pop()) != 1:
        return mappings
    imported.note(f'Each {{"{names[0]}": ...}} became just its value.')
    return [mapping[names[0]] if mapping else None for mapping in mappings]
