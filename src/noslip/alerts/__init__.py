"""Telling people and programs about a verdict: Slack, PagerDuty and webhooks."""

import asyncio
from pkgutil import resolve_name

from noslip.alerts.alert import Alert, Delivery
from noslip.alerts.links import ci_links
from noslip.alerts.options import Channel, read_channels
from noslip.config.project import Project
from noslip.core.errors import NoslipError

__all__ = ["Alert", "Delivery", "check_ready", "ci_links", "send"]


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


async def send(project: Project, alert: Alert) -> list[Delivery]:
    """Deliver to every channel that wants the alert. A failure is returned, never raised."""
    safe = alert.cleaned()
    wanted = (channel for channel in read_channels(project) if channel.wants(safe))
    return list(await asyncio.gather(*(_deliver(channel, safe) for channel in wanted)))


async def _deliver(channel: Channel, alert: Alert) -> Delivery:
    try:
        channel.check_environment()
    except NoslipError as error:
        return Delivery(channel.kind, delivered=False, detail=str(error))
    delivery: Delivery = await resolve_name(f"{__name__}.{channel.kind}:deliver")(channel, alert)
    return delivery
