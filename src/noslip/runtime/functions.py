"""Sends every call of a user's function through noslip, wherever it is referred to.

Replacing the module's attribute would miss `from tools import refund` and a framework's table of
tools, and the real refund would be paid. So the function's code is replaced.
"""

import inspect
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any

from noslip.core.errors import NoslipError
from noslip.runtime.patches import attribute_set, shared_patch

# Gets the real function, and the call's positional and keyword arguments.
Interceptor = Callable[[Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]


def plain_function(function: object) -> FunctionType:
    """The function inside any decorators, whose code can be replaced."""
    inner: Any = getattr(function, "__func__", function)
    inner = inspect.unwrap(inner)
    generates = inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner)
    if not isinstance(inner, FunctionType) or inner.__closure__ or generates:
        raise NoslipError(
            "only a plain function or method can be replaced. Name one that it calls."
        )
    return inner


@shared_patch
def intercepted(function: FunctionType, interceptor: Interceptor) -> Iterator[None]:
    code, keywords = function.__code__, function.__kwdefaults__
    real = FunctionType(code, function.__globals__, function.__name__, function.__defaults__)
    real.__kwdefaults__ = keywords
    stub = (_async_stub if inspect.iscoroutinefunction(real) else _stub).__code__
    with (
        attribute_set(function, "_noslip_real", real),
        attribute_set(function, "__signature__", inspect.signature(function)),
    ):
        # These defaults suit either code, so another thread may call it at any point.
        extra = {"_noslip": lambda args, kwargs: interceptor(real, args, kwargs)}
        function.__kwdefaults__ = (keywords or {}) | extra
        function.__code__ = stub
        yield
        if function.__code__ is stub:  # unless it was reloaded, as IPython does
            function.__code__, function.__kwdefaults__ = code, keywords


def real_function(function: Any) -> Any:
    """The function with its original code, even while it is intercepted."""
    if not inspect.isfunction(function):
        return function
    return vars(function).get("_noslip_real", function)


def _stub(*args: Any, _noslip: Any, **kwargs: Any) -> Any:
    return _noslip(args, kwargs)


async def _async_stub(*args: Any, _noslip: Any, **kwargs: Any) -> Any:
    return await _noslip(args, kwargs)
