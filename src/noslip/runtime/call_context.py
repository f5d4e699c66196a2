"""The state of one call of users' code. It follows the call into its tasks and threads."""

import io
from contextvars import ContextVar
from datetime import datetime

from noslip.core.text import tail

MOST_PRINTED = 1_000_000  # characters that are kept of what one call prints


class Stopped(BaseException):
    """Unwinds code whose sample is over. No `except Exception` in a retry loop can swallow it."""


class CallContext:
    _printed: io.StringIO | None = None
    now: datetime | None = None  # what its clock is frozen at
    streamed: list[str] | None = None  # the text of an answer that a generator has not finished

    def note_printed(self, text: str) -> None:
        if self._printed is None or self._printed.tell() > 2 * MOST_PRINTED:
            text, self._printed = self.printed + text, io.StringIO(newline="")
        self._printed.write(tail(text, MOST_PRINTED))

    @property
    def printed(self) -> str:
        """The end of what the code wrote to stdout and stderr."""
        return tail(self._printed.getvalue(), MOST_PRINTED) if self._printed else ""

    def note_streamed(self, piece: str) -> None:
        if self.streamed is None:
            self.streamed = []
        self.streamed.append(piece)


CURRENT_CALL: ContextVar[CallContext | None] = ContextVar("current_call", default=None)
