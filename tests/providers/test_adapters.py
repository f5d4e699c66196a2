"""A provider is one class in the registry, however unlike the built-in ones it is."""

import hashlib
import json
from contextlib import closing

import pytest

from noslip.providers.adapters import PROVIDERS, format_at
from noslip.providers.adapters.base import Provider, WireFormat
from noslip.providers.chat import Decoded, Usage
from noslip.store.cache import Cache
from support.harness import CALL_USD, configure, run
from support.model_server import Fault


class Lines(WireFormat):
    """Names the model in the URL, and always streams, as lines of JSON arrays."""

    path = ":stream"

    def url(self, base_url, model):
        return f"{base_url}/models/{model}{self.path}"

    def model_of(self, url, body):
        return url.rpartition("/")[2].removesuffix(self.path)

    def body(self, model, request, params):
        return self.encode(request) | params

    def encode(self, request):
        return {"turns": [message["content"] for message in request.messages]}

    def is_streamed(self, url, body):
        return True

    def events(self, stream):
        return [dict([json.loads(line)]) for line in stream.splitlines()]

    def assemble(self, events):
        return {"text": "".join(e["text"] for e in events[:-1]), "tokens": events[-1]["tokens"]}

    def decode(self, body):
        return Decoded(model="", usage=Usage(*body["tokens"]), text=body["text"])


class Signing(Provider):
    official_url = "https://models.invalid"
    url_variable, key_variable = "SIGNING_URL", "SIGNING_KEY"
    apis = {"chat": Lines()}
    embeddings = PROVIDERS["openai"].embeddings
    error_patterns = {"no_quota": "PurseEmpty"}
    signed = 0

    def headers(self, url, key):
        return {}

    async def sign(self, request):
        self.signed += 1
        signature = f"{self.signed}:{len(request.body)}"
        return request._replace(headers={**request.headers, "signature": signature})


STREAM = Fault(200, b'["text", "y"]\n["text", "es"]\n["tokens", [100, 10]]')


@pytest.fixture
def signing(project, server, monkeypatch):
    monkeypatch.setitem(PROVIDERS, "signing", Signing())
    project.cases(4)
    configure(project, server, model={"provider": "signing"})


def test_a_new_provider_is_called_signed_priced_and_cached(project, server, signing):
    server.script = lambda seen: STREAM if seen.number else Fault(503)
    result = run(project)
    assert result.metrics["correct"].mean == 1
    assert result.cost_usd == pytest.approx(4 * CALL_USD)
    assert {seen.path for seen in server.requests} == {"/v1/models/test-1:stream"}
    signatures = {seen.headers["signature"] for seen in server.requests}
    assert signatures == {f"{n}:15" for n in range(1, 6)}  # one for each try
    assert run(project, "cached").samples.cached == 4
    assert format_at("/v1/models/other:stream") is Signing.apis["chat"]


def test_a_new_providers_errors_are_recognised(project, server, signing):
    server.script = lambda seen: Fault(400, {"message": "PurseEmpty"})
    assert "quota is spent" in run(project).reason


@pytest.mark.parametrize("ending", ["", "/", "/v1", "/v1/", "/v1/messages"])
def test_anthropics_base_url_may_hold_a_part_of_its_path(ending):
    url = PROVIDERS["anthropic"].apis["chat"].url(f"http://v1/proxy{ending}?a=1", "m")
    assert url == "http://v1/proxy/v1/messages?a=1"


TURNS = [{"role": "user", "content": "0"}]


@pytest.mark.parametrize(
    ("wire", "path", "body"),
    [
        ("chat", "chat/completions", {"messages": TURNS}),
        ("responses", "responses", {"input": TURNS}),
        ("anthropic", "messages", {"max_tokens": 4096, "messages": TURNS}),
    ],
)
def test_cache_keys_stay_as_released(project, server, wire, path, body):
    project.cases(1)
    headers = {"X-Route": "a", "x-beta": "b", "api-key": "no part of the key"}
    configure(project, server, model={"wire": wire, "headers": headers, "params": {"top_p": 1}})
    run(project)
    body = {"model": "test-1"} | body | {"top_p": 1}
    parts = [f"{server.url}/{path}", ["b", "X-Route: a", "x-beta: b"], body, "c0", 0]
    key = hashlib.sha256(json.dumps(parts, separators=(",", ":")).encode()).digest()
    with closing(Cache(project.root)) as cache:
        assert cache.get(key).call.model == "test-1"
