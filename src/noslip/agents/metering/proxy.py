"""A loopback server behind the SDKs' base-URL variables.

Each sample gets an address with a secret of its own, which says whose a call is and works only
while that sample runs. The proxy holds no key: it passes on the one that the agent sends.
"""

import asyncio
import os
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from noslip.agents.base import LiveOptions
from noslip.agents.metering.meter import Meter, client_headers, without_default_keys
from noslip.agents.trial import Trial
from noslip.core.http import MAX_BODY_BYTES, HttpRequest, check_url
from noslip.providers.adapters import PROVIDERS
from noslip.run_scope import RunScope


class Proxy:
    def __init__(self, scope: RunScope, options: LiveOptions) -> None:
        self._scope, self._meter = scope, Meter(scope.models, options)
        self._upstream = {n: check_url(p.default_url()).rstrip("/") for n, p in PROVIDERS.items()}
        self._trials: dict[str, Trial] = {}
        self.address = ""  # host and port, once it has started
        self._starting = asyncio.Lock()

    @asynccontextmanager
    async def serving(self, trial: Trial) -> AsyncIterator[dict[str, str]]:
        """Yields the environment variables that send this sample's calls here."""
        with trial.attempt.clock.paused():
            async with self._starting:
                self.address = self.address or await self._start()
        token = secrets.token_urlsafe(24)
        variables = {
            p.url_variable: f"http://{self.address}/{token}/{n}" for n, p in PROVIDERS.items()
        }
        direct = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
        direct = f"{direct},127.0.0.1" if direct else "127.0.0.1"
        self._trials[token] = trial
        try:
            with self._meter.relaying(trial):
                yield variables | {"NO_PROXY": direct, "no_proxy": direct}
        finally:
            del self._trials[token]

    async def _start(self) -> str:
        application = web.Application(client_max_size=MAX_BODY_BYTES)
        application.router.add_route("*", "/{token}/{provider}/{path:.*}", self._handle)
        runner = web.AppRunner(application, access_log=None, shutdown_timeout=0.1)
        await runner.setup()
        self._scope.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        return f"127.0.0.1:{runner.addresses[0][1]}"

    async def _handle(self, request: web.Request) -> web.Response:
        _, token, provider, rest = request.raw_path.split("/", 3)
        trial = self._trials.get(token)
        if trial is None or provider not in self._upstream or (relay := trial.relay) is None:
            raise web.HTTPForbidden(text="This proxy serves only the samples of a running suite.")
        try:
            body = await request.read()
        except ConnectionError:  # the agent was killed as it wrote
            raise web.HTTPBadRequest from None
        url = f"{self._upstream[provider]}/{rest}"
        outgoing = HttpRequest(url, dict(request.headers), body or None, method=request.method)
        response = await asyncio.wrap_future(relay(without_default_keys(outgoing)))
        headers = client_headers(response)
        return web.Response(status=response.status, headers=headers, body=response.body)
