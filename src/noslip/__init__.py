"""noslip: a statistical CI gate for LLM agents.

Names load on first use, so importing the package costs nothing and does nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"

if TYPE_CHECKING:
    from noslip import types as types
    from noslip.agents.trial import Trial as Trial
    from noslip.api import cache as cache
    from noslip.api import dataset as dataset
    from noslip.api import quarantine as quarantine
    from noslip.api import workflows as workflows
    from noslip.api.baselines import accept as accept
    from noslip.api.baselines import promote as promote
    from noslip.api.baselines import rebaseline as rebaseline
    from noslip.api.bisection import bisect as bisect
    from noslip.api.calibration import calibrate as calibrate
    from noslip.api.canary import run_canary as run_canary
    from noslip.api.comparing import compare as compare
    from noslip.api.project import check as check
    from noslip.api.project import init as init
    from noslip.api.project import plan as plan
    from noslip.api.project import schema as schema
    from noslip.api.pruning import prune as prune
    from noslip.api.result import Result as Result
    from noslip.api.result import load as load
    from noslip.api.running import arun as arun
    from noslip.api.running import merge as merge
    from noslip.api.running import run as run
    from noslip.core.errors import NoslipError as NoslipError
    from noslip.core.errors import Unavailable as Unavailable
    from noslip.core.records import Case as Case
    from noslip.core.records import Chunk as Chunk
    from noslip.core.records import Output as Output
    from noslip.core.records import Score as Score
    from noslip.core.records import ToolCall as ToolCall
    from noslip.core.records import Trace as Trace
    from noslip.inline import InconclusiveWarning as InconclusiveWarning
    from noslip.inline import Suite as Suite
else:  # hidden from type checkers, so that they catch a misspelt name
    _NAMES = {
        "agents.trial": ["Trial"],
        "api.baselines": ["accept", "promote", "rebaseline"],
        "api.bisection": ["bisect"],
        "api.calibration": ["calibrate"],
        "api.canary": ["run_canary"],
        "api.comparing": ["compare"],
        "api.project": ["check", "init", "plan", "schema"],
        "api.pruning": ["prune"],
        "api.result": ["Result", "load"],
        "api.running": ["arun", "merge", "run"],
        "core.errors": ["NoslipError", "Unavailable"],
        "core.records": ["Case", "Chunk", "Output", "Score", "ToolCall", "Trace"],
        "inline": ["InconclusiveWarning", "Suite"],
    }
    _HOMES = {name: module for module, names in _NAMES.items() for name in names}
    _NAMESPACES = {
        "cache": "api.cache",
        "dataset": "api.dataset",
        "quarantine": "api.quarantine",
        "types": "types",
        "workflows": "api.workflows",
    }
    __all__ = sorted(_HOMES | _NAMESPACES)

    def __getattr__(name: str) -> object:
        if name in _NAMESPACES:
            return import_module(f"noslip.{_NAMESPACES[name]}")
        if name in _HOMES:
            return getattr(import_module(f"noslip.{_HOMES[name]}"), name)
        raise AttributeError(f"module 'noslip' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
