"""Outages that an agent catches: it answers anyway, fails in another way, or runs out of time.

Such a sample keeps its scores, but a gate does not fail because of it.
"""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from weakref import WeakKeyDictionary

from noslip.agents.trial import Trial
from noslip.core.files import digest
from noslip.core.records import RETRIED, Failure, Output
from noslip.core.sockets import tcp_sockets
from noslip.runtime.libraries import reporting_network_calls
from noslip.runtime.patches import install
from noslip.runtime.probe.noslip_calls import CANCELLED, ERROR, OPENED, REQUEST
from noslip.usercode.loading import Code, current_user_call
from noslip.usercode.namespaces import Namespace

_MOST_UNREACHABLE = 10  # an agent that browses meets any number
_TEXT, _EARLIER = "text", "earlier"  # layers whose wording, or address, differs from run to run

_Down = dict[tuple[str, str], tuple[str, float]]  # by layer and address: the failure, and when
_unreachable: WeakKeyDictionary[Code | Namespace, _Down] = WeakKeyDictionary()


def watch_calls() -> None:
    install(reporting_network_calls, _report)


def _report(layer: str, address: str, outcome: str) -> None:
    if outcome == OPENED or (call := current_user_call()) is None:
        return
    if isinstance(call, Trial):
        if call.stopped:
            return
        call.note_call(layer, address, outcome)
    if call.code and outcome != CANCELLED:
        # Suites share what a module did as it was imported.
        owner = call.code.namespace if call.importer else call.code
        down, place = _unreachable.setdefault(owner, {}), (layer.partition(" ")[0], address)
        if not outcome:
            for known in down.copy():
                if known == place or known[0] == ERROR:  # whose address is not known
                    down.pop(known, None)
        elif len(down) < _MOST_UNREACHABLE:
            down.setdefault(place, (outcome, time.monotonic()))


def note_earlier_failures(trial: Trial, code: Code, began: float) -> None:
    """Until a call succeeds there, an agent may remember a failure, in a cache or a breaker."""
    if down := _unreachable.get(code.namespace, {}) | _unreachable.get(code, {}):
        own = {address for _, address in trial.failed_calls.copy()}
        for (_, address), (failure, since) in down.items():
            if since < began and address not in own:
                trial.note_call(_EARLIER, address, f"{failure}, before this sample")


def failed_calls(trial: Trial, failure: Failure | None) -> dict[str, str]:
    """For the sample, without those that its crash explains."""
    found = {RETRIED: f"{trial.retried}: it had to try again"} if trial.retried else {}
    for (layer, address), problem in trial.failed_calls.copy().items():
        # A crash cancels the calls beside it. And a 403 that is a crash was a moderated input.
        moderated = failure and problem.startswith("HTTP 403") and "403" in failure.message
        if not (moderated or (failure and problem == CANCELLED)):
            kind = {_EARLIER: [], _TEXT: [address]}.get(layer, [address, problem])
            found[digest(kind)] = f"{address}: {problem}"
    return found


def note_error_text(trial: Trial, source: str, text: str) -> None:
    """Where noslip cannot see an agent's calls, the error text that it gives is judged."""
    from noslip.agents.outages.error_kinds import outage_among
    from noslip.agents.outages.printed import error_records

    if outage := outage_among(error_records(text)):
        trial.note_call(_TEXT, source, str(outage))


def note_tool_errors(trial: Trial, output: Output) -> Output:
    for name, error in {call.name: call.error for call in output.trace.tool_calls}.items():
        if error:
            note_error_text(trial, f"the tool {name}", error)
    return output


def note_command_calls(
    trial: Trial, calls: list[list[str]], ports: set[int] | None, meter: str
) -> None:
    """`calls` are the probe's reports, and `ports` those it was connected to, if it had stalled."""
    open_requests: dict[str, int] = {}
    for layer, address, outcome in calls:
        if layer.startswith(REQUEST):
            change = 1 if outcome == OPENED else -1
            open_requests[address] = open_requests.get(address, 0) + change
        if outcome != OPENED and address != meter:
            trial.note_call(layer, address, outcome)
    if ports is not None:
        # A client keeps its connection after a reply, so that alone is no sign of a wait.
        known = {address.rpartition(":")[2] for address in (*open_requests, meter)}
        waits = [address for address, count in open_requests.items() if count > 0]
        waits += [f"port {port}" for port in ports if str(port) not in known]
        for address in set(waits) - {meter}:
            trial.note_call(REQUEST, address, "no reply in time")


def connected_ports(session: int) -> set[int]:
    """The remote ports of the TCP connections of a session's processes. Only Linux tells."""
    files = set(_open_files(session))
    with suppress(OSError):
        sockets = tcp_sockets(Path(f"/proc/{session}/net")) if files else ()
        return {s.remote_port for s in sockets if s.connected and f"socket:[{s.inode}]" in files}
    return set()


def _open_files(session: int) -> Iterator[str]:
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if os.getsid(int(process.name)) == session:
                yield from [str(link.readlink()) for link in (process / "fd").iterdir()]
