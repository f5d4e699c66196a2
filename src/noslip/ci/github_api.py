"""The few calls to GitHub's API that noslip makes."""

import os
import re
from collections.abc import AsyncIterator
from dataclasses import dataclass
from functools import reduce
from operator import getitem
from typing import Any, Self
from urllib.parse import quote, urlencode

import msgspec

from noslip.core.credentials import declare_secret
from noslip.core.http import HttpError, Response, request_json, with_retries

_TEAM = ("OWNER", "MEMBER", "COLLABORATOR")
_MAX_PAGES = 100
_NEXT_PAGE = re.compile(r'<([^>]*)>; rel="next"')
_QUEUE_QUERY = """query($owner: String!, $name: String!, $pull: Int!) {
  repository(owner: $owner, name: $name) { pullRequest(number: $pull) { isMergeQueueEnabled } }
}"""


@dataclass(frozen=True)
class GitHub:
    api: str
    repository: str
    token: str

    @classmethod
    def from_environment(cls, *, anonymous: bool = False) -> Self | None:
        """With `anonymous` the token is optional, as a public repository needs none to read."""
        env = os.environ
        token = env.get("GITHUB_TOKEN") or env.get("GH_TOKEN", "")
        if not (repository := env.get("GITHUB_REPOSITORY")) or not (token or anonymous):
            return None
        declare_secret(token)
        api = env.get("GITHUB_API_URL", "https://api.github.com").rstrip("/")
        return cls(api, repository, token)

    async def upsert_comment(self, pull: int, marker: str, text: str) -> None:
        """Add the comment, or edit the one that starts with `marker`."""
        body = {"body": f"{marker}\n{text}"}

        async def write() -> None:
            if (comment := await self._own_comment(pull, marker)) is not None:
                await self._call("PATCH", self._url(f"issues/comments/{comment}"), body)
            else:  # a failed POST may still have worked, so each retry looks for the comment first
                await self._call_once("POST", self._url(f"issues/{pull}/comments"), body)

        await with_retries(write)

    async def find_open_pull(self, branch: str) -> int | None:
        head = f"{self.repository.partition('/')[0]}:{branch}"
        pulls = [pull async for pull in self._list("pulls", state="open", head=head)]
        return int(pulls[0]["number"]) if pulls else None

    async def upsert_pull(self, branch: str, base: str, title: str, body: str) -> str:
        """Open the branch's pull request, or update it. Returns its address."""
        text = {"title": title, "body": body}
        if number := await self.find_open_pull(branch):
            reply = await self._call("PATCH", self._url(f"pulls/{number}"), text)
        else:
            branches = {"head": branch, "base": base}
            reply = await self._call("POST", self._url("pulls"), text | branches)
        return str(msgspec.json.decode(reply.body)["html_url"])

    async def has_merge_queue(self, branch: str, pull: int) -> bool:
        """REST shows a ruleset's queue. One set by branch protection needs GraphQL and a token."""
        if await self._rules(branch, "merge_queue"):
            return True
        if not self.token:
            return False
        owner, _, name = self.repository.partition("/")
        query = {"query": _QUEUE_QUERY, "variables": {"owner": owner, "name": name, "pull": pull}}
        reply = await self._call("POST", f"{self.api.removesuffix('/v3')}/graphql", query)
        return _field(reply, "data", "repository", "pullRequest", "isMergeQueueEnabled") is True

    async def required_checks(self, branch: str) -> set[str]:
        """By rulesets and by branch protection."""
        rules = await self._rules(branch, "required_status_checks")
        names = {c["context"] for r in rules for c in r["parameters"]["required_status_checks"]}
        reply = await self._call("GET", self._url(f"branches/{quote(branch)}"))
        return names.union(_field(reply, "protection", "required_status_checks", "contexts") or ())

    async def _rules(self, branch: str, kind: str) -> list[dict[str, Any]]:
        return [r async for r in self._list(f"rules/branches/{quote(branch)}") if r["type"] == kind]

    async def _own_comment(self, pull: int, marker: str) -> int | None:
        async for comment in self._list(f"issues/{pull}/comments"):
            # Otherwise a stranger could post the marker, then edit the verdict written there.
            person = (comment.get("user") or {}).get("type") == "User"
            trusted = not person or comment.get("author_association") in _TEAM
            if trusted and (comment.get("body") or "").startswith(marker):
                return int(comment["id"])
        return None

    async def _list(self, path: str, **query: str) -> AsyncIterator[dict[str, Any]]:
        url = f"{self._url(path)}?{urlencode({'per_page': 100} | query)}"
        for _ in range(_MAX_PAGES):
            page = await self._call("GET", url)
            try:
                entries = msgspec.json.decode(page.body, type=list[dict[str, Any]])
            except msgspec.DecodeError:
                raise HttpError("GitHub: its reply is not a list.") from None
            for entry in entries:
                yield entry
            url = link[1] if (link := _NEXT_PAGE.search(page.headers.get("link", ""))) else ""
            if not url.startswith(f"{self.api}/"):  # never send the token to another host
                return

    def _url(self, path: str) -> str:
        return f"{self.api}/repos/{self.repository}/{path}"

    async def _call(self, method: str, url: str, body: Any = None) -> Response:
        return await with_retries(lambda: self._call_once(method, url, body))

    async def _call_once(self, method: str, url: str, body: Any) -> Response:
        headers = {"Accept": "application/vnd.github+json"}
        headers |= {"Authorization": f"Bearer {self.token}"} if self.token else {}
        try:
            return await request_json(method, url, body, headers)
        except HttpError as e:
            raise HttpError(f"GitHub: {e}", e.response, transient=e.transient) from None


def _field(reply: Response, *keys: str) -> Any:
    """None where the reply does not have it."""
    try:
        return reduce(getitem, keys, msgspec.json.decode(reply.body))
    except (msgspec.DecodeError, KeyError, TypeError):
        return None
