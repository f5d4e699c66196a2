"""Whose fault a failure is, with the real client libraries of Python and Node.

`make test-clients` installs them apart from noslip's own environment, and runs this file with no
network but loopback.
"""

import fcntl
import json
import os
import shutil
import socket
import struct
import subprocess
from pathlib import Path

import pytest

from support.harness import samples
from support.model_server import HALF, HANG, RESET, Fault, ModelServer

pytestmark = pytest.mark.real

TOOLS, AGENTS = Path(__file__).parents[2] / ".tools", Path(__file__).with_name("clients")
PYTHON, PROGRAMS = str(TOOLS / "clients" / "bin" / "python"), TOOLS / "servers" / "bin"
COMMANDS = {"python": [PYTHON, "agent.py"], "node": [str(PROGRAMS / "node"), "agent.mjs"]}
QUIET = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
}

SDKS = ["openai", "anthropic", "genai", "botocore"]
NODE_SDKS = ["openai", "anthropic", "genai", "aws"]
HTTP = [*SDKS, "langchain", "litellm", "requests", "httpx", "urllib", "urllib3", "aiohttp"]
HTTP += ["requests_retry", "httpx_group", "tenacity", "own_error"]
POSTGRES = ["psycopg", "asyncpg", "sqlalchemy"]
OTHERS = [*POSTGRES, "grpc", "redis", "pymongo", "pymysql"]
OUTAGES = ["503", "429", "500", "refused", "reset", "half", "tls", "hang"]
MISTAKES = ["400", "404", "422"]
AWS_ERRORS = {
    400: "ValidationException",
    404: "ResourceNotFoundException",
    429: "ThrottlingException",
    500: "InternalServerException",
    503: "ServiceUnavailableException",
}


def error(status, /, **fields):
    """With the fields that any of the providers has."""
    details = {"message": "It went wrong.", "code": status} | fields
    headers = {"x-amzn-errortype": AWS_ERRORS[status]} if status in AWS_ERRORS else {}
    return Fault(status, {"message": details["message"], "error": details}, headers)


FAULTS = {
    "hang": HANG,
    "reset": RESET,
    "half": HALF,
    "quota": error(
        429,
        code="insufficient_quota",
        message="You exceeded your current quota, please check your plan and billing details.",
    ),
    "bad-key": error(
        400,
        message="API key not valid. Please pass a valid API key.",
        status="INVALID_ARGUMENT",
        details=[{"reason": "API_KEY_INVALID"}],
    ),
    "on-hold": error(400, details={"error_code": "organization_on_hold"}),
    "moderated": error(
        403,
        message='The model requires moderation. Your input was flagged for "violence".',
        metadata={"reasons": ["violence"], "flagged_input": "Hello"},
    ),
}


@pytest.fixture(scope="module", autouse=True)
def _loopback():
    """It starts out down in a new network namespace."""
    if not Path(PYTHON).exists():
        pytest.fail("The client libraries are missing. `make test-clients` installs them.")
    if [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en", "wl"))]:
        pytest.fail("These tests run in a network namespace: use `make test-clients`.")
    with socket.socket() as control:
        fcntl.ioctl(control, 0x8914, struct.pack("16sH14x", b"lo", 0x41))  # SIOCSIFFLAGS: up


@pytest.fixture(scope="module")
def address():
    """The URL at which a client meets the named trouble."""

    def script(seen):
        trouble = seen.path.split("/")[1]
        return FAULTS.get(trouble) or error(int(trouble))

    with (
        ModelServer(script) as server,
        socket.socket() as closed,
        socket.create_server(("127.0.0.1", 0), backlog=128) as silent,
    ):
        closed.bind(("127.0.0.1", 0))
        special = {
            "refused": f"http://127.0.0.1:{closed.getsockname()[1]}/shop",
            "silent": f"http://127.0.0.1:{silent.getsockname()[1]}/shop",
            "tls": server.origin.replace("http:", "https:"),
        }
        yield lambda trouble: special.get(trouble, f"{server.origin}/{trouble}")


@pytest.fixture(scope="module")
def postgres(tmp_path_factory):
    folder = tmp_path_factory.mktemp("postgres")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def control(*words):  # it will not run as root
        command = ["unshare", "--map-user=1", PROGRAMS / "pg_ctl", "-D", folder, "-s", *words]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)

    control("init", "-o", "--username=shop --auth=trust --no-sync")
    control("start", "-o", f"-h 127.0.0.1 -p {port} -k ''")
    yield f"http://shop@127.0.0.1:{port}/postgres"
    control("stop", "-m", "immediate")


