"""The main loop of a worker process. It loads a handler by name, and passes requests to it."""

import asyncio
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, ExitStack, suppress
from functools import partial
from pkgutil import resolve_name
from typing import Protocol
from weakref import WeakValueDictionary

from msgspec import Raw

from noslip.core.errors import NoslipError
from noslip.runtime.output import contained
from noslip.runtime.patches import patch_scope
from noslip.workers.protocol import VERSION, LineDecoder, MessageType, WorkerMessage, encode

_EXIT_SECONDS = 2
_READ_BYTES = 2**16
_UNTIL_EXIT = ExitStack()  # never closed: users' threads and exit handlers outlive `main`

_Inbox = asyncio.Queue[WorkerMessage | None]  # None once the client has gone


class RequestHandler(Protocol):
    def __init__(self, hello: Raw, closing: AsyncExitStack) -> None:
        """No event loop runs yet, so code that is imported here may run its own."""

    async def start(self) -> object:
        """Returns the body of the worker's hello."""

    async def handle(self, request: Raw, emit: Callable[[object], None]) -> object:
        """Returns the result. Any thread may `emit` events until then."""

    def notify(self, event: Raw) -> None: ...


class _Pipes:
    """The client's pipes, moved out of the way of whatever users' code reads and prints."""

    def __init__(self) -> None:
        self._in, self._out = os.dup(0), os.fdopen(os.dup(1), "wb")
        self._writing = threading.Lock()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        if hasattr(os, "register_at_fork"):  # a child that held the pipe would hide our death
            os.register_at_fork(after_in_child=lambda: os.dup2(2, self._out.fileno()))

    def messages(self) -> Iterator[WorkerMessage]:
        decoder = LineDecoder()
        while data := os.read(self._in, _READ_BYTES):
            yield from decoder.feed(data)

    def send(self, kind: MessageType, number: int = 0, body: object = None) -> None:
        line = encode(kind, number, body)
        with self._writing, suppress(OSError):  # the client has gone, which `_listen` sees
            self._out.write(line)
            self._out.flush()


def _listen(
    messages: Iterator[WorkerMessage], loop: asyncio.AbstractEventLoop, inbox: _Inbox
) -> None:
    try:
        for message in messages:
            loop.call_soon_threadsafe(inbox.put_nowait, message)
    finally:
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(inbox.put_nowait, None)
        threading.Event().wait(_EXIT_SECONDS)
        os._exit(0)  # the client is done or dead, and stuck code must not outlive it


async def _serve(
    handler: RequestHandler, inbox: _Inbox, pipes: _Pipes, closing: AsyncExitStack
) -> None:
    running = WeakValueDictionary[int, asyncio.Task[None]]()

    async def answer(number: int, request: Raw) -> None:
        try:
            result = await handler.handle(request, partial(pipes.send, "event", number))
            pipes.send("result", number, result)
        except NoslipError as error:
            pipes.send("error", number, str(error))

    ready = await handler.start()
    # Not the interpreter's own stream, which would be muted with a crash's last output.
    sys.stderr = os.fdopen(os.dup(2), "w", 1)
    closing.enter_context(contained())
    pipes.send("hello", 0, ready)
    async with asyncio.TaskGroup() as group:
        while message := await inbox.get():
            if message.type == "request":
                running[message.id] = group.create_task(answer(message.id, message.body))
            elif message.type == "event":
                handler.notify(message.body)
            elif message.type == "cancel" and (task := running.get(message.id)):
                task.cancel()
        for task in running.values():
            task.cancel()


def main() -> None:
    pipes = _Pipes()
    messages = pipes.messages()
    hello = next(messages, None)
    if hello is None or hello.version != VERSION:
        pipes.send("hello")
        return
    _UNTIL_EXIT.enter_context(patch_scope())
    inbox, closing = _Inbox(), AsyncExitStack()
    # With a factory it is not the thread's current loop, which users' code may run or close.
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        loop = runner.get_loop()
        threading.Thread(target=_listen, args=[messages, loop, inbox], daemon=True).start()
        try:
            handler = resolve_name(hello.handler)(hello.body, closing)
            runner.run(_serve(handler, inbox, pipes, closing))
        except NoslipError as error:
            pipes.send("error", 0, str(error))
        finally:
            runner.run(closing.aclose())


if __name__ == "__main__":
    main()
