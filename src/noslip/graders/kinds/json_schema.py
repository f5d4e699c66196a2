"""`is-json` and `contains-json`. Their schema may refer to local files, never to the network."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from noslip.core.errors import NoslipError
from noslip.core.records import Case, Output, Score
from noslip.core.text import clip, encodable, map_text
from noslip.graders.base import Check, GraderContext, verdict
from noslip.graders.values import (
    STRICT_JSON,
    ValueOptions,
    data_or_text,
    given_value,
    parse_json,
    read_value,
)

_LISTED = 3
_MOST_TRIES = 1000  # brackets at which `contains-json` looks for JSON


class Schema:
    def __init__(self, written: Any, base: Path | None = None) -> None:
        """`base` is the file from which a relative `$ref` starts."""
        import jsonschema_rs

        if not isinstance(schema := data_or_text(written), dict):
            raise NoslipError("a JSON Schema must be a mapping, or file://PATH of one.")
        self.referenced: dict[Path, Any] = {}  # the schemas that `$ref` names, by file
        try:
            # A mask keeps the answer's values, which may be sensitive, out of reasons.
            self._validator = jsonschema_rs.validator_for(
                schema,
                validate_formats=True,
                retriever=self._retrieve,
                base_uri=base.absolute().as_uri() if base else None,
                mask="the value",
            )
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            problem = str(error).partition("\n")[0].rstrip(".")
            path = ".".join(map(str, getattr(error, "instance_path", ())))
            place = f"at {path}, " if path else ""
            raise NoslipError(f"this is not a usable JSON Schema: {place}{problem}.") from None
        self.content = [schema, *(self.referenced[path] for path in sorted(self.referenced))]

    def violations(self, data: Any) -> str:
        """The first few ways in which the data breaks the schema, or nothing."""
        errors = self._validator.iter_errors(map_text(data, encodable))
        return "; ".join(
            f"at {'.'.join(map(str, error.instance_path)) or 'the top'}, {clip(error.message)}"
            for error in islice(errors, _LISTED)
        )

    def _retrieve(self, address: str) -> Any:
        from urllib.request import url2pathname

        if not address.startswith("file:///"):
            raise ValueError("noslip fetches no schema. Save it beside the config")
        path = Path(url2pathname(address.removeprefix("file://")))
        return self.referenced.setdefault(path, read_value(path))


def json_schema(options: ValueOptions, context: GraderContext) -> Check:
    """A case's `expected` is an answer, so it serves as the schema only through `against`."""
    value, files = given_value(options, context)
    schema = None if value is None else Schema(value, files[0] if files else context.project.path)
    read = _is_json if options.type == "is-json" else _contains_json

    def score(case: Case, output: Output) -> Score:
        return read(output.text, Schema(case.expected) if options.against else schema)

    if schema is None:
        return Check(score, needs_expected=options.against is not None)
    files = [*schema.referenced, *files]
    return Check(score, content=schema.content, files=files, covers=["value"])


def _is_json(text: str, schema: Schema | None) -> Score:
    try:
        data = parse_json(text)
    except ValueError as error:
        fenced = text.lstrip().startswith("```")
        return verdict(False, f"is not JSON: {'it is in a code fence' if fenced else error}")
    if schema and (violations := schema.violations(data)):
        return verdict(False, f"breaks the schema: {violations}")
    return verdict(True, "fits the schema" if schema else "is JSON")


def _contains_json(text: str, schema: Schema | None) -> Score:
    reason = "has no JSON"
    for data in _embedded(text):
        if schema is None or not (violations := schema.violations(data)):
            return verdict(True, "contains JSON" + (" that fits the schema" if schema else ""))
        reason = f"its JSON breaks the schema: {violations}"
    return verdict(False, reason)


def _embedded(text: str) -> Iterator[Any]:
    """The outermost JSON objects and lists in a text. Pieces of broken ones do not count."""
    opening, position = re.compile(r"[{\[]"), 0
    for _ in range(_MOST_TRIES):
        if not (match := opening.search(text, position)):
            return
        try:
            data, position = STRICT_JSON.raw_decode(text, match.start())
        except (ValueError, RecursionError) as error:
            position = max(getattr(error, "pos", 0), match.end())
        else:
            yield data
