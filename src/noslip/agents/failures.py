"""Turns an exception from an agent into a `Failure`: its own crash, or an outage."""

from collections.abc import Iterator
from traceback import TracebackException

from msgspec.structs import replace

from noslip.agents.trial import Trial
from noslip.core.errors import AgentFailed, Halt, Outage, OverBudget, Unavailable
from noslip.core.process import TAIL_CHARACTERS
from noslip.core.records import Failure
from noslip.core.storable import MAX_MESSAGE
from noslip.core.text import encodable, head, tail
from noslip.usercode.loading import users_traceback

_PRINTED = "It printed:\n"  # in a failure's detail, after the traceback
UNMEASURED = ("unavailable", "outage", "halted")  # every other kind of failure is a crash
_MOST_CAUSES = 3


class ClassifiedFailure(Exception):
    """A failure that was classified already, in a worker process or by the time limit."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


def outage_behind(error: BaseException) -> Halt | Unavailable | None:
    """The outage that caused the error, if something that the agent depends on failed."""
    from noslip.agents.outages.error_kinds import outage_among
    from noslip.agents.outages.raised import error_records

    if outage := outage_among(error_records(error)):
        outage.detail = f"{users_traceback(error)}\n{_message(error)}".lstrip("\n")
    return outage


def failure_of(error: Exception, printed: str = "") -> Failure:
    try:
        str(error)
        failure = _failure_of(error, printed)
    except Exception:  # it quotes a value that Python refuses to print, or its attributes raise
        error = AgentFailed(f"{type(error).__name__}, with no message", users_traceback(error))
        failure = _failure_of(error, printed)
    message, detail = (encodable(head(t, MAX_MESSAGE)) for t in (failure.message, failure.detail))
    return replace(failure, message=message, detail=detail)


def _failure_of(error: Exception, printed: str) -> Failure:
    if isinstance(error, ClassifiedFailure):
        return _with_printed(error.failure, printed)
    if isinstance(error, AgentFailed):  # its cause is the agent's own, such as a sys.exit()
        error = (outage_behind(error.__cause__) if error.__cause__ else None) or error
    elif not isinstance(error, Halt | Unavailable):
        error = outage_behind(error) or error
    if isinstance(error, Halt):
        kind, message, detail = "halted", str(error), error.detail
    elif isinstance(error, Unavailable):
        kind = "outage" if isinstance(error, Outage) else "unavailable"
        message, detail = str(error) or "unavailable", error.detail
    elif isinstance(error, AgentFailed):
        kind = "budget" if isinstance(error, OverBudget) else "failed"
        message, detail = str(error), error.detail
    else:
        kind, message, detail = type(error).__name__, _message(error), users_traceback(error)
        detail = "\n".join([*(f"From {_message(cause)}" for cause in _causes(error)), detail])
    return _with_printed(Failure(kind, message, detail), printed)


def _with_printed(failure: Failure, printed: str) -> Failure:
    if not printed.strip():
        return failure
    before = f"{failure.detail}\n\n".lstrip("\n")
    detail = f"{before}{_PRINTED}{printed.strip()}"
    return replace(failure, detail=detail, printed_at=before.count("\n"))


def _causes(error: BaseException) -> Iterator[BaseException]:
    """Those that Python's own traceback would show."""
    for _ in range(_MOST_CAUSES):
        cause = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
        if cause is None:
            return
        yield (error := cause)


def _message(error: BaseException) -> str:
    text = TracebackException.from_exception(error, limit=0)  # str() may raise
    return f"{type(error).__name__}: {text}"


def agents_words(failure: Failure) -> list[str]:
    """The parts of a crash's text that the agent wrote, without those that noslip added."""
    lines = enumerate(failure.detail.split("\n"))
    detail = "\n".join(line for number, line in lines if number != failure.printed_at).strip("\n")
    return [detail] if failure.kind in ("timeout", "budget") else [failure.message, detail]


def trial_failure(trial: Trial) -> Failure | None:
    """If the agent's last model call failed, the sample is an outage, even with an answer."""
    failure = None
    if trial.stopped:
        printed = trial.printed
        failure = failure_of(trial.stopped, tail(printed, TAIL_CHARACTERS))
        failure = replace(failure, log=encodable(printed or trial.stderr))
    if not trial.provider_fault or (failure and failure.kind in (*UNMEASURED, "budget")):
        return failure
    message = f"the agent's last model call failed: {trial.provider_fault}"
    if failure is None:
        return Failure("outage", message)
    return replace(failure, kind="outage", message=f"{message}, and then {failure.message}")
