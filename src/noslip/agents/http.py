"""An agent behind a URL: a request from a template, and a path to the answer in the response."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, Literal
from urllib.parse import quote

from noslip.agents.base import Agent, AgentContext, LiveOptions
from noslip.agents.outages.handled import note_tool_errors
from noslip.agents.outputs import from_envelope, from_json, read_document
from noslip.agents.templates import Template, Variables, check_names, variables
from noslip.agents.trial import Trial
from noslip.core.environment import expand_field, expand_headers, expand_url
from noslip.core.errors import AgentFailed, Outage
from noslip.core.http import HttpRequest, Response
from noslip.core.json_path import ABSENT, Step, follow, parse_path
from noslip.core.masking import redact
from noslip.core.records import Case, Output, as_text, to_json
from noslip.core.text import clip
from noslip.providers.attempt import Attempt
from noslip.providers.endpoint import Endpoint, RetryOptions, redirected
from noslip.providers.faults import error_message

_NOT_FOUND = (404, 405)  # what an ingress answers while nothing is deployed behind it
Part = Literal["tool_calls", "chunks", "messages", "cost_usd", "tokens", "steps", "metadata"]


class RequestOptions(RetryOptions, frozen=True, kw_only=True):
    url: str
    method: Literal["POST", "PUT", "GET"] = "POST"
    headers: dict[str, str] = {}
    body: Any = None
    answer: str | None = None  # a path, such as choices[0].message.content
    paths: dict[Part, str] = {}  # to the other parts of an `Output`
    crash_on: list[int | Literal["timeout"]] = []  # what means the agent failed, not its hosting


class HttpOptions(LiveOptions, frozen=True, kw_only=True):
    http: str | RequestOptions


def http_agent(options: HttpOptions, context: AgentContext) -> Agent:
    http = RequestOptions(url=options.http) if isinstance(options.http, str) else options.http
    url = Template(expand_url(http.url), _in_url)
    given = {name.lower(): value for name, value in expand_headers(http.headers).items()}
    headers = {"content-type": "application/json"} | given
    templates = [url]
    body = _compiled(http.body, templates)
    check_names(templates, context.dataset)
    if isinstance(body, Template) and "json" in headers["content-type"] and not body.is_value:
        raise context.section["http"]["body"].error(
            "write the body as a mapping, not as JSON in a string, so that inputs are escaped."
        )
    with context.section["http"].blamed():
        paths = {str(part): _steps(path) for part, path in http.paths.items()}
        paths["output"] = _steps(http.answer or "")
    final = tuple(status for status in http.crash_on if status != "timeout")
    endpoint = context.models.register_endpoint(Endpoint(url.source, http, final=final))
    presence = _PresenceCheck(options.timeout)

    def content(values: Variables, trial: Trial) -> bytes | None:
        if http.body is None:
            usual = ("input", "messages", "conversation") if trial.in_conversation else ("input",)
            return None if http.method == "GET" else to_json({key: values[key] for key in usual})
        if isinstance(body, Template) and "json" not in headers["content-type"]:
            return body.text(values).encode()
        return to_json(_filled(body, values))

    def outgoing(values: Variables, trial: Trial) -> HttpRequest:
        return HttpRequest(url.text(values), headers, content(values, trial), method=http.method)

    async def ask_again(values: Variables, trial: Trial) -> int:
        """In a conversation of its own, like one more repeat of the case."""
        request = outgoing({**values, "conversation": os.urandom(12).hex()}, trial)
        return (await endpoint.send(request, Attempt()))[0].status

    async def send(values: Variables, trial: Trial) -> Response:
        if "timeout" not in http.crash_on:
            trial.note_network_wait(0.0)
        with presence.request():
            response, _ = await endpoint.send(outgoing(values, trial), trial.attempt)
            if response.status < 300 and not trial.turn:
                presence.ask = partial(ask_again, values, trial)
        trial.note_network_wait(None)
        return response

    async def answer(case: Case, trial: Trial) -> Output:
        values = variables(case, trial)
        response = await send(values, trial)
        if response.status in _NOT_FOUND and response.status not in final:
            with trial.attempt.clock.paused():
                is_there = await presence.agent_is_there()
            if not is_there:
                message = error_message(response.status, response.body)
                raise Outage(f"{endpoint.name} finds no other case either ({message})")
            if http.retries:  # it may have been away for a moment
                response = await send(values, trial)
        if response.status < 300:
            return note_tool_errors(trial, _read(response.body, http, paths))
        if response.status < 400:
            raise redirected(endpoint.name, response)
        raise AgentFailed(error_message(response.status, response.body))

    return Agent(options, answer)


class _PresenceCheck:
    """After a 404, resends a case that was answered. If that gets one too, the agent is down."""

    def __init__(self, timeout: float) -> None:
        self.ask: Callable[[], Awaitable[int]] | None = None  # gives the status
        self._timeout = timeout
        self._open: set[asyncio.Future[None]] = set()
        self._asking = asyncio.Lock()
        self._asked_at, self._answered = 0.0, False

    @contextmanager
    def request(self) -> Iterator[None]:
        self._open.add(done := asyncio.get_running_loop().create_future())
        try:
            yield
        finally:
            self._open.remove(done)
            done.set_result(None)

    async def agent_is_there(self) -> bool:
        now = time.monotonic()
        others = set(self._open)
        while others and self.ask is None:  # a 404 comes sooner than an answer
            _, others = await asyncio.wait(others, return_when=asyncio.FIRST_COMPLETED)
        async with self._asking:
            if self.ask and self._asked_at <= now:  # all that waited meanwhile share the answer
                asked_at, answered = time.monotonic(), False
                with suppress(Outage, TimeoutError):
                    async with asyncio.timeout(self._timeout):
                        answered = await self.ask() not in _NOT_FOUND
                self._asked_at, self._answered = asked_at, answered
            return self._answered


def _in_url(value: Any) -> str:
    return quote(as_text(value), safe="")


def _compiled(node: Any, found: list[Template], name: object = "") -> Any:
    if isinstance(node, dict):
        return {key: _compiled(value, found, key) for key, value in node.items()}
    if isinstance(node, list):
        return [_compiled(item, found, name) for item in node]
    if isinstance(node, str):
        found.append(Template(expand_field(name, node)))
        return found[-1]
    return node


def _filled(node: Any, values: Variables) -> Any:
    if isinstance(node, dict):
        return {key: _filled(value, values) for key, value in node.items()}
    if isinstance(node, list):
        return [_filled(item, values) for item in node]
    return node.value(values) if isinstance(node, Template) else node


def _steps(path: str) -> list[Step]:
    path = path.removeprefix("$").removeprefix(".")
    return parse_path(path) if path else []


def _read(body: bytes, http: RequestOptions, paths: dict[str, list[Step]]) -> Output:
    document = read_document(body)
    if http.answer is None and not http.paths:
        return from_json(document)
    found = {part: follow(document, steps, dotted_indexes=True) for part, steps in paths.items()}
    if found["output"] is ABSENT:
        shown = clip(redact(as_text(document)), 200)
        raise AgentFailed(f'the response has no "{http.answer}": {shown}')
    # An answer without tool calls may leave them out.
    return from_envelope({part: value for part, value in found.items() if value is not ABSENT})
