"""Slack: one Block Kit message to an incoming webhook."""

import html
import re
from typing import Any
from urllib.parse import quote

from noslip.alerts.channel import Alert, Channel
from noslip.core.environment import require_secret
from noslip.core.http import post_json

_HEADER_LIMIT = 150
_SECTION_LIMIT = 3000
_MAX_LINES = 30  # a block each, of the 50 that a message may have
_ICONS = {"fail": "\U0001f534", "error": "\U0001f7e3", "pass": "\U0001f7e2"}
_OTHER_ICON = "\U0001f7e1"
# Slack needs <!channel> to ping, but services that copy its webhooks ping on the bare word.
_BROADCAST = re.compile(r"@(?=everyone|channel|here|all)", re.IGNORECASE)


class Slack(Channel, frozen=True, kw_only=True, tag="slack"):
    url_env: str = "SLACK_WEBHOOK_URL"

    async def deliver(self, alert: Alert) -> None:
        await post_json(require_secret(self.url_env), _message(alert))


def _message(alert: Alert) -> dict[str, Any]:
    title = f"{_ICONS.get(alert.verdict, _OTHER_ICON)} {alert.title}"
    lines = [line for line in (*alert.lines, *alert.warnings) if line.strip()]
    if len(lines) > _MAX_LINES:
        lines[_MAX_LINES:] = [f"And {len(lines) - _MAX_LINES:,} more in the report."]
    blocks: list[dict[str, Any]] = [{"type": "header", "text": _plain(title, _HEADER_LIMIT)}]
    blocks += [{"type": "section", "text": _plain(line, _SECTION_LIMIT)} for line in lines]
    if alert.links:
        links = "   ".join(
            f"<{html.escape(quote(url, safe=':/?#&=%+@~'))}|{_escaped(text, 50)}>"
            for text, url in alert.links
        )
        blocks.append({"type": "section", "text": {"type": "mrkdwn", "text": links}})
    notification = _escaped("\n".join([title, *lines[:1]]), _SECTION_LIMIT)
    return {"text": notification, "mrkdwn": False, "unfurl_links": False, "blocks": blocks}


def _plain(text: str, limit: int) -> dict[str, Any]:
    return {"type": "plain_text", "text": _escaped(text, limit), "emoji": False}


def _escaped(text: str, limit: int) -> str:
    escaped = _BROADCAST.sub("@\u2060", html.escape(text, quote=False))
    if len(escaped) <= limit:
        return escaped
    return re.sub(r"&\w*$", "", escaped[: limit - 3]) + "..."
