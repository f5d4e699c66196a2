"""The `alerts` section of noslip.yaml. Credentials are named there, and live in the environment."""

import os
from typing import Annotated, Literal, get_args

from msgspec import Meta

from noslip.alerts.alert import Alert, Event
from noslip.config.project import Project
from noslip.config.section import Options, Section
from noslip.core.credentials import declare_secret
from noslip.core.errors import NoslipError, suggest
from noslip.providers.endpoint import check_url

_ROUTING_KEY_LENGTH = 32


def secret(variable: str) -> str:
    value = os.environ.get(variable, "").strip()
    if not value:
        raise NoslipError(f"the environment variable {variable} is not set.")
    declare_secret(value)
    return value


def _check_address(url: str, name: str) -> None:
    try:
        check_url(url)
    except NoslipError as error:
        raise NoslipError(f"{name} must hold an address, and {error}") from None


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
            value = secret(variable)
            if option == "url_env":
                _check_address(value, variable)
            elif option == "routing_key_env" and len(value) != _ROUTING_KEY_LENGTH:
                raise NoslipError(
                    f"{variable} must hold the {_ROUTING_KEY_LENGTH}-character integration key "
                    "of an Events API v2 service."
                )


class Slack(Channel, frozen=True, kw_only=True, tag="slack"):
    url_env: str = "SLACK_WEBHOOK_URL"


class PagerDuty(Channel, frozen=True, kw_only=True, tag="pagerduty"):
    routing_key_env: str = "PAGERDUTY_ROUTING_KEY"
    url: str = "https://events.pagerduty.com/v2/enqueue"
    severity: Literal["critical", "error", "warning", "info"] = "critical"  # of a fail

    def wants(self, alert: Alert) -> bool:
        return self.covers(alert.tier)  # `on` limits what triggers: any alert may resolve


class Webhook(Channel, frozen=True, kw_only=True, tag="webhook"):
    url: str | None = None
    url_env: str | None = None
    token_env: str | None = None  # sent as a bearer token

    def __post_init__(self) -> None:
        if (self.url is None) == (self.url_env is None):
            raise ValueError("a webhook needs either url or url_env.")


ALERTS_SHAPE = list[Slack | PagerDuty | Webhook]
_KINDS: dict[str, type[Channel]] = {"slack": Slack, "pagerduty": PagerDuty, "webhook": Webhook}


def read_channels(project: Project) -> list[Channel]:
    """Validates the section, and marks the channels' credentials as secrets."""
    section = project.section["alerts"]
    if isinstance(section.data, dict):
        raise section.error('"alerts" must be a list, such as [{type: slack}].')
    return [_read_channel(entry, project) for entry in section.items()]


def _read_channel(entry: Section, project: Project) -> Channel:
    given = entry.entries()
    kind = entry["type"].data
    if not isinstance(kind, str) or kind not in _KINDS:
        problem = "an alert needs a type." if kind is None else f'no alert type "{kind}".'
        raise entry["type"].error(f"{problem} {suggest(kind, _KINDS)}")
    channel = entry.parse(_KINDS[kind])
    for option, variable in channel.variables.items():
        if not (variable.isascii() and variable.isidentifier()):  # not quoted: it may be the secret
            raise entry[option].error(f"{option} is the name of an environment variable.")
        declare_secret(os.environ.get(variable, "").strip())
    if "url" in given and given["url"].data is not None:
        with entry["url"].blamed():
            _check_address(entry["url"].data, "url")
    for tier in channel.tiers or ():
        if tier not in project.tiers:
            raise entry["tiers"].error(f'no tier "{tier}". {suggest(tier, project.tiers)}')
    return channel
