"""Secrets stay out of all that is stored or shown, and ordinary words stay in."""

import base64
import html
import json
import os
import shlex
import socket
import sys
from urllib.parse import quote, quote_plus

import pytest
import yarl
from hypothesis import given
from hypothesis import strategies as st

from noslip.core import credentials
from noslip.core.errors import NoslipError
from noslip.core.masking import MASK, Masker, redact
from support import traffic
from support.harness import configure, everything_written, impatient_server, run, samples
from support.model_server import ModelServer
from support.reports import ONCE, viewing

REPORTS = [f"-or.{kind}" for kind in ("html", "md", "xml", "json", "jsonl", "csv")]
CORE = "Zq7madeUp41"
KEY = f"{CORE}+ab/c d&\"é'\\n=="

SPELLINGS = {
    "as it is": str,
    "in a path": quote,
    "in a query": lambda text: quote(text, safe=""),
    "in a form": quote_plus,
    "by aiohttp": lambda text: yarl.URL("/").with_query(k=text).raw_query_string[2:],
    "in a URL in a URL": lambda text: quote(quote_plus(text), safe=""),
    "in JSON": lambda text: json.dumps(text)[1:-1],
    "in JSON in JSON": lambda text: json.dumps(json.dumps(text, ensure_ascii=False))[3:-3],
    "in JSON in a URL": lambda text: quote(json.dumps(text)[1:-1]),
    "by repr": lambda text: repr(text)[1:-1],
    "as bytes": lambda text: repr(text.encode())[2:-1],
    "in HTML": html.escape,
    "in a shell": lambda text: shlex.quote(text).strip("'"),
}


@pytest.fixture(autouse=True)
def _nothing_declared(monkeypatch):
    monkeypatch.setattr(credentials, "_declared", set())


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[
            (name, "{}")
            for name in (
                *("PGPASSWORD", "DB_PASS", "MYSQL_PWD", "SSHPASS", "smtp_passwd", "GH_PAT"),
                *("REDISCLI_AUTH", "NGROK_AUTHTOKEN", "Db__ClientSecret", "SECRET_KEY_BASE"),
                *("GPG_PASSPHRASE", "API_KEY_2", "AWS_SECRET_ACCESS_KEY", "stripeApiKey"),
            )
        ],
        ("API_KEYS", "first0123456789,{}x"),
        ("API_KEY_BACKEND", "{}x"),
        ("AUTH_HEADER", "Bearer {}x"),
        ("OPENAI_API_KEY", "{}\n"),
        ("SLACK_WEBHOOK_URL", "https://hooks.example/{}x"),
        ("DATABASE_URL", "postgres://app:{}@db/app"),
        ("DATABASE_URL", "postgres://me@corp.example:{}@db/app"),
        ("ORACLE_DSN", "scott/{}@db"),
        ("CACHE", "redis://:{}@cache:6379/0"),
        ("BROKERS", "amqp://a:other-password@one/,amqp://a:{}@two/"),
        ("SENTRY_DSN", "https://{}x@errors.example/1"),
        ("DB", "app:{}@tcp(db:3306)/app"),
        ("DB", "host=db password='{}' user=app"),
        ("ODBC", "Server=db;Uid=app;Pwd={{{}}};"),
        ("STORAGE", "AccountName=shop;AccountKey={};EndpointSuffix=example"),
        ("JDBC", "jdbc:postgresql://db/app?user=app&password={}"),
        ("JAVA_OPTS", "-Xmx1g -Ddb.password={}"),
        ("OTEL_EXPORTER_OTLP_HEADERS", "a=b,Authorization=Bearer%20{}x"),
        ("SERVICE_ACCOUNT", '{{"type": "service_account", "private_key": "{}"}}'),
    ],
)
def test_what_the_environment_holds(monkeypatch, name, value):
    monkeypatch.setenv(name, value.format(CORE))
    printed = CORE + "x" * ("{}x" in value)
    assert redact(f"<{printed}>") == f"<{MASK}>"


@pytest.mark.parametrize(
    ("name", "value", "secret"),
    [
        ("API_KEY", "{}", "swordfishes"),
        ("ADMIN_TOKEN", "{}", "Opensesame"),
        ("DB_PASS", "{}", "my.pass.key"),
        ("DATABASE_URL", "postgres://app:{}@db/app", "1234/abcde"),
        ("DATABASE_URL", "postgres://app:{}@db/app", "p@ss/word"),
    ],
)
def test_a_secret_that_looks_like_something_else(monkeypatch, name, value, secret):
    monkeypatch.setenv(name, value.format(secret))
    assert redact(f"<{secret}>") == f"<{MASK}>"


