"""PagerDuty, through its Events API v2.

A regression, an outage and a warning each have an incident of their own. Under one key, a
regression would join an open warning and page nobody.
"""

from collections.abc import Iterator
from typing import Any, Literal

from noslip.alerts.channel import Alert, Channel
from noslip.core.ci_links import repository_name
from noslip.core.environment import require_secret
from noslip.core.errors import NoslipError
from noslip.core.files import digest
from noslip.core.http import post_json
from noslip.core.text import clip

_ROUTING_KEY_LENGTH = 32
_SUMMARY_LIMIT = 1024
_KEY_LIMIT = 255
_MAX_LINES = 30
# The incidents that each verdict resolves. An error resolves none.
_RESOLVES = {
    "pass": ("fail", "error", "warning"),
    "inconclusive": ("error", "warning"),
    "fail": ("error",),
}


class PagerDuty(Channel, frozen=True, kw_only=True, tag="pagerduty"):
    routing_key_env: str = "PAGERDUTY_ROUTING_KEY"
    url: str = "https://events.pagerduty.com/v2/enqueue"
    severity: Literal["critical", "error", "warning", "info"] = "critical"  # of a fail

    def wants(self, alert: Alert) -> bool:
        return self.covers(alert.tier)  # `on` limits what triggers: any alert may resolve

    def check_environment(self) -> None:
        if len(require_secret(self.routing_key_env)) != _ROUTING_KEY_LENGTH:
            raise NoslipError(
                f"{self.routing_key_env} must hold the {_ROUTING_KEY_LENGTH}-character "
                "integration key of an Events API v2 service."
            )

    async def deliver(self, alert: Alert) -> None:
        routing = {"routing_key": require_secret(self.routing_key_env)}
        events = [event for part in alert.parts or [alert] for event in _events(self, part, alert)]
        for event in sorted(events, key=lambda event: event["event_action"] != "trigger"):
            await post_json(self.url, routing | event)


def _events(channel: PagerDuty, part: Alert, whole: Alert) -> Iterator[dict[str, Any]]:
    due = (part.events & {*channel.on}) - ({"inconclusive"} if part.awaits_promotion else set())
    opened = {"warning" if event == "inconclusive" else event for event in due}
    for incident in ("fail", "error", "warning"):
        key = _key(f"{part.key}/{incident}")
        if incident in opened:
            only_warnings = incident == "warning" and "inconclusive" not in due
            why = part.warnings if only_warnings else part.lines
            lines = [clip(line, 1000) for line in (*part.lines, *part.warnings)[:_MAX_LINES]]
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
        elif incident in _RESOLVES.get(part.verdict, ()):
            yield {"event_action": "resolve", "dedup_key": key}


def _key(name: str) -> str:
    return name if len(name.encode()) <= _KEY_LIMIT else f"noslip/{digest(name)}"
