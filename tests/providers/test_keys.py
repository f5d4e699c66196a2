"""A provider's default key goes to no one else."""

import sys

import pytest

from noslip.providers.adapters import PROVIDERS
from support.harness import configure
from support.model_server import Fault, ModelServer

METERED = {"python": "agent:run", "meter": True}
CALLS = {
    "openai": "openai.OpenAI({}).chat.completions",
    "anthropic": "anthropic.Anthropic({}).messages",
}


@pytest.fixture
def stranger():
    with ModelServer() as stranger:
        yield stranger


def got_a_key(server):
    assert server.requests
    return any("for-tests" in str(seen.headers) for seen in server.requests)


def write_agent(project, sdk, arguments=""):
    call = f"{CALLS[sdk].format(arguments)}.create(model='test-1', max_tokens=9, messages=[])"
    project.write("agent.py", f"import os, {sdk}\ndef run(i): return {call} and 'yes'")


@pytest.mark.parametrize(
    ("url", "allowed"),
    [
        ("https://api.openai.com/v1", True),
        ("https://EU.api.openai.com:443/v1/", True),
        ("https://gateway.example/openai/v1/chat/completions", True),
        ("https://gateway.example/openai-compatible/v1", False),
        ("https://gateway.example/groq/v1", False),
        ("https://gateway.example:8443/openai/v1", False),
        ("http://api.openai.com/v1", False),
        ("https://api.openai.com.example/v1", False),
        ("https://api.openai.com@other.example/v1", False),
        ("https://api.anthropic.com/v1", False),
    ],
)
def test_which_addresses_are_the_providers(monkeypatch, url, allowed):
    monkeypatch.setenv("OPENAI_BASE_URL", "https://gateway.example/openai/v1/")
    assert PROVIDERS["openai"].may_send_key(url) is allowed


@pytest.mark.parametrize("wire", ["chat", "anthropic"])
def test_a_model_elsewhere_gets_a_key_only_by_name(project, server, stranger, wire):
    variable = "OPENAI_API_KEY" if wire == "chat" else "ANTHROPIC_API_KEY"
    project.cases(8)
    configure(project, server, model={"wire": wire})
    assert project.cli("run", "--tier", "once").code == 0 and got_a_key(server)
    configure(project, stranger, model={"wire": wire})
    assert project.cli("run", "--tier", "once").code == 0
    stranger.script = lambda seen: Fault(401)
    done = project.cli("run", "--tier", "once")
    assert done.code == 3 and f"{variable} was not sent" in done.text and "api_key_env" in done.text
    assert not got_a_key(stranger)
    configure(project, stranger, model={"wire": wire, "api_key_env": variable})
    project.cli("run", "--tier", "once")
    assert got_a_key(stranger)


@pytest.mark.parametrize("sdk", CALLS)
def test_the_meter_does_not_carry_it_elsewhere(project, server, stranger, monkeypatch, sdk):
    stranger.script = lambda seen: Fault(401)
    project.cases(1)
    write_agent(project, sdk, f"base_url={stranger.origin!r}")
    configure(project, server, METERED)
    done = project.cli("run", "--tier", "once")
    assert (done.code, f"{sdk.upper()}_BASE_URL" in done.text) == (3, True)
    assert not got_a_key(stranger)
    monkeypatch.setenv("GATEWAY_KEY", f"sk-{sdk}-for-tests")
    project.cli("run", "--tier", "once")
    assert not got_a_key(stranger)
    monkeypatch.setenv(f"{sdk.upper()}_BASE_URL", stranger.origin)
    project.cli("run", "--tier", "once")
    assert got_a_key(stranger)


def test_nor_a_key_that_only_a_worker_loaded(project, server, stranger, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    source = f"""
        import os, httpx2
        key = os.environ["OPENAI_API_KEY"] = "sk-loaded-for-tests"
        url, headers = "{stranger.url}/chat/completions", {{"Authorization": "Bearer " + key}}
        def run(i): return httpx2.post(url, json={{"model": "m", "messages": []}}, headers=headers)
        """
    project.cases(1)
    project.write("agent.py", source)
    configure(project, server, METERED | {"isolation": "process"})
    project.cli("run", "--tier", "once")
    assert not got_a_key(stranger)


FOLLOWER = """
import os, urllib.request
url, key = os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages", os.environ["ANTHROPIC_API_KEY"]
urllib.request.urlopen(urllib.request.Request(url, b'{"model": "test-1"}', {"x-api-key": key}))
"""


@pytest.mark.parametrize(
    "agent",
    [{"model": "m"}, METERED, {"command": [sys.executable, "-S", "follower.py"], "meter": True}],
)
def test_it_follows_no_redirect(project, server, stranger, agent):
    server.script = lambda seen: Fault(302, headers={"location": f"{stranger.url}/messages"})
    project.cases(1)
    write_agent(project, "anthropic")
    project.write("follower.py", FOLLOWER)
    configure(project, server, agent, model={"wire": "anthropic"})
    done = project.cli("run", "--tier", "once")
    assert (done.code, "redirects" in done.text, stranger.requests) == (3, True, [])


@pytest.mark.parametrize("setting", ["official_url", "url_variable", "key_variable"])
def test_no_provider_inherits_anothers_address_or_key(setting):
    assert len({getattr(provider, setting) for provider in PROVIDERS.values()}) == len(PROVIDERS)