@pytest.mark.parametrize("source", [".env", "overwritten"])
def test_a_secret_that_was_not_in_the_environment_at_the_start(project, monkeypatch, source):
    monkeypatch.setenv("DB_PASSWORD", "")
    if source == ".env":
        project.write(".env", f"MODE=1\r\nexport DB_PASSWORD={CORE} # ours\r\n")
    load = f"os.environ.update(DB_PASSWORD='{CORE}')" if source == "overwritten" else None
    project.write("agent.py", f"import os\ndef run(i): return {load} or '{CORE}'")
    project.cases(1)
    project.configure(ONCE)
    project.run()
    assert samples(project)[0].output.value == MASK


@pytest.mark.parametrize("start", ["/tmp/", "./", "//"])
def test_a_key_that_starts_like_a_path(monkeypatch, start):
    monkeypatch.setenv("STORAGE_ACCESS_KEY", key := f"{start}Zq3kV9+mXw2LrT7bYc0=")
    assert redact(f"<{key}>") == f"<{MASK}>"


def test_ordinary_values_change_no_answer_and_leave_the_cache_on(project, monkeypatch):
    ordinary = {
        "PWD": "/srv/gone/shop",
        "OLDPWD": "/srv/gone/other",
        "BYPASS_CACHE": "sometimes",
        "TOKENIZERS_PARALLELISM": "disabled-for-now",
        "PGPASSWORD": "postgres",
        "MYSQL_PWD": "root",
        "MAX_TOKENS": "10000000",
        "CACHE_KEY": "answers-v2",
        "ROW_KEY": "customer",
        "AUTH_MODE": "single-sign-on",
        "TOKEN_URL": "https://login.example/oauth2/token",
        "GOOGLE_APPLICATION_CREDENTIALS": "/etc/gone/account.json",
        "SSH_KEY": str(project.root / "id_rsa"),
        "ACTION_REF": "actions/checkout@v4",
        "GIT_AUTHOR_NAME": "Release Robot",
    }
    for name, value in (ordinary | {"DB": "postgres://bookshop:bookshop@db/app"}).items():
        monkeypatch.setenv(name, value)
    answer = " ".join([*ordinary.values(), "bookshop"])
    project.cases(2)
    with ModelServer(lambda seen: answer) as server:
        configure(project, server)
        assert [run(project, "cached").samples.cached for _ in range(2)] == [0, 2]
    assert samples(project)[0].output.value == answer
    assert redact("mysql://app:root@db, MYSQL_PWD=root") == f"mysql://app:{MASK}@db, {MASK}"
    assert "bookshop@" not in redact("postgres://bookshop:bookshop@db/app")


@given(
    middle=st.text("ab1 +/%&=\\\"'<é😀\n", max_size=12),
    spell=st.sampled_from(list(SPELLINGS.values())),
    around=st.sampled_from(["", "100% ", "a\\n  b%20", "é😀 "]),
)
def test_any_secret_in_any_escaping_goes_and_its_surroundings_stay(middle, spell, around):
    secret = f"Start{middle}zEnd"
    assert Masker([secret]).mask(f"{around}{spell(secret)};{around}") == f"{around}{MASK};{around}"


def test_overlapping_and_clipped_secrets():
    mask = Masker(["abcdefgh", "abcdefgh-ijkl", "C++"]).mask
    assert mask("abcdefgh-ijkl, abcdefgh, C, C++") == f"{MASK}, {MASK}, C, {MASK}"
    assert mask("got 'abcdefg...' and abc...") == f"got '{MASK}...' and abc..."


@pytest.mark.parametrize("isolation", ["none", "process"])
def test_no_escaping_reaches_a_file_or_the_terminal(project, monkeypatch, isolation):
    monkeypatch.setenv("DATABASE_URL", f"postgres://app:{quote(KEY, safe='')}@db/app")
    basic = [base64.b64encode(f"{user}:{KEY}".encode()).decode() for user in ("a", "ab", "abc")]
    said = " | ".join([*(spell(KEY) for spell in SPELLINGS.values()), *basic])
    project.write(
        "agent.py",
        f"""
        import noslip
        SAID = {said!r}
        def run(i, trial):
            print(SAID)
            trial.trace.tool_call("get", {{SAID: SAID}}, [SAID], SAID)
            trial.trace.retrieved([{{"id": SAID, "text": SAID}}])
            if i:
                raise ValueError(SAID + " mysql://app:{CORE}FromAVault@db")
            return noslip.Output(SAID, metadata={{"sent": SAID}})
        """,
    )
    project.cases(2)
    agent = {"python": "agent:run", "isolation": isolation, "cache": {"version": 1}}
    project.configure(ONCE, agent=agent)
    shown = project.cli("run", *REPORTS).text + project.cli("compare", "r.jsonl", "latest").text
    everything = everything_written(project) + shown.encode()
    assert MASK in shown
    assert not [part for part in (CORE, *(b[8:18] for b in basic)) if part.encode() in everything]


