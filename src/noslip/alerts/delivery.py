"""Sending an alert to a project's channels."""

import asyncio

from noslip.alerts.alert import Alert, Delivery
from noslip.alerts.channel import Channel
from noslip.alerts.options import read_channels
from noslip.config.project import Project
from noslip.core.errors import NoslipError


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
    return list(await asyncio.gather(*(_deliver(c, safe) for c in channels if c.wants(safe))))


async def _deliver(channel: Channel, alert: Alert) -> Delivery:
    try:
        channel.check_environment()
        await channel.deliver(alert)
    except NoslipError as error:
        return Delivery(channel.kind, delivered=False, detail=str(error))
    return Delivery(channel.kind, delivered=True)
