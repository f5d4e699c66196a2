"""Kinds of agent and grader by name. Built-ins and plugins are found the same way.

A kind is a function whose first parameter is annotated with its options. It is imported only
when a config names it.
"""

import typing
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pkgutil import resolve_name
from typing import Any

from noslip.config.section import Options
from noslip.core.errors import NoslipError


@dataclass(frozen=True)
class Kind:
    options: type[Any]
    build: Callable[..., Any]


class Registry:
    def __init__(self, group: str, built_in: dict[str, str]) -> None:
        self.group, self.built_in = group, built_in
        self._loaded: dict[str, Kind] = {}

    @cached_property
    def _plugins(self) -> dict[str, str]:
        from importlib.metadata import entry_points  # scans every installed package

        return {point.name: point.value for point in entry_points(group=self.group)}

    def names(self) -> list[str]:
        return list(self.built_in | self._plugins)

    def __contains__(self, name: object) -> bool:
        return name in self.built_in or name in self._plugins

    def load(self, name: str) -> Kind:
        if name not in self._loaded:
            reference = self.built_in.get(name) or self._plugins[name]
            try:
                build = resolve_name(reference)
                options = next(iter(typing.get_type_hints(build).values()), None)
            except Exception as error:  # a plugin's module can raise anything
                raise NoslipError(f'Cannot load "{name}" from {reference}: {error}') from None
            if not isinstance(options, type) or not issubclass(options, Options):
                raise NoslipError(f"Annotate the first parameter of {reference} with its options.")
            self._loaded[name] = Kind(options, build)
        return self._loaded[name]
