"""Classifying a failed request by its status and body, which decides what is done about it."""

import re
from contextlib import suppress
from typing import Literal

from noslip.core.errors import Halt
from noslip.core.masking import redact
from noslip.core.text import clip
from noslip.providers.adapters import PROVIDERS
from noslip.providers.adapters.base import ErrorSign, Json, loads, read_events

Fault = Literal["credentials", "quota", "throttled", "transient", "request"]

# The status that an error inside a 200 stands for, by its code or type. Any other is a 500.
_STATUS_OF: dict[ErrorSign, int] = {
    "no_quota": 402,
    "bad_key": 401,
    "throttled": 429,
    "bad_request": 400,
}
_NUMERIC_CODE = re.compile(r"""\bcode["']?: ?["']?([45]\d\d)\b""")


def classify(status: int, body: str) -> Fault:
    """With a status of success, `body` is the error that came in place of the answer."""
    if status < 300:
        status = _implied_status(body)
    if status == 403 and _matches("moderated", body):
        return "request"
    if status in (401, 403, 407) or (status == 400 and _matches("bad_account", body)):
        return "credentials"
    if status == 402 or (status in (400, 429) and _matches("no_quota", body)):
        return "quota"
    if status == 429:
        return "throttled"
    return "transient" if status in (408, 409) or status >= 500 else "request"


def _implied_status(error: str) -> int:
    if number := _NUMERIC_CODE.search(error):
        return int(number[1])
    return next((status for sign, status in _STATUS_OF.items() if _matches(sign, error)), 500)


def _matches(sign: ErrorSign, body: str) -> bool:
    """Tries every provider's pattern, since a gateway passes on the errors of any of them."""
    patterns = (provider.error_patterns.get(sign) for provider in PROVIDERS.values())
    return any(re.search(pattern, body) for pattern in patterns if pattern)


def halt_for(fault: Fault, server: str, message: str, key_advice: str | None = None) -> Halt | None:
    """The error that stops the run, for a fault that no retry can help."""
    if fault == "credentials":
        advice = key_advice or "Check the API key."
        return Halt(f"{server} refused the credentials ({message}). {advice}")
    if fault == "quota":
        advice = "Check the account's billing."
        return Halt(f"{server} says that the quota is spent ({message}). {advice}")
    return None


def error_in(body: bytes) -> Json | None:
    """The error that a response, or one of its events, reports in any of the formats."""
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        whole = loads(body) if body.lstrip()[:1] in (b"{", b"[") else read_events(body)
        for part in whole if isinstance(whole, list) else [whole]:
            for holder in (part, part.get("response") or {}, *(part.get("choices") or ())):
                if error := holder.get("error"):
                    return error if isinstance(error, dict) else {"message": error}
            if part.get("type") == "error":
                return dict(part)
    return None


def error_message(status: int, body: bytes) -> str:
    """The server's own words, without any secret that it echoes."""
    text = str((error_in(body) or {}).get("message") or body.decode(errors="replace"))
    return f"HTTP {status}: {clip(redact(text), 300)}".removesuffix(": ")
