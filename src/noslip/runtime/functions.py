"""Sends every call of a user's function through noslip, wherever it is referred to.

Replacing the module's attribute would miss `from tools import refund` and a framework's table of
tools, and the real refund would be paid. So the function's code is replaced.
"""

import inspect
from collections.abc import Callable
from types import FunctionType
from typing import Any

from noslip.core.errors import NoslipError

# Gets the real function, and the call's positional and keyword arguments.
Detour = Callable[[Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]


def divert(function: Callable[..., Any], detour: Detour) -> Callable[..., Any]:
    """Returns the real function, which is also how `detour` can tell the diverted ones apart."""
    target = inspect.unwrap(getattr(function, "__func__", function))
    if known := getattr(target, "_noslip_real", None):
        return known  # type: ignore[no-any-return]
    generates = inspect.isgeneratorfunction(target) or inspect.isasyncgenfunction(target)
    if not isinstance(target, FunctionType) or target.__closure__ or generates:
        raise NoslipError(
            "only a plain function or method can be replaced. Name one that it calls."
        )
    real = FunctionType(target.__code__, target.__globals__, target.__name__, target.__defaults__)
    real.__kwdefaults__ = target.__kwdefaults__
    vars(target).update(_noslip_real=real, __signature__=inspect.signature(target))
    target.__kwdefaults__ = {"_noslip": lambda args, kwargs: detour(real, args, kwargs)}
    target.__code__ = (_awaited if inspect.iscoroutinefunction(real) else _called).__code__
    return real


def undiverted(function: Any) -> Any:
    return (
        vars(function).get("_noslip_real", function) if inspect.isfunction(function) else function
    )


def _called(*args: Any, _noslip: Any, **kwargs: Any) -> Any:
    return _noslip(args, kwargs)


async def _awaited(*args: Any, _noslip: Any, **kwargs: Any) -> Any:
    return await _noslip(args, kwargs)
