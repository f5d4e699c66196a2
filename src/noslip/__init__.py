"""noslip: a statistical CI gate for LLM agents.

Names load on first use, so importing the package costs nothing and does nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from noslip.agents.trial import Trial as Trial
    from noslip.api import Result as Result
    from noslip.api import promote as promote
    from noslip.api import run as run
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

__version__ = "0.1.0"

_HOMES = {
    "Case": "core.records",
    "Chunk": "core.records",
    "InconclusiveWarning": "inline",
    "NoslipError": "core.errors",
    "Output": "core.records",
    "Result": "api",
    "Score": "core.records",
    "Suite": "inline",
    "ToolCall": "core.records",
    "Trace": "core.records",
    "Trial": "agents.trial",
    "Unavailable": "core.errors",
    "promote": "api",
    "run": "api",
}
__all__ = [*_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'noslip' has no attribute {name!r}")
    return getattr(import_module(f"noslip.{_HOMES[name]}"), name)
