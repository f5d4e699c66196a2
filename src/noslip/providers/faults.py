"""Whose fault a failed request is, and so what to do about it."""

import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Literal

from noslip.core.errors import Halt
from noslip.core.masking import redact
from noslip.core.text import clip
from noslip.providers.wire.events import error_in

Fault = Literal["credentials", "quota", "throttled", "transient", "request"]

CHECK_THE_KEY = "Check the API key."

# OpenAI reports a spent quota as a 429, and Anthropic as a 400 or a 429.
_SPENT = re.compile(
    r"insufficient_quota|billing_error|billing_hard_limit|credit_balance|credit balance is too low"
    r"|spend_limit|usage_limit_exceeded|specified (?:workspace )?API usage limits|budget_exceeded"
    # All that OpenAI's SDK prints. Gemini says the same of a limit that lasts a minute.
    r"|Error code: 429 - You exceeded your current quota(?!.*(?i:gemini|google))"
)
# Gemini, Anthropic and xAI send these as a 400.
_BAD_ACCOUNT = re.compile(
    r"API_KEY_INVALID|API key (?:not valid|expired)|Please pass a valid API key|Incorrect API key"
    r"|User location is not supported|organization_on_hold|organization has been disabled"
)
# OpenRouter sends a 403 for one input that it will not take.
_MODERATED = re.compile(r"flagged_input|input was flagged|requires moderation|content_policy")
# What an error inside a 200 would have been, by its code or type. Any other is the server's.
_STATUS_OF_CODE = {
    401: re.compile(r"authentication_error|invalid_api_key|permission_error"),
    429: re.compile(r"rate_limit"),
    400: re.compile(
        r"\binvalid_[a-z]|context[_ ](?:length|window)|_policy\b|policy_violation|content_filter"
        r"|image_(?:too|file|parse|media)|_image\b|empty_image|_too_(?:long|large)|not_found_error"
    ),
}
_NUMERIC_CODE = re.compile(r"""\bcode["']?: ?["']?([45]\d\d)\b""")


def classify(status: int, body: str) -> Fault:
    """With a status of success, `body` is the error that came in place of the answer."""
    if status < 300:
        status = _status_meant(body)
    if status == 403 and _MODERATED.search(body):
        return "request"
    if status in (401, 403, 407) or (status == 400 and _BAD_ACCOUNT.search(body)):
        return "credentials"
    if status == 402 or (status in (400, 429) and _SPENT.search(body)):
        return "quota"
    if status == 429:
        return "throttled"
    return "transient" if status in (408, 409) or status >= 500 else "request"


def _status_meant(error: str) -> int:
    if number := _NUMERIC_CODE.search(error):
        return int(number[1])
    if _SPENT.search(error):
        return 402
    return next((status for status, code in _STATUS_OF_CODE.items() if code.search(error)), 500)


def halt_for(fault: Fault, server: str, complaint: str, advice: str = CHECK_THE_KEY) -> Halt | None:
    """No retry can help these."""
    if fault == "credentials":
        return Halt(f"{server} refused the credentials ({complaint}). {advice}")
    if fault == "quota":
        return Halt(
            f"{server} says that the quota is spent ({complaint}). Check the account's billing."
        )
    return None


def complaint(status: int, body: bytes) -> str:
    """The server's own words, without any secret that it echoes."""
    text = str((error_in(body) or {}).get("message") or body.decode(errors="replace"))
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
