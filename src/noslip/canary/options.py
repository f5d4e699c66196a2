"""The `canary` section of noslip.yaml, and the address to listen on."""

import ipaddress
from typing import Annotated, Any, NamedTuple

from msgspec import Meta

from noslip.config.project import Project
from noslip.config.section import Options
from noslip.config.tiers import Count, Positive
from noslip.core.credentials import declare_secret
from noslip.core.environment import read_variable
from noslip.core.errors import NoslipError

Seconds = Annotated[float, Meta(ge=0)]
Variable = Annotated[str, Meta(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
_SHORTEST_TOKEN = 16


class DailyBudget(Options, frozen=True, kw_only=True):
    """Both start again at midnight, UTC."""

    conversations: Count = 10_000  # of each deployment, so that the old one cannot use up the new's
    usd: Positive = 10.0  # for judges; the free graders carry on


class Rollback(Options, frozen=True, kw_only=True):
    command: Annotated[list[str], Meta(min_length=1)] | str | None = None  # no shell runs
    url: str | None = None
    url_env: str | None = None
    token_env: str | None = None  # sent to the webhook as a bearer token
    timeout: Positive = 300  # seconds, for the command

    def __post_init__(self) -> None:
        if sum(given is not None for given in (self.command, self.url, self.url_env)) != 1:
            raise ValueError("rollback needs exactly one of command, url and url_env.")


class ReceiverOptions(Options, frozen=True, kw_only=True):
    token_env: Variable = "NOSLIP_CANARY_TOKEN"
    max_body_mb: Positive = 20  # as sent, and once decompressed
    max_queue_mb: Positive = 500


class CanaryOptions(Options, frozen=True, kw_only=True):
    suite: str | None = None  # default: the only one
    gates: list[dict[str, Any]] = []  # default: the suite's nightly ones
    columns: dict[str, str] = {}  # our name for a field -> the traffic's key or attribute
    rate: Annotated[float, Meta(gt=0, le=1)] = 1.0
    daily_budget: DailyBudget = DailyBudget()
    concurrency: Count = 8
    min_conversations: Count = 100  # before a pass
    max_minutes: Positive = 60  # that --until-decided waits
    settle_seconds: Seconds = 10  # for late spans; the SDKs export every 5 seconds
    conversation_minutes: Seconds = 5  # from a conversation's first turn until it is counted
    retention_days: Positive = 7
    rollback: Rollback | None = None
    receiver: ReceiverOptions = ReceiverOptions()


def read_options(project: Project) -> CanaryOptions:
    section = project.section["canary"]
    options = section.parse(CanaryOptions)
    with section["suite"].blamed():
        project.suites([options.suite] if options.suite else [])
    return options


class Address(NamedTuple):
    host: str
    port: int
    token: str | None


def read_address(listen: str, options: ReceiverOptions) -> Address:
    """Refuses, before anything is bound, to take traffic from other machines without a token."""
    host, _, port = listen.rpartition(":")
    if not (port.isdecimal() and len(port) <= 5 and int(port) < 2**16):
        raise NoslipError(f'--listen takes PORT or HOST:PORT, such as 4318, not "{listen}".')
    host = host.strip("[]") or "127.0.0.1"
    token = read_variable(options.token_env)
    declare_secret(token)
    if not _is_loopback(host) and len(token) < _SHORTEST_TOKEN:
        raise NoslipError(
            f"Whoever can reach {host} could trigger a rollback, so it needs a token. Set "
            f"{options.token_env} to at least {_SHORTEST_TOKEN} random characters, and have "
            "exporters send it as `Authorization: Bearer TOKEN`."
        )
    return Address(host, int(port), token or None)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
