"""The `alerts` section of noslip.yaml. To add a kind of channel, list its class here."""

from typing import get_args

from noslip.alerts.channel import Channel, check_address
from noslip.alerts.pagerduty import PagerDuty
from noslip.alerts.slack import Slack
from noslip.alerts.webhook import Webhook
from noslip.config.project import Project
from noslip.config.section import Section
from noslip.core.credentials import declare_secret
from noslip.core.environment import read_variable
from noslip.core.errors import suggest

_AnyChannel = Slack | PagerDuty | Webhook
ALERTS_SHAPE = list[_AnyChannel]
_KINDS: dict[str, type[Channel]] = {k.__struct_config__.tag: k for k in get_args(_AnyChannel)}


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
        declare_secret(read_variable(variable))
    if "url" in given and given["url"].data is not None:
        with entry["url"].blamed():
            check_address(entry["url"].data, "url")
    for tier in channel.tiers or ():
        if tier not in project.tiers:
            raise entry["tiers"].error(f'no tier "{tier}". {suggest(tier, project.tiers)}')
    return channel