@pytest.fixture
def shop(project):
    shutil.copy(AGENTS / "agent.py", project.root)
    shutil.copy(AGENTS / "agent.mjs", project.root)
    (project.root / "node_modules").symlink_to(TOOLS / "clients" / "node_modules")
    return project


def run(project, agent, orders, top=None, **variables):
    """The exit code, the reason, and each case's outcome."""
    rows = [{"id": name, "input": order, "expected": "yes"} for name, order in orders.items()]
    project.jsonl("cases.jsonl", rows)
    project.configure(top, agent={"concurrency": 4} | agent)
    command = [PYTHON, "-m", "noslip", "run", "--repeats", "1", "-o", "out.json"]
    done = subprocess.run(
        command, cwd=project.root, env=os.environ | QUIET | variables, capture_output=True
    )
    assert (project.root / "out.json").exists(), done.stderr.decode()
    reason = json.loads((project.root / "out.json").read_text())["reason"]
    return done.returncode, reason, {sample.case: sample.outcome for sample in samples(project)}


def matrix(address, clients, troubles):
    """Orders by name, and the outcome that each should have."""
    orders, outcomes = {}, {}
    for client in clients:
        for trouble in troubles:
            name = f"{client} {trouble}"
            orders[name] = {"client": client, "url": address(trouble)}
            orders[name] |= {"wait": 0.3} if trouble in ("hang", "silent") else {}
            outcomes[name] = "crashed" if trouble in (*MISTAKES, "moderated") else "unmeasured"
    return orders, outcomes


@pytest.fixture(scope="module")
def everything(address, postgres):
    orders, outcomes = matrix(address, HTTP, [*OUTAGES, *MISTAKES])
    more = matrix(address, OTHERS, ["refused", "silent"])
    orders |= {name: order | {"wait": 1} for name, order in more[0].items()}
    outcomes |= more[1]
    for client in POSTGRES:
        for sql, outcome in [
            ("SELEKT 'connection refused'", "crashed"),
            ("SELECT * FROM nowhere", "crashed"),
            ("SELECT pg_terminate_backend(pg_backend_pid()), pg_sleep(1)", "unmeasured"),
        ]:
            orders[f"{client} {sql}"] = {"client": client, "url": postgres, "sql": sql}
            outcomes[f"{client} {sql}"] = outcome
    for client in ("requests", "httpx", "urllib", "aiohttp", "openai"):
        orders[f"{client} no address"] = {"client": client, "url": "shop.example/search"}
        outcomes[f"{client} no address"] = "crashed"
    orders["litellm misused"] = {"client": "litellm_misused", "url": address("400")}
    return orders, outcomes | {"litellm misused": "crashed"}


def test_a_python_agents_errors(shop, everything):
    orders, outcomes = everything
    shop.write("loaded.py", "import anthropic, langchain_openai, litellm\nfrom agent import run")
    assert run(shop, {"python": "loaded:run"}, orders)[2] == outcomes


def test_the_same_errors_as_tracebacks(shop, everything):
    """They are made in one process, since a start for each would take minutes."""
    orders, outcomes = everything
    shop.write(
        "provoke.py",
        """
        import json, sys, traceback, agent
        for number, order in enumerate(json.load(sys.stdin)):
            try:
                agent.run(order)
            except Exception:
                with open(f"{number}.txt", "w") as file:
                    traceback.print_exc(file=file)
        """,
    )
    given = json.dumps(list(orders.values())).encode()
    command, variables = [PYTHON, "provoke.py"], os.environ | QUIET
    subprocess.check_output(command, input=given, cwd=shop.root, env=variables)
    replay = {"command": ["sh", "-c", "read number; cat $number.txt >&2; exit 1"]}
    assert run(shop, replay, {name: n for n, name in enumerate(orders)})[2] == outcomes


# The first error may cancel the other call, which then looks like one that got no reply.
UNCERTAIN = [f"httpx_group {status}" for status in MISTAKES]


def excused(project):
    """The cases that met an outage themselves."""
    return {
        sample.case
        for sample in samples(project)
        if sample.outcome == "unmeasured"
        or any(not said.endswith("before this sample") for said in sample.failed_calls.values())
    }


