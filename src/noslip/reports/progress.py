"""Progress on stderr: a bar in a terminal, and a plain line now and then in a log."""

import os
import sys
import time
from contextlib import ExitStack
from typing import TYPE_CHECKING

from noslip.reports.wording import duration

if TYPE_CHECKING:
    from rich.progress import Progress

_BAR_SECONDS = 0.1
_LOG_SECONDS = 10


class ProgressDisplay(ExitStack):
    """A progress callback. Leaving its `with` block removes the bar."""

    def __init__(self) -> None:
        super().__init__()
        self._animated = sys.stderr.isatty() and not os.environ.get("CI")
        self._pause = _BAR_SECONDS if self._animated else _LOG_SECONDS
        self._shown = time.monotonic()
        self._began: dict[str, float] = {}
        self._bar: Progress | None = None

    def __call__(self, suite: str, done: int, planned: int) -> None:
        now = time.monotonic()
        began = self._began.setdefault(suite, now)
        if now - self._shown < self._pause:
            return
        self._shown = now
        left = (now - began) / (done - 1) * (planned - done) if done > 1 else None
        remaining = "" if left is None or left < 1 else f", about {duration(left)} left"
        status = f"{done:,} of {planned:,} samples{remaining}"
        if self._animated:
            self._draw(suite, done, planned, status)
        else:
            print(f"{suite}: {status}", file=sys.stderr, flush=True)

    def _draw(self, suite: str, done: int, planned: int, status: str) -> None:
        if self._bar is None:
            from rich.console import Console
            from rich.progress import BarColumn, Progress, SpinnerColumn

            columns = SpinnerColumn(), "{task.description}", BarColumn(), "{task.fields[status]}"
            self._bar = Progress(*columns, console=Console(stderr=True), transient=True)
            self._bar.add_task(suite, status=status)
            self.enter_context(self._bar)
        (task,) = self._bar.task_ids
        self._bar.update(task, description=suite, completed=done, total=planned, status=status)
