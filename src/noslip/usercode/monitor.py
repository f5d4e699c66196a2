"""The watchdog's own process, which ends or warns about a parent whose heartbeat has stopped.

Its stdin is a shared file: a heartbeat byte, the time limit and message as JSON, and from `SIZE` on
one byte for each signal that the parent got.

It starts with every run, so it imports next to nothing until there is trouble.
"""

import os
import sys
import time

BEAT, STATE, SIZE = 0, 1, 4096
TICK_SECONDS = 0.25
GRACE_SECONDS = 3  # past a time limit or a signal
_REPORT_SECONDS = 60


def main(parent: int, report: list[str] | None) -> None:
    """Without a `report`, the parent is not noslip's command, and is ended only after SIGTERM."""
    beat, silent, signalled, signals_start, warned = b"", 0.0, 0.0, SIZE, False
    while os.getppid() == parent:
        time.sleep(TICK_SECONDS)
        if (now := os.pread(0, 1, BEAT)) != beat:
            beat, silent, signalled, signals_start = now, 0.0, 0.0, os.fstat(0).st_size
            continue
        silent += TICK_SECONDS  # not by the clock, which also runs while the machine sleeps
        if silent < GRACE_SECONDS:
            continue
        import json
        import signal

        state = os.pread(0, SIZE, STATE).partition(b"\n")[0]
        if not state.startswith(b"[") or _is_paused(parent):  # empty while no call is open
            silent = 0.0
            continue
        seconds, message = json.loads(state)
        signals = set(os.pread(0, SIZE, signals_start))
        ending = {signal.SIGTERM} if report is None else {signal.SIGTERM, signal.SIGINT}
        signalled += TICK_SECONDS * bool(signals & ending)
        terminated = signalled >= GRACE_SECONDS
        if terminated or silent >= seconds + GRACE_SECONDS:
            if not warned:
                warned = True
                _report(message, report)
            if terminated or report is not None:
                _end(parent, quit_first=report is not None)


def _is_paused(process: int) -> bool:
    """Whether Ctrl-Z, a debugger or a slow disk has suspended it."""
    try:
        with open(f"/proc/{process}/stat", "rb") as status:  # noqa: PTH123
            state = status.read().rpartition(b")")[2]
    except OSError:
        import subprocess

        state = subprocess.run(["ps", "-ostat=", str(process)], capture_output=True).stdout
    return state.strip()[:1] in (b"T", b"t", b"D", b"U")


def _report(message: str, report: list[str] | None) -> None:
    import subprocess
    from contextlib import suppress

    with suppress(OSError):
        os.write(2, f"{message}\n".encode(errors="replace"))
    with suppress(OSError, subprocess.TimeoutExpired):
        if report:
            subprocess.run([*report, message], stdin=subprocess.DEVNULL, timeout=_REPORT_SECONDS)


def _end(parent: int, *, quit_first: bool) -> None:
    import signal

    for number in (signal.SIGQUIT, signal.SIGKILL)[not quit_first :]:
        if os.getppid() == parent:
            os.kill(parent, number)
        for _ in range(round(GRACE_SECONDS / TICK_SECONDS)):
            if os.getppid() != parent:
                return
            time.sleep(TICK_SECONDS)


if __name__ == "__main__":
    import _signal  # type: ignore[import-not-found]

    for _number in (_signal.SIGINT, _signal.SIGTERM):  # they may be sent to the whole group
        _signal.signal(_number, _signal.SIG_IGN)
    main(int(sys.argv[1]), sys.argv[3:] if sys.argv[2] == "end" else None)
