"""Catches a Python agent's model calls in httpx, on which both official SDKs are built.

A base-URL variable could not tell which sample a call belongs to, since one client serves them
all, and would miss a client that was given its address in code.
"""

import asyncio
import re
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from noslip.agents.failures import outage_behind
from noslip.agents.metering.meter import client_headers, without_default_keys
from noslip.agents.trial import Trial
from noslip.core.http import HttpRequest, Response, declare_credentials
from noslip.providers.adapters import format_at
from noslip.providers.faults import classify, error_in, error_message
from noslip.runtime.call_context import CURRENT_CALL
from noslip.runtime.libraries import HTTPX_MODULES, intercept_httpx

_MAY_BE_ERROR = re.compile(rb'"error"(?!: ?null)')


def import_clients() -> None:
    """For an agent that imports its SDK only when it is called."""
    for name in filter(find_spec, HTTPX_MODULES):
        import_module(name)


def watch_clients() -> None:
    intercept_httpx(_send, _send_async)


def _send(httpx: Any, request: Any, send: Callable[[], Any]) -> Any:
    if (trial := _trial_of(request)) is None:
        return send()
    if relay := trial.relay:
        return _received(httpx, relay(_outgoing(request, request.read())).result(), request, trial)
    with _unmetered(trial, request) as seen:
        response = send()
        if response.is_error:
            response.read()
        return seen(response)


async def _send_async(httpx: Any, request: Any, send: Callable[[], Any]) -> Any:
    if (trial := _trial_of(request)) is None:
        return await send()
    if relay := trial.relay:
        future = relay(_outgoing(request, await request.aread()))
        return _received(httpx, await asyncio.wrap_future(future), request, trial)
    with _unmetered(trial, request) as seen:
        response = await send()
        if response.is_error:
            await response.aread()
        return seen(response)


def _received(httpx: Any, response: Response, request: Any, trial: Trial) -> Any:
    trial.check()
    headers, stream = client_headers(response), httpx.ByteStream(response.body)
    reply = httpx.Response(response.status, headers=headers, stream=stream, request=request)
    reply.read()
    return reply


def _trial_of(request: Any) -> Trial | None:
    """The sample that makes this request, if it is a model call. Unwinds one that is over."""
    trial = CURRENT_CALL.get()
    if not (isinstance(trial, Trial) and request.method == "POST" and format_at(request.url.path)):
        return None
    # A survey's /responses is no model, and must not be retried as one.
    from_sdk = "x-stainless-lang" in request.headers
    if not from_sdk and b'"model"' not in getattr(request, "_content", b""):
        return None
    trial.check()
    return trial


def _outgoing(request: Any, body: bytes) -> HttpRequest:
    return without_default_keys(HttpRequest(str(request.url), dict(request.headers), body))


@contextmanager
def _unmetered(trial: Trial, request: Any) -> Iterator[Callable[[Any], Any]]:
    """The call is sent as usual. We note only whether the provider hangs or fails."""
    fault = None

    def seen(response: Any) -> Any:
        nonlocal fault
        if hasattr(response, "_content"):
            fault = _providers_fault(response.status_code, response.content)
        else:
            _watch_stream(response, trial)
        return response

    declare_credentials(dict(request.headers))
    trial.note_unmetered_call(opening=True)
    try:
        yield seen
    except Exception as error:
        fault = type(error).__name__ if outage_behind(error) else None
        raise
    finally:
        trial.note_unmetered_call(opening=False, fault=fault)


def _providers_fault(status: int, body: bytes) -> str | None:
    """An error may also come inside a 200, where the SDKs do not always raise it."""
    if status >= 400:
        fault = classify(status, body.decode(errors="replace"))
    elif _MAY_BE_ERROR.search(body) and (error := error_in(body)):
        fault = classify(status, str(error))
    else:
        return None
    return None if fault == "request" else error_message(status, body)


def _watch_stream(response: Any, trial: Trial) -> None:
    """The agent gets each piece as it comes, and unchanged."""
    pieces, pieces_async, unread = response.iter_bytes, response.aiter_bytes, bytearray()

    def noted(piece: bytes) -> bytes:
        unread.extend(piece)
        if b"\n" in piece:
            *lines, unread[:] = bytes(unread).split(b"\n")
            for fault in filter(None, (_providers_fault(200, line) for line in lines)):
                trial.note_unmetered_call(opening=True)
                trial.note_unmetered_call(opening=False, fault=fault)
        return piece

    async def watched_async(*args: Any, **kwargs: Any) -> AsyncIterator[bytes]:
        async for piece in pieces_async(*args, **kwargs):
            yield noted(piece)

    response.iter_bytes = lambda *args, **kwargs: (noted(p) for p in pieces(*args, **kwargs))
    response.aiter_bytes = watched_async
