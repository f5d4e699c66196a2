"""`is-json` and `contains-json`. Their schema may refer to local files, never to the network."""

import re
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from noslip.core.errors import NoslipError
from noslip.core.records import Case, Output, Score
from noslip.core.text import clip, encodable, map_text
from noslip.graders.base import Check, GraderContext, verdict
from noslip.graders.shared.reference import given_value, read_value
from noslip.graders.shared.values import STRICT_JSON, ValueOptions, data_or_text, parse_json

_LISTED = 3
_MOST_TRIES = 1000  # brackets at which `contains-json` looks for JSON


class Schema:
    def __init__(self, written: Any, base: Path | None = None) -> None:
        """`base` is the file from which a relative `$ref` starts."""
        import jsonschema_rs

        if not isinstance(schema := data_or_text(written), dict):
            raise NoslipError("a JSON Schema must be a mapping, or file://PATH of one.")
        self.files: list[Path] = []
        self._schema, self._parts = schema, dict[Path, Any]()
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

    @property
    def content(self) -> list[Any]:
        return [self._schema, *(self._parts[path] for path in sorted(self._parts))]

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
        self.files.append(path)
        return self._parts.setdefault(path, read_value(path))


def is_json(options: ValueOptions, context: GraderContext) -> Check:
    def read(text: str, schema: Schema | None) -> Score:
        try:
            data = parse_json(text)
        except ValueError as error:
            fenced = text.lstrip().startswith("```")
            return verdict(False, f"is not JSON: {'it is in a code fence' if fenced else error}")
        if schema is None:
            return verdict(True, "is JSON")
        violations = schema.violations(data)
        return verdict(
            not violations, f"breaks the schema: {violations}" if violations else "fits the schema"
        )

    return _with_schema(options, context, read)


def contains_json(options: ValueOptions, context: GraderContext) -> Check:
    def read(text: str, schema: Schema | None) -> Score:
        violations = ""
        for data in _embedded(text):
            if schema is None or not (violations := schema.violations(data)):
                return verdict(True, "contains JSON" + (" that fits the schema" if schema else ""))
        return verdict(
            False, f"its JSON breaks the schema: {violations}" if violations else "has no JSON"
        )

    return _with_schema(options, context, read)


def _with_schema(
    options: ValueOptions, context: GraderContext, read: Callable[[str, Schema | None], Score]
) -> Check:
    """A case's `expected` is an answer, so it serves as the schema only through `against`."""
    value, files = given_value(options, context)
    schema = None if value is None else Schema(value, files[0] if files else context.project.path)

    def score(case: Case, output: Output) -> Score:
        return read(output.text, Schema(case.expected) if options.against else schema)

    if schema is None:
        return Check(score, needs_expected=options.against is not None)
    return Check(score, content=schema.content, files=[*schema.files, *files], covers=["value"])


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
