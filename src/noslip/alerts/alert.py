"""An alert, whichever channel carries it, and the outcome of sending it."""

from typing import Any, Literal, Self

import msgspec
from msgspec import Struct

from noslip.core.ci_links import Link
from noslip.core.masking import masker_with
from noslip.core.results import Verdict
from noslip.core.text import map_text, visible

Event = Literal["fail", "error", "inconclusive", "pass", "warning"]


class Alert(Struct, frozen=True, kw_only=True):
    """All text is plain: each channel escapes it in its own way."""

    title: str
    verdict: Verdict
    key: str  # names what is watched: a later pass under this key resolves a failure
    idempotency_key: str  # names this decision: the same on a retry or after a restart
    lines: tuple[str, ...] = ()
    links: tuple[Link, ...] = ()
    tier: str | None = None  # without one, a channel's `tiers` do not filter the alert
    warnings: tuple[str, ...] = ()  # maintenance that is due whatever the verdict
    awaits_promotion: bool = False  # inconclusive only until then, so nobody need be paged
    parts: "tuple[Alert, ...]" = ()  # a pager keeps an incident for each, in place of this one
    details: dict[str, Any] = {}  # JSON, for webhooks

    @property
    def events(self) -> set[str]:
        own = {self.verdict, *(["warning"] if self.warnings else [])}
        return own.union(*(part.events for part in self.parts))

    def sanitized(self) -> Self:
        """Without secrets or control characters."""
        mask = masker_with().mask
        data = map_text(msgspec.to_builtins(self), lambda text: visible(mask(text)))
        return msgspec.convert(data, type(self))


class Delivery(Struct, frozen=True):
    channel: str
    delivered: bool
    detail: str = ""  # why not; it never holds the address, which may be a credential

    def __str__(self) -> str:
        if self.delivered:
            return f"Alert sent to {self.channel}."
        return f"The alert to {self.channel} was not delivered: {self.detail}"
