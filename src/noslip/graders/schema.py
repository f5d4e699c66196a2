"""A JSON Schema, which may refer to files beside it but never to the network."""

from itertools import islice
from pathlib import Path
from typing import Any

from noslip.core.errors import NoslipError
from noslip.core.text import clip, encodable, map_text
from noslip.graders.base import GraderContext
from noslip.graders.reference import given_value, read_value
from noslip.graders.values import ValueOptions, data_or_text

_LISTED = 3


class Schema:
    def __init__(self, written: Any, home: Path | None = None) -> None:
        """`home` is the file from which a relative `$ref` starts."""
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
                base_uri=home.absolute().as_uri() if home else None,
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

    def faults(self, data: Any) -> str:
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


def load_schema(options: ValueOptions, context: GraderContext) -> Schema | None:
    value, files = given_value(options, context)
    if value is None:
        return None
    schema = Schema(value, files[0] if files else context.project.path)
    schema.files += files
    return schema
