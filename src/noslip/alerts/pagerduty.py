"""Events API v2.

A regression, an outage and a warning each have an incident of their own. Under one key, a
regression would join an open warning and page nobody.
"""

from collections.abc import Iterator
from typing import Any

from noslip.alerts.alert import Alert, Delivery
from noslip.alerts.http import post
from noslip.alerts.links import repository_name
from noslip.alerts.options import PagerDuty, secret
from noslip.core.files import digest
from noslip.core.text import clip

_SUMMARY_LIMIT = 1024
_KEY_LIMIT = 255
_MOST_LINES = 30
# What each verdict proves to be over. An outage proves nothing, and only a pass ends a regression.
_ENDS = {
    "pass": ("fail", "error", "warning"),
    "inconclusive": ("error", "warning"),
    "fail": ("error",),
}


async def deliver(channel: PagerDuty, alert: Alert) -> Delivery:
    routing = {"routing_key": secret(channel.routing_key_env)}
    events = [event for part in alert.parts or [alert] for event in _events(channel, part, alert)]
    for event in sorted(events, key=lambda event: event["event_action"] != "trigger"):
        response = await post(channel.url, routing | event)
        if not response.ok:
            return Delivery(channel.kind, delivered=False, detail=response.problem)
    return Delivery(channel.kind, delivered=True)


def _events(channel: PagerDuty, part: Alert, whole: Alert) -> Iterator[dict[str, Any]]:
    due = (part.events & {*channel.on}) - ({"inconclusive"} if part.routine else set())
    opened = {"warning" if event == "inconclusive" else event for event in due}
    for incident in ("fail", "error", "warning"):
        key = _key(f"{part.key}/{incident}")
        if incident in opened:
            upkeep = incident == "warning" and "inconclusive" not in due
            why = part.warnings if upkeep else part.lines
            lines = [clip(line, 1000) for line in (*part.lines, *part.warnings)[:_MOST_LINES]]
            yield {
                "event_action": "trigger",
                "dedup_key": key,
                "payload": {
                    "summary": clip(". ".join([part.title, *why[:1]]), _SUMMARY_LIMIT),
                    "source": repository_name() or "noslip",
                    "severity": channel.severity if incident == "fail" else incident,
                    "class": incident,
                    "custom_details": {"verdict": part.verdict, "findings": lines},
                },
                "links": [{"href": url, "text": text} for text, url in whole.links],
            }
        elif incident in _ENDS.get(part.verdict, ()):
            yield {"event_action": "resolve", "dedup_key": key}


def _key(name: str) -> str:
    return name if len(name.encode()) <= _KEY_LIMIT else f"noslip/{digest(name)}"
