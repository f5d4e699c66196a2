"""The options of a `python` agent."""

from typing import Literal

from noslip.agents.tools import ToolingOptions
from noslip.workers.cluster.options import DaskOptions


class PythonAgentOptions(ToolingOptions, frozen=True, kw_only=True):
    python: str
    meter: bool = False
    isolation: Literal["none", "process"] = "none"
    executor: Literal["dask"] | DaskOptions | None = None
