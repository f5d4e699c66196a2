"""Config values that come from environment variables, by name or as `${NAME}` inside a text."""

import os
import re

from noslip.core.credentials import declare_secret
from noslip.core.errors import NoslipError
from noslip.core.http import CREDENTIAL_FIELD, check_url, declare_credentials

_REFERENCE = re.compile(r"\$\{(\w+)\}")


def read_variable(name: str) -> str:
    """Empty if it is not set."""
    return os.environ.get(name, "").strip()


def require_variable(name: str) -> str:
    if not (value := read_variable(name)):
        raise NoslipError(f"The environment variable {name} is not set.")
    return value


def require_secret(name: str) -> str:
    declare_secret(value := require_variable(name))
    return value


def expand(text: str, *, secret: bool = False) -> str:
    """The text with each ${NAME} replaced by that environment variable."""
    require = require_secret if secret else require_variable
    return _REFERENCE.sub(lambda match: require(match[1]), text)


def expand_field(name: object, text: str) -> str:
    """As `expand`. The value of a field that is named like a credential is a secret."""
    return expand(text, secret=bool(CREDENTIAL_FIELD.search(str(name))))


def expand_url(url: str) -> str:
    path, mark, query = url.partition("?")
    return check_url(expand(path) + mark + expand(query, secret=True))


def expand_headers(headers: dict[str, str]) -> dict[str, str]:
    expanded = {name: expand(value, secret=True) for name, value in headers.items()}
    declare_credentials(expanded)
    for name, value in expanded.items():
        if not (name + value).isprintable():
            raise NoslipError(f'The header "{name}" holds a line break or a control character.')
    return expanded
