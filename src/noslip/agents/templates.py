"""The config's templates. A case's text is put into them, and is never read as one itself."""

import re
from collections.abc import Callable, Iterable
from functools import cache
from typing import TYPE_CHECKING, Any

import msgspec

from noslip.agents.trial import Trial
from noslip.core.errors import NoslipError, Unavailable, suggest
from noslip.core.records import Case, as_text
from noslip.core.storable import describe
from noslip.datasets.dataset import Dataset

if TYPE_CHECKING:
    import jinja2

Variables = dict[str, Any]
_ALWAYS = ("input", "messages", "id", "slice", "tags", "seed", "repeat", "conversation", "now")
_ONE_EXPRESSION = re.compile(r"\s*\{\{((?:(?!\}\}|\{\{).)*)\}\}\s*", re.S)


def variables(case: Case, trial: Trial, content: Any = None) -> Variables:
    """In a conversation, `input` is the user's latest message, unless `content` names another."""
    if content is None:
        content = case.input[-1].get("content") if trial.in_conversation else case.input
    alone = [{"role": "user", "content": as_text(content)}]
    return (
        case.fields
        | (content if isinstance(content, dict) else {})
        | {
            "input": content,
            "messages": case.input if trial.in_conversation else alone,
            "id": case.id,
            "slice": case.slice,
            "tags": case.tags,
            "seed": trial.seed,
            "repeat": trial.repeat,
            "conversation": trial.conversation,
            "now": trial.now and trial.now.isoformat(),
        }
    )


class Template:
    def __init__(self, source: str, escape: Callable[[Any], str] = as_text) -> None:
        self.source, self.names = source, set[str]()
        self._render: Callable[[Variables], str] | None = None
        self._evaluate: Callable[[Variables], Any] | None = None
        if "{{" not in source and "{%" not in source:
            return
        from jinja2 import TemplateSyntaxError, meta

        environment = _environment(escape)
        try:
            self.names = meta.find_undeclared_variables(environment.parse(source))
            self._render = environment.from_string(source).render
            if alone := _ONE_EXPRESSION.fullmatch(source):
                expression = alone[1].strip("-")
                self._evaluate = environment.compile_expression(expression, undefined_to_none=False)
        except TemplateSyntaxError as error:
            raise NoslipError(f"line {error.lineno} of the template: {error.message}") from None

    @property
    def is_value(self) -> bool:
        return self._evaluate is not None

    def text(self, values: Variables) -> str:
        return str(self._filled(self._render, values)) if self._render else self.source

    def value(self, values: Variables) -> Any:
        """A template that is one expression keeps its value's type."""
        return self._filled(self._evaluate, values) if self._evaluate else self.text(values)

    def _filled(self, fill: Callable[[Variables], Any], values: Variables) -> Any:
        try:
            return msgspec.to_builtins(fill(values), enc_hook=describe)  # fails on the undefined
        except Exception as error:
            raise Unavailable(f"the template cannot be filled: {error}") from None


def check_names(templates: Iterable[Template], dataset: Dataset) -> None:
    unknown = {name for t in templates for name in t.names} - {*_ALWAYS, *dataset.fields}
    keys: set[str] = set()
    for case in dataset if unknown else ():
        keys.update(case.input if isinstance(case.input, dict) else ())
    if missing := sorted(unknown - keys):
        hint = suggest(missing[0], {*_ALWAYS, *dataset.fields, *keys})
        hint = "An agent never sees it." if missing[0] == "expected" else hint
        raise NoslipError(f'the template cannot use "{missing[0]}". {hint}')


@cache
def _environment(escape: Callable[[Any], str]) -> "jinja2.Environment":
    from jinja2 import StrictUndefined
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    return ImmutableSandboxedEnvironment(
        undefined=StrictUndefined, finalize=escape, keep_trailing_newline=True
    )
