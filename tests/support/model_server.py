"""A loopback model server that speaks the three wire formats, and fails on request.

    with ModelServer(lambda seen: "yes" if "sky" in seen.prompt else Fault(500)) as server:
        project.configure(top={"models": {"m": server.model()}}, agent={"model": "m"})

The script gets a `Seen` and returns text, a `Say`, a `Fault`, or one of HANG, RESET and HALF.
"""

import json
import socket
import struct
import sys
import threading
import zlib
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

HANG, RESET, HALF = object(), object(), object()
FORMATS = {
    "chat": {"provider": "openai"},
    "responses": {"provider": "openai", "api": "responses"},
    "anthropic": {"provider": "anthropic"},
}


@dataclass
class Say:
    text: str = ""
    tools: list = field(default_factory=list)  # of (name, arguments)
    cut_off: bool = False
    refusal: str | None = None
    tokens: tuple = (100, 10)  # input, with the cached part, and output
    cached_tokens: int = 0


@dataclass
class Fault:
    """Any response at all. A body that is not bytes is sent as JSON."""

    status: int = 500
    body: object = field(default_factory=lambda: {"error": {"message": "boom"}})
    headers: dict = field(default_factory=dict)


@dataclass
class Seen:
    number: int
    path: str
    headers: dict
    body: object

    @property
    def messages(self):
        given = self.body.get("messages", self.body.get("input"))
        return [{"role": "user", "content": given}] if isinstance(given, str) else given

    @property
    def prompt(self):
        """The text of the last user message."""
        texts = [_text(m["content"]) for m in self.messages if m.get("role") == "user"]
        return next((text for text in reversed(texts) if text), "")

    @property
    def text(self):
        """Everything that the model was told."""
        parts = [self.body.get("system"), *(m.get("content") for m in self.messages)]
        return "\n".join(_text(part) for part in parts if part)

    @property
    def tool_results(self):
        blocks = [
            b for m in self.messages if isinstance(m.get("content"), list) for b in m["content"]
        ]
        return [
            part.get("content", part.get("output"))
            for part in (*self.messages, *blocks)
            if part.get("role") == "tool"
            or part.get("type") in ("tool_result", "function_call_output")
        ]


def _text(content):
    return content if isinstance(content, str) else "".join(b.get("text", "") for b in content)


def bag_of_words(text):
    vector = [0.0] * 64
    for word in text.lower().split():
        vector[zlib.crc32(word.encode()) % 64] += 1
    return vector


class ModelServer:
    def __init__(self, script=lambda seen: "yes", served=None, embed=bag_of_words):
        """`served` is the version that it reports; by default, the one that was asked for."""
        self.script, self.served, self.embed = script, served, embed
        self.requests = []
        self.lock, self.closing = threading.Lock(), threading.Event()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.owner = self
        self.origin = f"http://127.0.0.1:{self._server.server_port}"
        self.url = f"{self.origin}/v1"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()

    def model(self, wire="chat", **options):
        """An entry for the config's `models`. A default call costs $0.00012."""
        entry = {"model": "test-1", "base_url": self.url, "price": {"input": 1, "output": 2}}
        return {k: v for k, v in (FORMATS[wire] | entry | options).items() if v is not None}


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_POST(self):
        owner = self.server.owner
        length = int(self.headers.get("content-length", 0))
        if len(raw := self.rfile.read(length)) < length:
            return None
        headers = {name.lower(): value for name, value in self.headers.items()}
        with owner.lock:
            seen = Seen(len(owner.requests), self.path, headers, json.loads(raw or "{}"))
            owner.requests.append(seen)
        path = self.path.partition("?")[0]
        if path.endswith("/embeddings"):
            return self._send(200, _embeddings(seen, owner))
        action = owner.script(seen)
        if action is HANG:
            owner.closing.wait(120)
        elif action is RESET:
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        elif action is HALF:
            self._send(200, b'{"choices": [{"mess', {"content-length": "400"})
        elif isinstance(action, Fault):
            return self._send(action.status, action.body, action.headers)
        else:
            say = Say(action) if isinstance(action, str) else action
            whole, stream = next(pair for end, pair in WRITERS.items() if path.endswith(end))
            body = whole(say, owner.served or seen.body["model"], seen.number)
            if not seen.body.get("stream"):
                return self._send(200, body)
            events = "".join(map(event, stream(body, seen.body))).encode()
            return self._send(200, events, {"content-type": "text/event-stream"})
        self.close_connection = True
        return None

    do_GET = do_POST

    def _send(self, status, body, headers=None):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        usual = {"content-type": "application/json", "content-length": len(data)}
        for name, value in (usual | (headers or {})).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)


def event(data):
    if isinstance(data, str):
        return f"data: {data}\n\n"
    return (f"event: {data['type']}\n" if "type" in data else "") + f"data: {json.dumps(data)}\n\n"


def _halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


def _embeddings(seen, owner):
    texts = [seen.body["input"]] if isinstance(seen.body["input"], str) else seen.body["input"]
    return {
        "model": owner.served or seen.body["model"],
        "data": [{"index": i, "embedding": owner.embed(text)} for i, text in enumerate(texts)],
        "usage": {"prompt_tokens": 10 * len(texts), "total_tokens": 10 * len(texts)},
    }


