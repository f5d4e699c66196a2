"""The client's end of the protocol. A subclass carries the bytes."""

import asyncio
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable

import msgspec
from msgspec import Raw

from noslip.core.errors import AgentFailed, NoslipError
from noslip.workers.protocol import VERSION, LineDecoder, WorkerMessage, encode

START_SECONDS = 300


class WorkerError(NoslipError):
    """The worker cannot start, or cannot do what it was asked."""


class WorkerExited(AgentFailed):
    def __init__(self, status: int, printed: str) -> None:
        super().__init__(f"its process ended with status {status}", printed)
        self.status = status

    def __reduce__(self) -> tuple[object, ...]:
        return WorkerExited, (self.status, self.detail)  # it is pickled on its way from a cluster


class WorkerLost(Exception):
    """The worker's machine went away, which is no fault of the code that it ran."""


class Worker(ABC):
    started = False  # whether its handler has been loaded
    silence_limit: float | None = None  # seconds without a message; then requests time out

    def __init__(self) -> None:
        self._ids, self._decoder = itertools.count(1), LineDecoder()
        self._inboxes: dict[int, asyncio.Queue[WorkerMessage | Exception]] = {}
        self._reader: asyncio.Task[None] | None = None
        self._failure: Exception | None = None

    async def start(self, handler: str, body: object, seconds: float = START_SECONDS) -> Raw:
        """Load the handler in the worker. Returns the body of the worker's hello."""
        async with asyncio.timeout(seconds):
            hello = await self._exchange(0, encode("hello", 0, body, handler))
        if hello.version != VERSION:
            raise WorkerError(
                f"The worker speaks version {hello.version} of noslip's protocol, and this noslip "
                f"speaks version {VERSION}. Install the same release for both."
            )
        self.started = True
        return hello.body

    async def request(self, body: object, on_event: Callable[[Raw], None] | None = None) -> Raw:
        number = next(self._ids)
        return (await self._exchange(number, encode("request", number, body), on_event)).body

    def notify(self, body: object) -> None:
        self.send(encode("event", 0, body))

    async def _exchange(
        self, number: int, line: bytes, on_event: Callable[[Raw], None] | None = None
    ) -> WorkerMessage:
        if self._failure:
            raise self._failure
        inbox = self._inboxes[number] = asyncio.Queue()
        self.send(line)
        if self._reader is None or self._reader.done():
            self._reader = asyncio.create_task(self._read())
        try:
            while not isinstance(message := await inbox.get(), Exception):
                if message.type == "error":
                    raise WorkerError(msgspec.json.decode(message.body))
                if message.type != "event":
                    return message
                if on_event:
                    on_event(message.body)
            raise message
        finally:
            if self._inboxes.pop(number, None):
                self.send(encode("cancel", number))

    async def _read(self) -> None:
        """Only while a reply is due, since on a cluster reading is polling."""
        try:
            while self._inboxes:
                async with asyncio.timeout(self.silence_limit):
                    data = await self.receive()
                for message in self._decoder.feed(data):
                    if inbox := self._inboxes.get(message.id):
                        inbox.put_nowait(message)
                        if message.type != "event":
                            del self._inboxes[message.id]
        except msgspec.DecodeError as error:
            self._fail(WorkerError(f"The worker's stdout holds what is no message: {error}."))
        except Exception as error:
            self._fail(error)

    def _fail(self, error: Exception) -> None:
        self._failure = self._failure or error
        while self._inboxes:
            self._inboxes.popitem()[1].put_nowait(self._failure)

    async def kill(self) -> None:
        """A subclass ends the process, with all that it started."""
        self._fail(WorkerError("The worker was stopped."))
        if self._reader and self._reader.cancel():
            await asyncio.wait([self._reader])

    @abstractmethod
    def send(self, data: bytes) -> None:
        """Never blocks or raises: a worker that has gone shows in `receive`."""

    @abstractmethod
    async def receive(self) -> bytes:
        """The next bytes of its output. Raises `WorkerExited` or `WorkerLost` at the end."""