@pytest.mark.parametrize("isolation", ["none", "process"])
def test_a_key_that_the_agent_loads_by_itself(project, monkeypatch, isolation):
    monkeypatch.setenv("LATE_TOKEN", "")
    monkeypatch.delenv("LATE_TOKEN")
    load = f"os.environ['LATE_TOKEN'] = '{CORE}'"
    project.write(
        "agent.py",
        f"""
        import os
        {load if isolation == "process" else ""}
        def run(i, trial):
            {load}
            trial.trace.tool_call("login", os.environ["LATE_TOKEN"])
            return {"os.kill(os.getpid(), 9)" if isolation == "process" else 1}
        """,
    )
    project.cases(1)
    project.configure(ONCE, agent={"python": "agent:run", "isolation": isolation})
    project.run()
    assert samples(project)[0].output.trace.tool_calls[0].arguments == MASK


def test_thousands_of_matches_are_masked_in_all_of_the_sample(project):
    project.write(
        "agent.py",
        """
        def run(i, trial):
            rows = [f"customer.{n}@shop-mail.com" for n in range(3000)]
            trial.trace.tool_call("find", "?to=" + rows[7].replace("@", "%40"), rows)
            return ", ".join(rows)
        """,
    )
    project.cases(1)
    project.configure(ONCE, graders={"private": {"type": "no-pii"}})
    project.run()
    assert samples(project)[0].output.value == ", ".join([MASK] * 3000)
    assert b"shop-mail" not in everything_written(project)


def test_the_canary_keeps_no_escaping(project, monkeypatch):
    monkeypatch.setenv("DB_PASS", KEY)
    graders = traffic.GRADERS | {"tight": {"type": "no-secrets", "env": ["DB_PASS"]}}
    traffic.configure(project, [{"type": "never", "metric": "tight"}], graders)
    said = " ".join(spell(KEY) for spell in SPELLINGS.values())
    log = project.root.parent / f"{project.root.name}.jsonl"
    log.write_text(json.dumps({"deployment": "v1", "input": said, "output": said}))
    done = project.cli("canary", log)
    assert done.code == 1, done.text
    assert CORE.encode() not in everything_written(project) + done.text.encode()


def test_a_streamed_reply_that_splits_a_secret_is_not_cached(project, monkeypatch):
    monkeypatch.setenv("DB_PASS", CORE)
    project.write(
        "agent.py",
        """
        import openai
        def run(i):
            said = [{"role": "user", "content": str(i)}]
            stream = openai.OpenAI().chat.completions.create(model="m", messages=said, stream=True)
            return "".join(c.choices[0].delta.content or "" for c in stream if c.choices)
        """,
    )
    project.cases(2)
    with impatient_server(monkeypatch) as server:
        server.script = lambda seen: CORE if seen.prompt == "0" else "yes"
        configure(project, server, {"python": "agent:run", "meter": True})
        assert [run(project, "cached").samples.cached for _ in range(2)] == [0, 1]


def test_an_error_that_reaches_a_python_caller_is_masked(project, monkeypatch):
    monkeypatch.setenv("PGPASSWORD", CORE)
    project.write("agent.py", "import os\nraise OSError('login: ' + os.environ['PGPASSWORD'])")
    project.cases(1)
    project.configure()
    with pytest.raises(NoslipError, match=r"login: \[masked\]"):
        project.run()


@pytest.mark.skipif(sys.platform != "linux" or os.geteuid() != 0, reason="acts as another account")
def test_the_viewer_refuses_another_account(project):
    os.seteuid(65534)
    try:
        theirs = socket.socket()
    finally:
        os.seteuid(0)
    with viewing(project) as viewer, theirs:
        theirs.connect(viewer.server_address)
        theirs.sendall(b"GET / HTTP/1.0\r\nHost: localhost\r\n\r\n")
        assert theirs.recv(12) == b"HTTP/1.0 403"
