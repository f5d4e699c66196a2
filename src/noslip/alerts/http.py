"""Until its caller has moved to `noslip.core.http`."""

from typing import Any, NamedTuple

from noslip.core.http import HttpError, post_json


class _Posted(NamedTuple):
    problem: str


async def post(url: str, payload: Any, headers: dict[str, str]) -> _Posted:
    try:
        await post_json(url, payload, headers)
    except HttpError as error:
        return _Posted(problem=str(error))
    return _Posted(problem="")
