"""The alert as versioned JSON, for programs."""

from urllib.parse import quote

from noslip.alerts.channel import Alert, Channel
from noslip.core.environment import require_secret
from noslip.core.http import post_json

FORMAT = 1


class Webhook(Channel, frozen=True, kw_only=True, tag="webhook"):
    url: str | None = None
    url_env: str | None = None
    token_env: str | None = None  # sent as a bearer token

    def __post_init__(self) -> None:
        if (self.url is None) == (self.url_env is None):
            raise ValueError("a webhook needs either url or url_env.")

    async def deliver(self, alert: Alert) -> None:
        headers = {"Idempotency-Key": quote(alert.idempotency_key, safe="/:")}
        if self.token_env:
            headers["Authorization"] = f"Bearer {require_secret(self.token_env)}"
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
        await post_json(self.url or require_secret(self.url_env or ""), payload, headers)
