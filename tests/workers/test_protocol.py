"""The client and the worker's main loop, in real processes."""

import asyncio
import json
import os
import subprocess
import sys

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from noslip.workers import client
from noslip.workers.client import WorkerError, WorkerExited
from noslip.workers.local import LocalWorker
from noslip.workers.protocol import LineDecoder, encode

HANDLER = """
import asyncio, os, sys
import msgspec
from noslip.core.errors import NoslipError

class Handler:
    def __init__(self, hello, closing):
        self.greeting = msgspec.json.decode(hello)
        if self.greeting == "refuse":
            raise NoslipError("not today")
        self.opened, self.cancelled = asyncio.Event(), 0

    async def start(self):
        return self.greeting

    async def handle(self, body, emit):
        request = msgspec.json.decode(body)
        print("noise")
        emit(request)
        if request == "wait":
            try:
                await self.opened.wait()
            except asyncio.CancelledError:
                self.cancelled += 1
                raise
        if request == "refuse":
            raise NoslipError("not this one")
        if request == "die":
            os._exit(7)
        return self.cancelled if request == "count" else request

    def notify(self, event):
        self.opened.set()
"""


@pytest.fixture
def environment(tmp_path):
    (tmp_path / "handler.py").write_text(HANDLER)
    return os.environ | {"PYTHONPATH": str(tmp_path)}


def talk(environment, conversation, greeting="hi"):
    async def run():
        worker = await LocalWorker.launch(env=environment)
        try:
            assert msgspec.json.decode(await worker.start("handler:Handler", greeting)) == greeting
            await conversation(worker)
        finally:
            await worker.close()

    asyncio.run(run())


async def ask(worker, body, on_event=None):
    return msgspec.json.decode(await worker.request(body, on_event))


def test_requests_overtake_each_other_and_fail_or_are_cancelled_alone(environment):
    async def conversation(worker):
        begun = asyncio.Queue()
        slow, dropped = (asyncio.create_task(ask(worker, "wait", begun.put_nowait)) for _ in "12")
        assert [bytes(await begun.get()) for _ in "12"] == [b'"wait"'] * 2
        long = "two\nlines" * 100_000
        assert await asyncio.gather(ask(worker, long), ask(worker, [1])) == [long, [1]]
        with pytest.raises(WorkerError, match="not this one"):
            await ask(worker, "refuse")
        dropped.cancel()
        await asyncio.wait([dropped])
        assert (await ask(worker, "count"), slow.done()) == (1, False)
        worker.notify("go on")
        assert await slow == "wait"

    talk(environment, conversation)


def test_a_death_fails_every_request_then_and_later(environment):
    async def conversation(worker):
        asked = ask(worker, "wait"), ask(worker, "die")
        errors = await asyncio.gather(*asked, return_exceptions=True)
        assert [error.status for error in errors] == [7, 7]
        with pytest.raises(WorkerExited, match="status 7"):
            await ask(worker, "more")

    talk(environment, conversation)


def test_silence_past_its_limit_is_a_timeout(environment):
    async def conversation(worker):
        worker.silence_limit = 0.05
        with pytest.raises(TimeoutError):
            await ask(worker, "wait")

    talk(environment, conversation)


def test_a_worker_that_cannot_start_says_why(environment, tmp_path, monkeypatch):
    with pytest.raises(WorkerError, match="not today"):
        talk(environment, None, "refuse")
    with monkeypatch.context() as patch:
        patch.setattr(client, "VERSION", 2)
        with pytest.raises(WorkerError, match=r"speaks version 1 .* speaks version 2"):
            talk(environment, None)
    (tmp_path / "sitecustomize.py").write_text("print('Welcome!', flush=True)")
    with pytest.raises(WorkerError, match="stdout holds what is no message"):
        talk(environment, None)


def test_any_program_can_speak_it_in_plain_json(environment):
    def replies(*messages, count):
        command, pipe = [sys.executable, "-m", "noslip.workers.server"], subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, env=environment) as process:
            process.stdin.writelines(json.dumps(message).encode() + b"\n" for message in messages)
            process.stdin.flush()
            return [json.loads(process.stdout.readline()) for _ in range(count)]

    hello = {"type": "hello", "version": 1, "handler": "handler:Handler", "body": "hi"}
    assert replies(hello, {"type": "request", "id": 5, "body": [1]}, count=3) == [
        {"type": "hello", "version": 1, "body": "hi"},
        {"type": "event", "id": 5, "body": [1]},
        {"type": "result", "id": 5, "body": [1]},
    ]
    assert replies(hello | {"version": 99}, count=1) == [
        {"type": "hello", "version": 1, "body": None}
    ]


@given(st.lists(st.text()), st.integers(1, 80))
def test_messages_are_found_however_the_stream_is_cut(texts, size):
    stream, decoder = b"".join(encode("event", 1, text) for text in texts), LineDecoder()
    pieces = (stream[start : start + size] for start in range(0, len(stream), size))
    found = [message for piece in pieces for message in decoder.feed(piece)]
    assert [msgspec.json.decode(message.body) for message in found] == texts
