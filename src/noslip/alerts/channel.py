"""The base of every channel. Its credentials are in the variables that `*_env` options name."""

from typing import Annotated, get_args

from msgspec import Meta

from noslip.alerts.alert import Alert, Event
from noslip.config.section import Options
from noslip.core.environment import require_secret
from noslip.core.errors import NoslipError
from noslip.core.http import check_url


class Channel(Options, frozen=True, kw_only=True, tag_field="type"):
    on: Annotated[tuple[Event, ...], Meta(min_length=1)] = get_args(Event)
    tiers: Annotated[list[str], Meta(min_length=1)] | None = None  # default: all

    @property
    def kind(self) -> str:
        return str(self.__struct_config__.tag)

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

    async def deliver(self, alert: Alert) -> None:
        """Raises `HttpError` if the service does not take it."""
        raise NotImplementedError


def check_address(url: str, name: str) -> None:
    try:
        check_url(url)
    except NoslipError as error:
        raise NoslipError(f"{name} must hold an address, and {error}") from None
