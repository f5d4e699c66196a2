"""Acting on a decision: the rollback, then the alerts. Each is recorded once it has succeeded."""

import asyncio
import os
import tempfile
import time
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Any

from noslip import alerts
from noslip.agents.command import find_program
from noslip.alerts.channel import Alert
from noslip.canary.options import Rollback
from noslip.config.project import Project
from noslip.core.ci_links import ci_links, repository_name
from noslip.core.environment import require_secret
from noslip.core.errors import NoslipError
from noslip.core.files import digest
from noslip.core.http import check_url, post_json
from noslip.core.masking import redact
from noslip.core.process import kill, tail_of
from noslip.core.records import plain, to_json
from noslip.core.text import clip, map_text, visible
from noslip.store.canary.results import Look, ResultTables

FORMAT = 1
ROLLBACK = "rollback"
_RETRY_SECONDS = 60

Payload = dict[str, Any]


class Actions:
    def __init__(
        self,
        project: Project,
        suite: str,
        rollback: Rollback | None,
        say: Callable[[str], None],
        *,
        alert: bool,
    ) -> None:
        """Raises if an action is misconfigured, so that this is known before a rollback is due."""
        self._project, self._suite, self._say = project, suite, say
        with project.section["canary"][ROLLBACK].blamed():
            self._rollback = _prepare_rollback(rollback, project.root) if rollback else None
        if alert:
            alerts.check_ready(project)
        entries = project.section["alerts"].items() if alert else []
        # Delivery is recorded by channel, so a retry goes only to those that failed.
        self._channels = {f"alert {digest(entry.data)}": n for n, entry in enumerate(entries)}
        self._task: asyncio.Task[None] | None = None
        self._last_key, self._last_try = "", 0.0

    def pending(self, results: ResultTables, look: Look) -> list[str]:
        rolls_back = self._rollback and look.verdict == "fail"
        targets = [*([ROLLBACK] if rolls_back else []), *self._channels] if look.decided else []
        return [target for target in targets if target not in results.delivered(look)]

    def start(self, results: ResultTables, look: Look) -> None:
        """In the background: a slow rollback must not stop the grading."""
        if self._task:
            if not self._task.done():
                return
            self._task.result()
        due = look.key != self._last_key or time.monotonic() > self._last_try + _RETRY_SECONDS
        if due and self.pending(results, look):
            self._last_key, self._last_try = look.key, time.monotonic()
            self._task = asyncio.create_task(self._deliver(results, look))

    async def finish(self, results: ResultTables, look: Look) -> None:
        """Wait for what was started, and act on the last look if that was not it."""
        if self._task:
            await self._task
        if look.key != self._last_key:
            await self._deliver(results, look)

    async def _deliver(self, results: ResultTables, look: Look) -> None:
        outcome = "Rolled back." if ROLLBACK in results.delivered(look) else ""
        for target in self.pending(results, look):
            if target == ROLLBACK and self._rollback:
                try:
                    await self._rollback(self._payload(look))
                    outcome, done = "Rolled back.", True
                except NoslipError as error:
                    outcome, done = f"The rollback failed: {error}", False
                self._say(outcome)
            else:
                alert = self._alert(look, outcome)
                deliveries = await alerts.send(self._project, alert, only=self._channels[target])
                for delivery in deliveries:
                    self._say(str(delivery))
                done = all(delivery.delivered for delivery in deliveries)
            if done:
                results.save_delivery(look, target)

    def _payload(self, look: Look) -> Payload:
        body = {"format": FORMAT, "suite": self._suite, **plain(look)}
        body["idempotency_key"] = body.pop("key")
        return dict(map_text(body, redact))

    def _alert(self, look: Look, outcome: str) -> Alert:
        failing = [gate for gate in look.gates if gate.verdict == "fail" and gate.blocking]
        lines = [f"{gate.title}: {gate.reason}" for gate in failing[:10]] or [look.reason]
        ended = "failed" if look.verdict == "fail" else "passed"
        return Alert(
            title=f"The canary of {self._suite} {ended}: {look.deployment}",
            verdict=look.verdict,
            key=f"{repository_name() or self._project.root.name}/canary/{self._suite}",
            idempotency_key=look.key,
            lines=tuple(filter(None, [*lines, outcome])),
            links=ci_links(),
            details=self._payload(look),
        )


def _prepare_rollback(options: Rollback, root: Path) -> Callable[[Payload], Awaitable[None]]:
    """The call that rolls back. It raises `NoslipError` if that fails."""
    if options.command is not None:
        program, words = find_program(options.command, root)
        return partial(_run_command, [program, *words[1:]], root, options.timeout)
    url = check_url(options.url or require_secret(options.url_env or ""))
    token = options.token_env and require_secret(options.token_env)
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    return lambda body: post_json(url, body, headers | {"Idempotency-Key": body["idempotency_key"]})


async def _run_command(command: list[str], root: Path, timeout: float, payload: Payload) -> None:
    """Text from traffic goes in its input and environment, never in its arguments."""
    env = os.environ | {
        f"NOSLIP_{name.upper()}": clip(visible(payload[name] or ""), 2000)
        for name in ("suite", "deployment", "previous", "reason", "idempotency_key")
    }
    # Files, not pipes: a child that the command leaves behind would hold a pipe open.
    with tempfile.TemporaryFile() as stdin, tempfile.TemporaryFile() as output:
        stdin.write(to_json(payload) + b"\n")
        stdin.seek(0)
        try:
            process = await asyncio.create_subprocess_exec(
                *command, stdin=stdin, stdout=output, stderr=output, cwd=root, env=env
            )
        except OSError as error:
            raise NoslipError(f"{error.strerror}.") from None
        try:
            status = await asyncio.wait_for(process.wait(), timeout)
        except TimeoutError:
            await kill(process)
            raise NoslipError(f"the command ran past its limit of {timeout:g} s.") from None
        if status:
            last_line = [clip(redact(line)) for line in tail_of(output).splitlines()[-1:]]
            raise NoslipError(": ".join([f"exit status {status}", *last_line]))
