"""noslip: a statistical CI gate for LLM agents.

Names load on first use, so importing the package costs nothing and does nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from noslip.agents.trial import Trial as Trial
    from noslip.api import promote as promote
    from noslip.api import run as run
    from noslip.errors import NoslipError as NoslipError
    from noslip.errors import Unavailable as Unavailable
    from noslip.inline import InconclusiveWarning as InconclusiveWarning
    from noslip.inline import Suite as Suite
    from noslip.records import Case as Case
    from noslip.records import Chunk as Chunk
    from noslip.records import Output as Output
    from noslip.records import Score as Score
    from noslip.records import ToolCall as ToolCall
    from noslip.records import Trace as Trace
    from noslip.results import Result as Result

__version__ = "0.1.0"

_HOMES = {
    "Case": "records",
    "Chunk": "records",
    "InconclusiveWarning": "inline",
    "NoslipError": "errors",
    "Output": "records",
    "Result": "results",
    "Score": "records",
    "Suite": "inline",
    "ToolCall": "records",
    "Trace": "records",
    "Trial": "agents.trial",
    "Unavailable": "errors",
    "promote": "api",
    "run": "api",
}
__all__ = [*_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'noslip' has no attribute {name!r}")
    return getattr(import_module(f"noslip.{_HOMES[name]}"), name)
