"""Describes a Python exception and all that led to it."""

import errno
from collections import deque
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from contextlib import suppress
from subprocess import CalledProcessError
from traceback import walk_tb
from typing import Any

from noslip.agents.outages import printed
from noslip.agents.outages.error_kinds import ErrorRecord
from noslip.agents.outages.network import stack_lines
from noslip.core.http import declare_credentials

_MOST_ERRORS = 200  # of one chain
_BODY_CHARACTERS = 4000
_STDERR_CHARACTERS = 200_000
_STATUS_NAMES = ("status_code", "status", "http_status")


def error_records(error: BaseException) -> list[ErrorRecord]:
    chain = list(_chain(error))
    return [*map(_record, chain), *_failed_responses(error), *_failed_programs(chain)]


def _failed_programs(chain: list[BaseException]) -> Iterator[ErrorRecord]:
    """A program that the agent ran is judged as a command agent is."""
    for error in chain:
        if isinstance(error, CalledProcessError) and error.returncode > 0:
            end = (error.stderr or error.output or "")[-_STDERR_CHARACTERS:]
            text = end.decode(errors="replace") if isinstance(end, bytes) else end
            yield from printed.error_records(text)


def _chain(error: BaseException) -> Iterator[BaseException]:
    """`from None` only hides a cause, so it is followed all the same."""
    pending, seen = deque([error]), {id(error)}
    while pending:
        yield (link := pending.popleft())
        members = link.exceptions if isinstance(link, BaseExceptionGroup) else ()
        for held in (link.__cause__, link.__context__, *members, *link.args, *vars(link).values()):
            if isinstance(held, Future) and held.done() and not held.cancelled():
                held = held.exception()  # tenacity's last attempt
            if isinstance(held, BaseException) and id(held) not in seen:
                seen.add(id(held))
                if len(seen) <= _MOST_ERRORS:
                    pending.append(held)


def _record(error: BaseException, *, with_cause: bool = True) -> ErrorRecord:
    classes = type(error).__mro__[:-2]
    response, cause = _get(error, "response"), error.__cause__ or error.__context__
    with suppress(Exception):  # a server may echo them in its error
        declare_credentials(dict(_get(_get(error, "request"), "headers") or {}))
    return ErrorRecord(
        names=[cls.__name__ for cls in classes],
        message=_text(error),
        origin=" ".join(str(cls.__module__) for cls in classes),
        status=_status(response) or _status(error) or _google_status(error),
        codes=_codes(error, response),
        stack=stack_lines(walk_tb(error.__traceback__)),
        cause=_record(cause, with_cause=False) if with_cause and cause is not None else None,
    )


def _status(holder: Any) -> int | None:
    if isinstance(holder, Mapping):  # botocore's
        found = [_get(holder.get("ResponseMetadata"), "get", lambda _: None)("HTTPStatusCode")]
    else:
        # A class that is always a 500 says what the agent's own server would answer.
        found = [_get(holder, name) for name in _STATUS_NAMES if _get(type(holder), name) != 500]
    return next((int(n) for n in found if isinstance(n, int) and 400 <= n < 600), None)


def _google_status(error: BaseException) -> int | None:
    """Other libraries' `code` is no HTTP status."""
    has_response = hasattr(type(error), "response") or "response" in vars(error)
    code = _get(error, "code") if has_response else None
    return int(code) if isinstance(code, int) and 400 <= code < 600 else None


def _codes(error: BaseException, response: Any) -> str:
    if isinstance(error, OSError) and isinstance(error.errno, int):
        return errno.errorcode.get(error.errno, "")
    if isinstance(state := _get(error, "sqlstate") or _get(error, "pgcode"), str):
        return f"SQLSTATE {state}"
    body = _get(error, "body") or _get(response, "_content")  # only what has been read
    return _text(body or "")[:_BODY_CHARACTERS]


def _failed_responses(error: BaseException) -> Iterator[ErrorRecord]:
    """Code that never checks a status crashes on the error page, with the response in a local."""
    for frame, _ in walk_tb(error.__traceback__):
        is_ours = str(frame.f_globals.get("__name__")).startswith("noslip.")
        if is_ours or frame.f_locals is frame.f_globals:
            continue
        for value in list(frame.f_locals.values()):
            name = type(value).__name__
            is_response = name in ("Response", "HTTPResponse", "ClientResponse")
            if is_response and (status := _status(value)) and (status == 429 or status >= 500):
                message, origin = f"HTTP {status}", str(type(value).__module__)
                yield ErrorRecord(names=[name], message=message, origin=origin, status=status)


def _get(holder: Any, name: str, default: Any = None) -> Any:
    """A property of another library's may raise anything."""
    try:
        return getattr(holder, name)
    except Exception:
        return default


def _text(value: Any) -> str:
    try:
        return str(value)
    except Exception:
        return ""
