"""Whose fault a failed request is, and so what to do about it."""

import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Literal

from noslip.errors import Halt, Outage
from noslip.providers.options import declare_credentials
from noslip.providers.wire.events import loads
from noslip.text import clip, redact

Fault = Literal["credentials", "quota", "throttled", "transient", "request"]

# OpenAI reports a spent quota as a 429, and Anthropic as a 400 or a 429.
_SPENT = re.compile(
    r"insufficient_quota|billing_error|billing_hard_limit|credit.balance|spend_limit"
    r"|usage_limit_exceeded|specified (?:workspace )?API usage limits|budget_exceeded"
)
_SDKS = ("openai", "anthropic")
# Neither SDK has a class for this, so it is known by its words.
_NO_KEY = re.compile(r"OpenAIError: .*\bapi_key\b|TypeError: .?Could not resolve authentication")
_LAST_WORDS = re.compile(
    r"(?:openai|anthropic)\.(?:\w+\.)?(?:API(?:Connection|Timeout)Error|\w+: Error code: (\d{3}))"
)


def classify(status: int, body: str) -> Fault:
    if status in (401, 403, 407):
        return "credentials"
    if status == 402 or (status in (400, 429) and _SPENT.search(body)):
        return "quota"
    if status == 429:
        return "throttled"
    return "transient" if status in (408, 409) or status >= 500 else "request"


def halt_for(fault: Fault, server: str, complaint: str) -> Halt | None:
    """No retry can help these."""
    if fault == "credentials":
        return Halt(f"{server} refused the credentials ({complaint}). Check the API key.")
    if fault == "quota":
        return Halt(
            f"{server} says that the quota is spent ({complaint}). Check the account's billing."
        )
    return None


def complaint(status: int, body: bytes) -> str:
    """The server's own words, without any secret that it echoes."""
    text = body.decode(errors="replace")
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        error = loads(body)["error"]
        text = str(error if isinstance(error, str) else error["message"])
    return f"HTTP {status}: {clip(redact(text), 300)}".removesuffix(": ")


def retry_after(headers: Mapping[str, str]) -> float:
    """The seconds that the server asks us to wait, or 0."""
    for name, unit in (("retry-after-ms", 1e-3), ("retry-after", 1.0)):
        with suppress(KeyError, ValueError):
            if math.isfinite(seconds := float(headers[name]) * unit):
                return max(0.0, seconds)
    from email.utils import parsedate_to_datetime

    with suppress(KeyError, ValueError):
        return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return 0.0


def printed_outage(stderr: str) -> Halt | Outage | None:
    """As `sdk_outage`, for the traceback with which a Python program died."""
    last_line = stderr.rpartition("\n")[2]
    match = _LAST_WORDS.match(last_line)
    return _meaning(int(match[1] or 503), last_line) if match else _missing_key(last_line)


def _missing_key(said: str) -> Halt | None:
    found = _NO_KEY.match(said.removeprefix("openai."))
    return found and Halt(f"The agent has no API key ({clip(redact(said), 300)})")


def _meaning(status: int, said: str, body: str = "") -> Halt | Outage | None:
    fault, said = classify(status, said + body), clip(redact(said), 300)
    return None if fault == "request" else halt_for(fault, "The provider", said) or Outage(said)


def sdk_outage(error: BaseException) -> Halt | Outage | None:
    """What an exception means if an official SDK raised it, or its cause, for a provider's fault.

    Classes are known by name, so that neither SDK has to be installed.
    """
    pending, seen = [error], set()
    while pending:
        if id(link := pending.pop()) in seen:
            continue
        seen.add(id(link))
        if meaning := _sdk_meaning(link):
            return meaning
        cause = link.__cause__ or (None if link.__suppress_context__ else link.__context__)
        pending += [cause] if cause else []
        pending += link.exceptions if isinstance(link, BaseExceptionGroup) else ()
    return None


def _sdk_meaning(error: BaseException) -> Halt | Outage | None:
    lineage = {(cls.__module__.partition(".")[0], cls.__name__) for cls in type(error).__mro__}
    names = {name for package, name in lineage if package in _SDKS}
    if "APIError" not in names or "APIResponseValidationError" in names:
        return _missing_key(f"{type(error).__name__}: {next(iter(error.args), '')}")
    declare_credentials(dict(getattr(getattr(error, "request", None), "headers", {})))
    # Without a status there was no response, and with a 200 an error came in mid-stream.
    status = getattr(error, "status_code", 200)
    said, body = f"{type(error).__name__}: {error}", str(getattr(error, "body", ""))
    return _meaning(503 if status == 200 else status, said, body)
