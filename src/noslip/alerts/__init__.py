"""Telling people and programs about a verdict: Slack, PagerDuty and webhooks.

To add a kind of channel, list its class in `_AnyChannel`.
"""

import asyncio
from typing import get_args

from noslip.alerts.channel import Alert, Channel, Delivery, check_address
from noslip.alerts.pagerduty import PagerDuty
from noslip.alerts.slack import Slack
from noslip.alerts.webhook import Webhook
from noslip.config.project import Project
from noslip.config.section import Section
from noslip.core.credentials import declare_secret
from noslip.core.environment import read_variable
from noslip.core.errors import NoslipError, suggest

_AnyChannel = Slack | PagerDuty | Webhook
ALERTS_SHAPE = list[_AnyChannel]
_KINDS: dict[str, type[Channel]] = {k.__struct_config__.tag: k for k in get_args(_AnyChannel)}


def read_channels(project: Project) -> list[Channel]:
    """Validates the `alerts` section, and marks the channels' credentials as secrets."""
    section = project.section["alerts"]
    if isinstance(section.data, dict):
        raise section.error('"alerts" must be a list, such as [{type: slack}].')
    return [_read_channel(entry, project) for entry in section.items()]


def _read_channel(entry: Section, project: Project) -> Channel:
    kind = entry.entries().get("type", entry["type"]).data
    if not isinstance(kind, str) or kind not in _KINDS:
        problem = "an alert needs a type." if kind is None else f'no alert type "{kind}".'
        raise entry["type"].error(f"{problem} {suggest(kind, _KINDS)}")
    channel = entry.parse(_KINDS[kind])
    for option, variable in channel.variables.items():
        if not (variable.isascii() and variable.isidentifier()):  # not quoted: it may be the secret
            raise entry[option].error(f"{option} is the name of an environment variable.")
        declare_secret(read_variable(variable))
    if entry["url"].data is not None:
        with entry["url"].blamed():
            check_address(entry["url"].data, "url")
    for tier in channel.tiers or ():
        if tier not in project.tiers:
            raise entry["tiers"].error(f'no tier "{tier}". {suggest(tier, project.tiers)}')
    return channel


def check_ready(project: Project) -> None:
    """Call before spending anything: raises unless every channel has what it needs."""
    channels = read_channels(project)
    if not channels:
        raise NoslipError(
            f"--alert needs somewhere to send to. Add to {project.path.name}: "
            "alerts: [{type: slack}]"
        )
    for channel, section in zip(channels, project.section["alerts"].items(), strict=True):
        with section.blamed():
            channel.check_environment()


async def send(project: Project, alert: Alert, *, only: int | None = None) -> list[Delivery]:
    """Deliver to every channel that wants the alert. A failure is returned, never raised.

    `only` picks one channel, by its position in `alerts`.
    """
    safe = alert.sanitized()
    channels = [c for i, c in enumerate(read_channels(project)) if only in (None, i)]
    return list(await asyncio.gather(*(c.send(safe) for c in channels if c.wants(safe))))