@pytest.mark.parametrize("kind", ["in process", "python", "node"])
def test_errors_that_the_agent_catches(shop, address, everything, kind):
    orders, outcomes = {
        "in process": everything,
        "python": matrix(address, ["requests", "httpx", "aiohttp"], ["503", "refused", "400"]),
        "node": matrix(address, ["openai", "aws", "fetch"], [*OUTAGES, "400"]),
    }[kind]
    orders = {
        name: order | {"caught": True} for name, order in orders.items() if name not in UNCERTAIN
    }
    shop.write("loaded.py", "import anthropic, langchain_openai, litellm\nfrom agent import run")
    run(shop, {"command": COMMANDS[kind]} if kind in COMMANDS else {"python": "loaded:run"}, orders)
    assert excused(shop) == {name for name in orders if outcomes[name] == "unmeasured"}


def test_a_node_command_that_hangs(shop, address):
    orders = matrix(address, ["openai", "aws", "fetch"], ["hang"])[0]
    orders = {name: order | {"wait": 60} for name, order in orders.items()}
    run(shop, {"command": COMMANDS["node"], "timeout": 8}, orders)
    assert excused(shop) == orders.keys()


def test_a_python_command(shop, address):
    orders, outcomes = matrix(address, SDKS, ["503", "400"])
    assert run(shop, {"command": COMMANDS["python"]}, orders)[2] == outcomes


@pytest.mark.parametrize("logged", [False, True])
def test_a_node_command(shop, address, logged):
    troubles = ["503", "hang", "400"] + ([] if logged else ["429", "refused", "half", "tls"])
    orders, outcomes = matrix(address, [*NODE_SDKS, "fetch"], troubles)
    orders = {name: order | {"logged": logged} for name, order in orders.items()}
    assert run(shop, {"command": COMMANDS["node"]}, orders)[2] == outcomes


@pytest.mark.parametrize("language", COMMANDS)
def test_a_metered_command(shop, address, language):
    """The official SDKs find the proxy by their variables. The others go past it."""
    others = SDKS[2:] if language == "python" else [*NODE_SDKS[2:], "fetch"]
    orders, outcomes = matrix(address, others, ["503"])
    orders |= {"openai": {"client": "openai"}, "anthropic": {"client": "anthropic"}}
    agent = {"command": COMMANDS[language], "meter": True}
    top = {"models": {"m": {"model": "test-1", "retries": 0}}}
    down, refusing = address("503"), address("400")
    found = run(shop, agent, orders, top, OPENAI_BASE_URL=down, ANTHROPIC_BASE_URL=refusing)[2]
    assert found == outcomes | {"openai": "unmeasured", "anthropic": "crashed"}


@pytest.mark.parametrize("kind", ["function", "python", "node"])
@pytest.mark.parametrize(
    ("client", "trouble", "code", "said"),
    [
        ("openai", "quota", 3, "quota is spent"),
        ("openai", "moderated", 1, "crashed"),
        ("anthropic", "on-hold", 3, "refused the credentials"),
        ("genai", "bad-key", 3, "refused the credentials"),
    ],
)
def test_what_the_status_alone_would_get_wrong(shop, address, kind, client, trouble, code, said):
    agent = {"command": COMMANDS[kind]} if kind in COMMANDS else {"python": "agent:run"}
    found, reason, _ = run(shop, agent, matrix(address, [client], [trouble])[0])
    assert (found, said in reason) == (code, True), reason


@pytest.mark.parametrize("language", COMMANDS)
@pytest.mark.parametrize("client", ["openai", "anthropic"])
def test_a_command_without_a_key_is_an_error(shop, address, language, client):
    order = {"client": client, "url": address("400"), "key": None}
    code, reason, _ = run(shop, {"command": COMMANDS[language]}, {"a": order})
    assert (code, "has no API key" in reason) == (3, True), reason


def test_a_client_that_hangs_until_the_time_is_up(shop, address, postgres):
    clients = ["requests", "httpx_group", "aiohttp", "botocore", "genai", "grpc", "redis"]
    orders = {client: {"client": client, "url": address("silent")} for client in clients}
    orders |= {c: {"client": c, "url": postgres, "sql": "SELECT pg_sleep(30)"} for c in POSTGRES}
    imports = "aiohttp, asyncpg, botocore.session, google.genai, grpc, psycopg, redis, sqlalchemy"
    shop.write("loaded.py", f"import {imports}, httpx, requests\nfrom agent import run")
    agent = {"python": "loaded:run", "timeout": 5, "concurrency": len(orders)}
    assert run(shop, agent, orders)[2] == dict.fromkeys(orders, "unmeasured")
