"""One Block Kit message to an incoming webhook."""

import html
import re
from typing import Any
from urllib.parse import quote

from noslip.alerts.alert import Alert, Delivery
from noslip.alerts.http import post
from noslip.alerts.options import Slack, secret

_HEADER_LIMIT = 150
_SECTION_LIMIT = 3000
_MOST_LINES = 30  # a block each, of the 50 that a message may have
_MARKS = {"fail": "\U0001f534", "error": "\U0001f7e3", "pass": "\U0001f7e2"}
_OTHER_MARK = "\U0001f7e1"
# Slack needs <!channel> to ping, but services that copy its webhooks ping on the bare word.
_BROADCAST = re.compile(r"@(?=everyone|channel|here|all)", re.IGNORECASE)


async def deliver(channel: Slack, alert: Alert) -> Delivery:
    response = await post(secret(channel.url_env), _message(alert))
    return Delivery(channel.kind, response.ok, response.problem)


def _message(alert: Alert) -> dict[str, Any]:
    title = f"{_MARKS.get(alert.verdict, _OTHER_MARK)} {alert.title}"
    lines = [line for line in (*alert.lines, *alert.warnings) if line.strip()]
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES:] = [f"And {len(lines) - _MOST_LINES:,} more in the report."]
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
