"""An alert, and the base class of the channels that send it."""

from typing import Annotated, Any, Literal, Self, get_args

import msgspec
from msgspec import Meta, Struct

from noslip.config.section import Options
from noslip.core.ci_links import Link
from noslip.core.environment import require_secret
from noslip.core.errors import NoslipError
from noslip.core.http import check_url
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
    awaits_promotion: bool = False  # inconclusive only until a promotion, so nobody is paged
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


class Channel(Options, frozen=True, kw_only=True, tag_field="type"):
    """Its credentials are in the environment variables that its `*_env` options name."""

    on: Annotated[tuple[Event, ...], Meta(min_length=1)] = get_args(Event)
    tiers: Annotated[list[str], Meta(min_length=1)] | None = None  # default: all

    @property
    def variables(self) -> dict[str, str]:
        """The environment variables that the channel reads, by the option that names each."""
        named = {key: getattr(self, key) for key in self.__struct_fields__ if key.endswith("_env")}
        return {key: name for key, name in named.items() if name is not None}

    def covers(self, tier: str | None) -> bool:
        return tier is None or self.tiers is None or tier in self.tiers

    def wants(self, alert: Alert) -> bool:
        return self.covers(alert.tier) and not alert.events.isdisjoint(self.on)

    def check_environment(self) -> None:
        for option, variable in self.variables.items():
            value = require_secret(variable)
            if option == "url_env":
                check_address(value, variable)

    async def send(self, alert: Alert) -> Delivery:
        kind = str(self.__struct_config__.tag)
        try:
            self.check_environment()
            await self.deliver(alert)
        except NoslipError as error:
            return Delivery(kind, delivered=False, detail=str(error))
        return Delivery(kind, delivered=True)

    async def deliver(self, alert: Alert) -> None:
        """Raises `HttpError` if the service does not take it."""
        raise NotImplementedError


def check_address(url: str, name: str) -> None:
    try:
        check_url(url)
    except NoslipError as error:
        raise NoslipError(f"{name} must hold an address, and {error}") from None
