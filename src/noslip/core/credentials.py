"""Which values are secrets: those that were declared, and those that the environment holds.

A variable's name decides whether its value is a secret, and any value may contain one, as a URL
does a password. Values that look like ordinary words are left out: masking them damages answers.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from urllib.parse import unquote

_MIN_LENGTH = 8  # shorter values are flags and counts, and would mask ordinary words

# These match a name in upper case, with _ between its words.
_PASSWORD_NAME = re.compile(
    r"(?:PASS(?:WORD|WD|PHRASE|CODE)|(?<!BY)(?<!COM)(?<!ASK)PASS|(?<!OLD)PWD|_PW|SECRET)\d*$"
)
_SECRET_NAME = re.compile(
    r"(?:PASS(?:WORD|WD|PHRASE)|SECRET|TOKEN|WEBHOOK|(?:API|ACCESS|APP|AUTH|SECRET|PRIVATE)KEY"
    r"|(?:^|_)(?:KEY|PASS|PWD|AUTH|AUTHORIZATION|BEARER|JWT|PAT|CRED|CREDENTIAL|COOKIE|SIG"
    r"|SIGNATURE|SALT))S?\d*(?:_|$)"
)
_SETTING_NAME = re.compile(
    r"^(?:MAX|MIN|NUM)_|(?:^|_)(?:[BE]OS|PAD|STOP)_TOKEN"
    r"|(?:^|_)(?:CACHE|CONFIG|FOREIGN|IDEMPOTENCY|OBJECT|PARTITION|PROJECT|PUBLIC|ROW|SORT)_KEY"
    r"|_(?:ALGORITHM|AUDIENCE|BACKEND|BUDGET|COLUMN|COUNT|DIR|DOMAIN|EMAIL|ENABLED|ENCODING|ENV"
    r"|ENDPOINT|EXPIRY|FIELD|FILE|HOST|ISSUER|LIMIT|METHOD|MODE|MODEL|MS|NAME|PATH|POLICY|PREFIX"
    r"|PROMPT|PROVIDER|RATE|REGION|SCHEME|SCOPES?|SECONDS|SIZE|SOCK|THRESHOLD|TIMEOUT|TTL|TYPE"
    r"|USER|USERNAME|VERSION)$"
)
_KEY_NAME = re.compile(r"TOKEN|SECRET|WEBHOOK|\wKEY|KEY_")  # even a plain word there is a secret
_WORD_BREAK = re.compile(r"[ .-]|(?<=[a-z])(?=[A-Z])")

# Passwords that servers ship with, and that examples use.
_DEFAULT_PASSWORDS = re.compile(
    r"administrator|anything|changeit|changeme|clickhouse|cassandra|database|development|disabled"
    r"|elasticsearch|localhost|localstack|optional|password|placeholder|postgres(?:ql)?"
    r"|production|rabbitmq|required|undefined",
    re.I,
)
_WORD = re.compile(r"[A-Za-z][a-z]{0,11}|[A-Z]{1,12}")
_FILE = re.compile(r"[\w~:./\\-]+\.(?:crt|json|key|p8|p12|pem|toml|txt|ya?ml)")
_PLAIN_NAME = re.compile(r"(?:[a-z]{1,12}[_.-]){0,4}[a-z]{1,12}\d{0,5}")

_URL_USER = re.compile(r"://(?P<user>[^\s:/@]*+)(?::(?P<password>[^\s/]+))?@")
# People leave @ and / unescaped in a user's name or a password. A port and a query are neither.
_UNESCAPED_USER = re.compile(
    r"://(?P<user>[^\s:/]*+):(?!\d{1,5}/(?![^\s@?,:]+@))(?P<password>(?:(?!://)\S){1,200})@"
)
_ORACLE_DSN = re.compile(r"(?:jdbc:oracle:\w+:)?(?P<user>[\w$#]+)/(?P<password>\S+)@")
_ORACLE_HINT = re.compile(r"(?:^|_)(?:ORA|DB|DSN|DATABASE|CONN|SQL)|jdbc:|@[\w./-]+:\d", re.I)
_GO_DSN = re.compile(r"(?P<user>\w+):(?P<password>\S+)@(?:tcp|unix)?[(/]")
# In a query, a connection string, a list of headers or of options, or JSON.
_FIELD_NAME = re.compile(r"""(?<![\w.-])([\w.-]++)(?: ?= ?|": ?(?="))""")
_FIELD_VALUE = re.compile(r""""(?:\\.|[^"\\])*"|'[^']*'|\{[^{}]*\}|(?:B\w{4,5} )?[^\s&;,]+""")
_ASSIGNMENT = re.compile(
    r"""^[ \t]*(?:export )?([\w.-]+)[ \t]*=[ \t]*"""
    r"""(?:"((?:\\.|[^"\\])*)"|'([^']*)'|(.*?)(?:[ \t]#|$))""",
    re.M,
)
_EXAMPLE_SUFFIXES = (".example", ".sample", ".template", ".dist")

_declared: set[str] = set()


