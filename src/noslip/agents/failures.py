"""Whose fault an exception out of an agent is."""

from traceback import TracebackException

from msgspec.structs import replace

from noslip.agents.trial import Trial
from noslip.errors import AgentFailed, Halt, Outage, OverBudget, Unavailable
from noslip.providers.faults import sdk_outage
from noslip.records import Failure
from noslip.storable import MAX_MESSAGE
from noslip.text import encodable, head
from noslip.usercode.loading import users_traceback

PRINTED = "\n\nIt printed:\n"  # in a failure's detail, after the traceback
UNMEASURED = ("unavailable", "outage", "halted")  # every other kind of failure is a crash


class Named(Exception):
    """A failure that was named already, in a worker process or by the time limit."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


def failure_of(error: Exception, printed: str = "") -> Failure:
    try:
        str(error)
    except Exception:  # it quotes a value that Python refuses to print
        error = AgentFailed(f"{type(error).__name__}, with no message", users_traceback(error))
    failure = _failure_of(error, printed)
    message, detail = (encodable(head(t, MAX_MESSAGE)) for t in (failure.message, failure.detail))
    return replace(failure, message=message, detail=detail)


def _failure_of(error: Exception, printed: str) -> Failure:
    if not isinstance(error, Named | Halt | Unavailable | AgentFailed):
        error = sdk_outage(error) or error
    if isinstance(error, Named):
        return error.failure
    if isinstance(error, Halt):
        return Failure("halted", str(error))
    if isinstance(error, Unavailable):
        kind = "outage" if isinstance(error, Outage) else "unavailable"
        return Failure(kind, str(error) or "unavailable")
    if isinstance(error, AgentFailed):
        kind = "budget" if isinstance(error, OverBudget) else "failed"
        message, detail = str(error), error.detail
    else:
        kind, detail = type(error).__name__, users_traceback(error)
        message = f"{kind}: {TracebackException.from_exception(error, limit=0)}"  # str() may raise
    if printed.strip():
        detail = f"{detail}{PRINTED}{printed.strip()}".lstrip("\n")
    return Failure(kind, message, detail)


def trial_failure(trial: Trial) -> Failure | None:
    """Whatever an agent does after its provider failed for good, it is no evidence about it."""
    failure = failure_of(trial.stopped, trial.printed) if trial.stopped else None
    if trial.provider_fault and not (failure and failure.kind in (*UNMEASURED, "budget")):
        return Failure("outage", f"the agent's last model call failed: {trial.provider_fault}")
    return failure
