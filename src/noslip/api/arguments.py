"""The types of the API's arguments, and the decorator that holds callers to them."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial, wraps
from inspect import Parameter
from os import PathLike
from pathlib import Path
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    Literal,
    TypeVar,
    Union,
    cast,
    get_args,
    get_origin,
    get_type_hints,
)

import msgspec
from msgspec import Meta

from noslip.config.project import DEFAULT_FILE, Project, load_project
from noslip.core.errors import NoslipError

F = TypeVar("F", bound=Callable[..., Any])

StrPath = str | PathLike[str]
Config = StrPath | Project  # a config file, its folder, or one that is already loaded
Progress = Callable[[str, int, int], None]  # the suite, samples done, samples planned so far
Names = Annotated[Sequence[str], Meta(description="a name or a list of names")]
Count = Annotated[int, Meta(ge=1, description="a whole number of at least 1")]
Seed = Annotated[int, Meta(ge=0, description="a whole number of at least 0")]
Share = Annotated[float, Meta(ge=0, le=1, description="a number from 0 to 1")]

_PLAIN = {bool: "True or False", float: "a number", str: "text"}


def project_at(config: Config) -> Project:
    return config if isinstance(config, Project) else load_project(Path(config))


def optional_project(config: Config) -> Project | None:
    """For commands that also work on bare files. Only the default config may be absent."""
    default = not isinstance(config, Project) and Path(config) == Path(DEFAULT_FILE)
    return None if default and not Path(DEFAULT_FILE).exists() else project_at(config)


def validated(function: F) -> F:
    """Check each argument against its annotation. An option of None counts as not given.

    `**options: Unpack[...]` is spelled out in the signature, so `help()` shows the options and an
    unknown one is a TypeError.
    """
    hints, signature = _hints(function, include_extras=True), inspect.signature(function)
    named = {name: p for name, p in signature.parameters.items() if name != "options"}
    option = partial(Parameter, kind=Parameter.KEYWORD_ONLY, default=None)
    signature = signature.replace(
        parameters=[
            named.get(name, option(name)).replace(annotation=hint)
            for name, hint in _hints(function, include_extras=False).items()
        ]
    )

    def call(*args: Any, **kwargs: Any) -> Any:
        given = signature.bind(*args, **kwargs).arguments.items()
        kept = (
            (name, value)
            for name, value in given
            if value is not None or signature.parameters[name].default is Parameter.empty
        )
        return function(**{name: _checked(name, value, hints[name]) for name, value in kept})

    async def awaited(*args: Any, **kwargs: Any) -> Any:
        return await call(*args, **kwargs)

    wrapper: Any = wraps(function)(awaited if inspect.iscoroutinefunction(function) else call)
    wrapper.__signature__ = signature
    return cast("F", wrapper)


def _hints(function: Callable[..., Any], *, include_extras: bool) -> dict[str, Any]:
    """Of the parameters, in their order, with each key of `**options` as one of them."""
    hints = get_type_hints(function, include_extras=include_extras)
    del hints["return"]
    if options := hints.pop("options", None):
        hints |= get_type_hints(get_args(options)[0], include_extras=include_extras)
    return hints


def _checked(name: str, value: Any, hint: Any) -> Any:
    members = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
    shape, *others = (member for member in members if member is not NoneType)
    if others or not (wanted := _description(shape)):  # a path, a result or a callback
        return value
    with suppress(msgspec.ValidationError):
        if shape == Names:
            several = isinstance(value, Iterable) and not isinstance(value, str)
            return msgspec.convert([*map(_builtin, value if several else [value])], tuple[str, ...])
        return msgspec.convert(_builtin(value), shape)
    raise NoslipError(f"{name} must be {wanted}, not {value!r}.")


def _description(shape: Any) -> str | None:
    if get_origin(shape) is Literal:
        return f"one of {', '.join(get_args(shape))}"
    if get_origin(shape) is Annotated:
        return str(get_args(shape)[1].description)
    return _PLAIN.get(shape)


def _builtin(value: Any) -> Any:
    """A numpy scalar, such as a seed from `np.arange`, as Python's own type."""
    return value.item() if getattr(value, "shape", None) == () else value