def _chat(say, model, number):
    message = {"role": "assistant", "content": say.text or None, "refusal": say.refusal}
    if say.tools:
        message["tool_calls"] = [
            {
                "id": f"call_{number}_{i}",
                "type": "function",
                "function": {"name": name, "arguments": json.dumps(arguments)},
            }
            for i, (name, arguments) in enumerate(say.tools)
        ]
    finish = "length" if say.cut_off else "tool_calls" if say.tools else "stop"
    return {
        "id": f"chatcmpl-{number}",
        "object": "chat.completion",
        "created": 1,
        "model": model,
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
        "usage": {
            "prompt_tokens": say.tokens[0],
            "completion_tokens": say.tokens[1],
            "total_tokens": sum(say.tokens),
            "prompt_tokens_details": {"cached_tokens": say.cached_tokens},
        },
    }


def _chat_stream(body, request):
    head = {key: body[key] for key in ("id", "created", "model")}
    head["object"] = "chat.completion.chunk"
    choice = body["choices"][0]
    deltas = [{"role": "assistant"}]
    deltas += [{"content": half} for half in _halves(choice["message"]["content"] or "")]
    for index, call in enumerate(choice["message"].get("tool_calls", [])):
        first, second = _halves(call["function"]["arguments"])
        opening = call | {"index": index, "function": call["function"] | {"arguments": first}}
        deltas.append({"tool_calls": [opening]})
        deltas.append({"tool_calls": [{"index": index, "function": {"arguments": second}}]})
    for delta in deltas:
        yield head | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    yield head | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
    if (request.get("stream_options") or {}).get("include_usage"):
        yield head | {"choices": [], "usage": body["usage"]}
    yield "[DONE]"


def _response(say, model, number):
    part = {"type": "output_text", "text": say.text, "annotations": []}
    if say.refusal:
        part = {"type": "refusal", "refusal": say.refusal}
    output = [{"type": "reasoning", "id": f"rs_{number}", "summary": []}]
    if say.text or say.refusal:
        message = {"type": "message", "id": f"msg_{number}", "status": "completed"}
        output.append(message | {"role": "assistant", "content": [part]})
    for i, (name, arguments) in enumerate(say.tools):
        call = {"type": "function_call", "call_id": f"call_{number}_{i}", "name": name}
        output.append(call | {"arguments": json.dumps(arguments)})
    return {
        "id": f"resp_{number}",
        "object": "response",
        "created_at": 1,
        "model": model,
        "status": "incomplete" if say.cut_off else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if say.cut_off else None,
        "output": output,
        "usage": {
            "input_tokens": say.tokens[0],
            "output_tokens": say.tokens[1],
            "total_tokens": sum(say.tokens),
            "input_tokens_details": {"cached_tokens": say.cached_tokens, "cache_write_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": 0},
        },
    }


def _response_stream(body, request):
    yield {"type": "response.created", "response": body | {"status": "in_progress", "output": []}}
    for item in body["output"]:
        for part in item.get("content", []):
            for half in _halves(part.get("text", "")):
                yield {"type": "response.output_text.delta", "delta": half}
    yield {"type": f"response.{body['status']}", "response": body}


def _message(say, model, number):
    content = [{"type": "thinking", "thinking": "Let me see.", "signature": "signed"}]
    if say.text or say.refusal:
        content.append({"type": "text", "text": say.text or say.refusal})
    for i, (name, arguments) in enumerate(say.tools):
        call = {"type": "tool_use", "id": f"toolu_{number}_{i}"}
        content.append(call | {"name": name, "input": arguments})
    stop = "max_tokens" if say.cut_off else "tool_use" if say.tools else "end_turn"
    return {
        "id": f"msg_{number}",
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": content,
        "stop_reason": "refusal" if say.refusal else stop,
        "usage": {
            "input_tokens": say.tokens[0] - say.cached_tokens,
            "cache_read_input_tokens": say.cached_tokens,
            "output_tokens": say.tokens[1],
        },
    }


def _message_stream(body, request):
    opening = {"content": [], "stop_reason": None, "usage": body["usage"] | {"output_tokens": 1}}
    yield {"type": "message_start", "message": body | opening}
    for index, block in enumerate(body["content"]):
        deltas = []
        if block["type"] == "text":
            deltas = [{"type": "text_delta", "text": half} for half in _halves(block["text"])]
            block = block | {"text": ""}
        elif block["type"] == "tool_use":
            halves = _halves(json.dumps(block["input"]))
            deltas = [{"type": "input_json_delta", "partial_json": half} for half in halves]
            block = block | {"input": {}}
        yield {"type": "content_block_start", "index": index, "content_block": block}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    usage = {"output_tokens": body["usage"]["output_tokens"]}
    yield {"type": "message_delta", "delta": {"stop_reason": body["stop_reason"]}, "usage": usage}
    yield {"type": "message_stop"}


WRITERS = {
    "/chat/completions": (_chat, _chat_stream),
    "/responses": (_response, _response_stream),
    "/messages": (_message, _message_stream),
}
