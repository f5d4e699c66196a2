"""A JSON request that is tried again while the other end may recover."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import aiohttp
import msgspec

from noslip import __version__
from noslip.core.masking import redact
from noslip.core.text import clip

PAUSES: tuple[float, ...] = (1, 4, 15)  # seconds before each further try
_LONGEST_PAUSE = 60  # that a Retry-After header can ask for
_TIMEOUT = aiohttp.ClientTimeout(total=15)
_LARGEST_REPLY = 32 * 2**20  # a page of 100 full-size GitHub comments fits


@dataclass(frozen=True)
class Response:
    status: int | None  # None when there was no answer
    body: bytes = b""
    problem: str = ""  # empty on success; never holds the address
    next_page: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict)

    @property
    def ok(self) -> bool:
        return not self.problem

    @property
    def transient(self) -> bool:
        throttled = self.status == 403 and "Retry-After" in self.headers  # GitHub's way
        return self.status is None or self.status in (408, 429) or self.status >= 500 or throttled


async def post(url: str, payload: Any, headers: Mapping[str, str] | None = None) -> Response:
    """Raises nothing: look at `ok` and `problem`."""
    return await request("POST", url, payload, headers)


async def request(
    method: str,
    url: str,
    payload: Any = None,
    headers: Mapping[str, str] | None = None,
    *,
    retry: bool = True,
) -> Response:
    body = None if payload is None else msgspec.json.encode(payload)
    sent = {"Content-Type": "application/json", "User-Agent": f"noslip/{__version__}"}
    async with aiohttp.ClientSession(
        timeout=_TIMEOUT, headers=sent | dict(headers or {}), trust_env=True
    ) as session:
        response = await _try(session, method, url, body)
        for pause in PAUSES if retry else ():
            if not response.transient:
                break
            await wait_to_retry(response, pause)
            response = await _try(session, method, url, body)
    return response


async def wait_to_retry(response: Response, pause: float) -> None:
    asked = response.headers.get("Retry-After", "")
    await asyncio.sleep(min(int(asked), _LONGEST_PAUSE) if asked.isdecimal() else pause)


async def _try(
    session: aiohttp.ClientSession, method: str, url: str, body: bytes | None
) -> Response:
    try:
        # A followed redirect turns a POST into a GET, whose 200 would pass for a delivery.
        async with session.request(method, url, data=body, allow_redirects=False) as reply:
            content = bytearray()
            async for chunk in reply.content.iter_any():
                content += chunk
                if len(content) > _LARGEST_REPLY:
                    break
    except TimeoutError:
        return Response(None, problem=f"no answer within {_TIMEOUT.total:g} s.")
    except ValueError:
        return Response(0, problem="the address or a header is not valid.")
    except aiohttp.ClientError as error:  # its message would quote the address
        return Response(None, problem=f"the connection failed ({type(error).__name__}).")
    problem = ""
    if not 200 <= reply.status < 300:
        said = redact(content[:2000].decode(errors="replace"))
        said = said.replace(reply.url.raw_path_qs, "") if len(reply.url.path) > 1 else said
        problem = f"HTTP {reply.status} {clip(said, 200)}".strip()
    following = reply.links.get("next")
    next_page = str(following["url"]) if following else None
    return Response(reply.status, bytes(content), problem, next_page, reply.headers)