def declare_secret(value: str) -> None:
    """Keep this value out of everything that noslip stores or prints from now on."""
    if not is_ordinary(value):
        _declared.add(value)


def declare_dotenv(root: Path) -> None:
    """An agent may read `.env` files itself, so their secrets need not be in our environment."""
    patterns = [(root, "*/.env"), (root, ".env.*"), (root, "*.env")]
    for folder, pattern in [*patterns, *((above, ".env") for above in root.parents)]:
        with suppress(OSError):
            for file in folder.glob(pattern):
                if file.is_file() and file.suffix not in _EXAMPLE_SUFFIXES:
                    for name, *value in _ASSIGNMENT.findall(file.read_text("utf-8-sig", "replace")):
                        _declared.update(_secrets_in(name, "".join(value).strip()))


def is_ordinary(value: str) -> bool:
    """Whether it is too likely to occur in ordinary answers to be masked everywhere."""
    return len(value) < _MIN_LENGTH or bool(_DEFAULT_PASSWORDS.fullmatch(value))


def known_secrets() -> frozenset[str]:
    return _secrets_of(tuple(os.environ.items())) | _declared


def secrets_version() -> tuple[object, ...]:
    """Changes when a secret is declared or a variable is set. Far quicker than a new search."""
    return len(_declared), *getattr(os.environ, "_data", os.environ).values()  # not yet decoded


@lru_cache(maxsize=1)
def _secrets_of(variables: tuple[tuple[str, str], ...]) -> frozenset[str]:
    return frozenset(s for name, value in variables for s in _secrets_in(name, value.strip()))


def _secrets_in(name: str, value: str) -> Iterator[str]:
    if name != "PWD":  # the working folder, but a password in a connection string
        yield from _secrets_if_named(name, value)
    urls = [*_URL_USER.finditer(value), *_UNESCAPED_USER.finditer(value), _GO_DSN.match(value)]
    if (oracle := _ORACLE_DSN.match(value)) and _ORACLE_HINT.search(f"{name}={value}"):
        urls.append(oracle)
        yield f"/{oracle['password']}@"
    for url in filter(None, urls):
        user, password = url["user"], url["password"]
        if password and password == user:  # the user's name is printed, and is no secret
            yield f":{password}@"
        elif password:
            yield from _secrets_if_named("PASSWORD", password)
        elif _is_token(user):
            yield user
    position = 0
    while field := _FIELD_NAME.search(value, position):
        position = field.end()
        if _is_secret_name(field[1]) and (given := _FIELD_VALUE.match(value, position)):
            position = given.end()
            yield from _secrets_if_named(field[1], given[0].strip("\"'{}"))


def _upper_snake(name: str) -> str:
    return _WORD_BREAK.sub("_", name).upper()


def _is_secret_name(name: str) -> bool:
    return bool(_PASSWORD_NAME.search(name := _upper_snake(name)) or _SECRET_NAME.search(name))


def _is_setting(name: str, value: str) -> bool:
    """It says how to use a secret or where to find it, as TOKEN_URL and AUTH_MODE do."""
    if "://" in value:
        return not re.search("WEBHOOK|SECRET|PASS", name)
    if _is_path(value, must_exist=bool(_PASSWORD_NAME.search(name))):
        return True
    looks_random = any(_is_token(run) and not run.isdigit() for run in re.split(r"[\W_]", value))
    return bool(_SETTING_NAME.search(name)) and not looks_random


def _secrets_if_named(name: str, value: str) -> Iterator[str]:
    if not value or not _is_secret_name(name) or _is_setting(_upper_snake(name), value):
        return
    is_password = _PASSWORD_NAME.search(_upper_snake(name))
    if is_ordinary(value):
        if is_password:  # masked only where it can be nothing else
            yield from (f":{value}@", f"{name}={value}")
    elif is_password or _KEY_NAME.search(_upper_snake(name)) or not _WORD.fullmatch(value):
        yield value
        yield from filter(_is_token, _parts(unquote(value)))


def _parts(value: str) -> list[str]:
    """Parts that may be printed alone: a key of a list, a private key's line, a webhook's path."""
    if value.startswith("{"):  # JSON, whose fields have names of their own
        return []
    if "://" in value:
        return value.split("/", 3)[3:] if value.startswith("http") else []
    return re.split(r'\\n|[\s,;:"]+', value)


def _is_token(text: str) -> bool:
    return len(text) >= 12 and any(map(str.isdigit, text))


def _is_path(value: str, *, must_exist: bool) -> bool:
    """A key in base64 may start with a slash, and even with a folder's name."""
    folder, _, name = value.rpartition("/")
    is_file, in_folder = bool(_FILE.fullmatch(value)), folder.startswith(("/", "."))
    if (is_file or in_folder) and os.path.exists(value):  # noqa: PTH110
        return True
    plain = in_folder and bool(_PLAIN_NAME.fullmatch(name)) and os.path.isdir(folder)  # noqa: PTH112
    return not must_exist and (is_file or plain)
