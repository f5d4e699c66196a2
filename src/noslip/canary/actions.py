"""Acting on a decision: the rollback, then the alerts. Each is recorded once it has succeeded."""

import asyncio
import os
import tempfile
from collections.abc import Callable
from typing import Any

from noslip import alerts
from noslip.agents.command import find_program
from noslip.alerts.channel import Alert
from noslip.canary.options import Rollback
from noslip.config.project import Project
from noslip.core.ci_links import ci_links, repository_name
from noslip.core.environment import require_secret
from noslip.core.files import digest
from noslip.core.http import HttpError, check_url, post_json
from noslip.core.masking import redact
from noslip.core.process import kill, tail_of
from noslip.core.records import plain, to_json
from noslip.core.text import clip, map_text, visible
from noslip.store.canary.results import Look, ResultTables

FORMAT = 1
ROLLBACK = "rollback"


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
        self._project, self._suite, self._rollback, self._say = project, suite, rollback, say
        self._command: list[str] = []
        self._url, self._headers = "", {}
        with project.section["canary"][ROLLBACK].blamed():
            if rollback and rollback.command is not None:
                program, words = find_program(rollback.command, project.root)
                self._command = [program, *words[1:]]
            elif rollback:
                self._url = check_url(rollback.url or require_secret(rollback.url_env or ""))
                if rollback.token_env:
                    self._headers["Authorization"] = f"Bearer {require_secret(rollback.token_env)}"
        if alert:
            alerts.check_ready(project)
        entries = project.section["alerts"].items() if alert else []
        # Delivery is recorded by channel, so a retry goes only to those that failed.
        self._channels = {f"alert {digest(entry.data)}": n for n, entry in enumerate(entries)}

    def pending(self, results: ResultTables, look: Look) -> list[str]:
        rolls_back = self._rollback and look.verdict == "fail"
        targets = [*([ROLLBACK] if rolls_back else []), *self._channels] if look.decided else []
        return [target for target in targets if target not in results.delivered(look)]

    async def deliver(self, results: ResultTables, look: Look) -> None:
        outcome = "Rolled back." if ROLLBACK in results.delivered(look) else ""
        for target in self.pending(results, look):
            if target == ROLLBACK:
                roll_back = self._run_command if self._command else self._call_webhook
                problem = await roll_back(look)
                outcome = f"The rollback failed: {problem}" if problem else "Rolled back."
                self._say(outcome)
                done = not problem
            else:
                alert = self._alert(look, outcome)
                deliveries = await alerts.send(self._project, alert, only=self._channels[target])
                for delivery in deliveries:
                    self._say(str(delivery))
                done = all(delivery.delivered for delivery in deliveries)
            if done:
                results.save_delivery(look, target)

    def _payload(self, look: Look) -> dict[str, Any]:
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

    async def _call_webhook(self, look: Look) -> str:
        headers = self._headers | {"Idempotency-Key": look.key}
        try:
            await post_json(self._url, self._payload(look), headers)
        except HttpError as error:
            return str(error)
        return ""

    async def _run_command(self, look: Look) -> str:
        """Text from traffic goes in its input and environment, never in its arguments."""
        payload = self._payload(look)
        variables = {
            f"NOSLIP_{name.upper()}": clip(visible(payload[name] or ""), 2000)
            for name in ("suite", "deployment", "previous", "reason", "idempotency_key")
        }
        timeout = self._rollback.timeout if self._rollback else None
        # Files, not pipes: a child that the command leaves behind would hold a pipe open.
        with tempfile.TemporaryFile() as stdin, tempfile.TemporaryFile() as output:
            stdin.write(to_json(payload) + b"\n")
            stdin.seek(0)
            try:
                process = await asyncio.create_subprocess_exec(
                    *self._command,
                    stdin=stdin,
                    stdout=output,
                    stderr=output,
                    cwd=self._project.root,
                    env=os.environ | variables,
                )
            except OSError as error:
                return f"{error.strerror}."
            try:
                status = await asyncio.wait_for(process.wait(), timeout)
            except TimeoutError:
                await kill(process)
                return f"the command ran past its limit of {timeout:g} s."
            last_line = [clip(redact(line)) for line in tail_of(output).splitlines()[-1:]]
        return ": ".join([f"exit status {status}", *last_line]) if status else ""
