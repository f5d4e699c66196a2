"""An agent's `executor`."""

from typing import Annotated

from msgspec import Meta

from noslip.config.section import Options


class DaskOptions(Options, frozen=True, kw_only=True):
    dask: Annotated[str, Meta(min_length=1)]  # the scheduler's address
    files: list[str] = []  # to send, beside those that are sent anyway
    env: list[str] = []  # the names of environment variables to send
    wait: Annotated[float, Meta(gt=0)] = 30  # seconds, for a cluster that is empty or silent
