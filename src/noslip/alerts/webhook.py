"""The alert as versioned JSON, for programs."""

from urllib.parse import quote

from noslip.alerts.alert import Alert, Delivery
from noslip.alerts.http import post
from noslip.alerts.options import Webhook, secret

FORMAT = 1


async def deliver(channel: Webhook, alert: Alert) -> Delivery:
    headers = {"Idempotency-Key": quote(alert.idempotency_key, safe="/:")}
    if channel.token_env:
        headers["Authorization"] = f"Bearer {secret(channel.token_env)}"
    payload = {
        "format": FORMAT,
        "title": alert.title,
        "verdict": alert.verdict,
        "tier": alert.tier,
        "key": alert.key,
        "idempotency_key": alert.idempotency_key,
        "lines": alert.lines,
        "warnings": alert.warnings,
        "links": {text.lower(): url for text, url in alert.links},
        "details": alert.details,
    }
    response = await post(channel.url or secret(channel.url_env or ""), payload, headers)
    return Delivery(channel.kind, response.ok, response.problem)
