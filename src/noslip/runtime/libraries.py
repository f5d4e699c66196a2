"""Patches of the libraries that agents use: network clients, httpx and OpenTelemetry's SDK.

None is imported here, so a library that the process does not use is never patched.
"""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial, wraps
from typing import Any

from noslip.runtime.call_context import (
    CURRENT_CALL,
    CallContext,
    abandoned_call_runs,
    following_threads,
)
from noslip.runtime.hooks import import_hook
from noslip.runtime.patches import attribute_set, install, shared_patch, undo_after
from noslip.runtime.probe.noslip_calls import patch_clients

HTTPX_MODULES = ("httpx", "httpx2")

# Gets the httpx module, a request, and a function that sends it as usual.
SendHook = Callable[[Any, Any, Callable[[], Any]], Any]
# Gets the call that started a span, the span, and when it started and ended in nanoseconds.
SpanListener = Callable[[CallContext, Any, int, int], None]


@contextmanager
def reporting_network_calls(report: Callable[[str, str, str], None]) -> Iterator[None]:
    with ExitStack() as stack:
        hook = patch_clients(report, lambda *change: stack.enter_context(attribute_set(*change)))
        with import_hook(hook):
            yield


def intercept_httpx(on_send: SendHook, on_async_send: SendHook) -> None:
    for name in HTTPX_MODULES:
        if hasattr(sys.modules.get(name), "AsyncClient"):
            install(_httpx_intercepted, sys.modules[name], on_send, on_async_send)


@contextmanager
def _httpx_intercepted(*arguments: Any) -> Iterator[None]:
    """Lasts while abandoned samples run, so that each is stopped at its next model call."""
    stack = ExitStack()
    stack.enter_context(_sends_wrapped(*arguments))
    yield
    undo_after(abandoned_call_runs, stack.close)


@shared_patch
def _sends_wrapped(httpx: Any, on_send: SendHook, on_async_send: SendHook) -> Iterator[None]:
    real, real_async = httpx.Client.send, httpx.AsyncClient.send

    @wraps(real)
    def send(client: Any, request: Any, **options: Any) -> Any:
        return on_send(httpx, request, partial(real, client, request, **options))

    @wraps(real_async)
    async def send_async(client: Any, request: Any, **options: Any) -> Any:
        return await on_async_send(httpx, request, partial(real_async, client, request, **options))

    with (
        following_threads(),
        attribute_set(httpx.Client, "send", send),
        attribute_set(httpx.AsyncClient, "send", send_async),
    ):
        yield


def report_spans(listener: SpanListener) -> None:
    """No tracer provider is set or changed: the agent's own exports what it always did."""
    if span_class := getattr(sys.modules.get("opentelemetry.sdk.trace"), "Span", None):
        install(_spans_reported, span_class, listener)


@contextmanager
def _spans_reported(span_class: Any, listener: SpanListener) -> Iterator[None]:
    real_start, real_end = span_class.start, span_class.end

    # The span's own times cannot be used, since under a frozen clock they are all equal.
    @wraps(real_start)
    def start(span: Any, *args: Any, **kwargs: Any) -> Any:
        if call := CURRENT_CALL.get():
            span._noslip_start = call, time.perf_counter_ns()
        return real_start(span, *args, **kwargs)

    @wraps(real_end)
    def end(span: Any, *args: Any, **kwargs: Any) -> Any:
        call, started = vars(span).pop("_noslip_start", (None, 0))
        if call:
            listener(call, span, started, time.perf_counter_ns())
        return real_end(span, *args, **kwargs)

    with attribute_set(span_class, "start", start), attribute_set(span_class, "end", end):
        yield
