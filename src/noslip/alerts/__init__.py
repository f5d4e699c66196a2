"""Telling people and programs about a verdict: Slack, PagerDuty and webhooks."""

from noslip.alerts.alert import Alert, Delivery
from noslip.alerts.delivery import check_ready, send

__all__ = ["Alert", "Delivery", "check_ready", "send"]
