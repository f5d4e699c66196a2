"""A program in any language: the input as JSON on stdin, the answer on stdout."""

import asyncio
import json
import os
import shlex
import shutil
import signal
import tempfile
from contextlib import suppress
from typing import IO

from noslip.agents.base import Agent, AgentContext, AgentOptions
from noslip.agents.outputs import from_json
from noslip.agents.trial import Trial
from noslip.errors import AgentFailed, NoslipError, Unavailable
from noslip.records import Case, Output, to_json

EXIT_UNAVAILABLE = 75  # EX_TEMPFAIL
MAX_ANSWER_BYTES = 32 * 2**20
_STDERR_TAIL_BYTES = 4000


class CommandOptions(AgentOptions, frozen=True, kw_only=True):
    command: list[str] | str  # text is split into words; no shell runs


def command_agent(options: CommandOptions, context: AgentContext) -> Agent:
    words = shlex.split(options.command) if isinstance(options.command, str) else options.command
    name = next(iter(words), "")
    program = shutil.which(context.root / name if "/" in name or os.sep in name else name)
    if program is None:
        raise NoslipError(f'"{name}" is not a program that can be run. Check its path and mode.')

    async def answer(case: Case, trial: Trial) -> Output:
        variables = {"NOSLIP_SEED": str(trial.seed), "NOSLIP_REPEAT": str(trial.repeat)}
        # Files, not pipes: a child that the program leaves behind would hold a pipe open.
        with (
            tempfile.TemporaryFile() as stdin,
            tempfile.TemporaryFile() as stdout,
            tempfile.TemporaryFile() as stderr,
        ):
            stdin.write(to_json(case.input) + b"\n")
            stdin.seek(0)
            process = await asyncio.create_subprocess_exec(
                program,
                *words[1:],
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                cwd=context.root,
                env=os.environ | variables,
                start_new_session=True,
            )
            try:
                status = await process.wait()
            except asyncio.CancelledError:
                _kill(process)
                await process.wait()
                raise
            return _read_answer(status, stdout, stderr)

    files = [context.root / word for word in words if os.path.isfile(context.root / word)]  # noqa: PTH113
    return Agent(options, answer, files=[f for f in files if f.is_relative_to(context.root)])


def _kill(process: asyncio.subprocess.Process) -> None:
    with suppress(ProcessLookupError):
        if hasattr(os, "killpg"):
            os.killpg(process.pid, signal.SIGKILL)
        else:
            process.kill()


def _read_answer(status: int, stdout: IO[bytes], stderr: IO[bytes]) -> Output:
    if status:
        stderr.seek(max(0, stderr.seek(0, os.SEEK_END) - _STDERR_TAIL_BYTES))
        tail = stderr.read().decode(errors="replace").strip()
        message = f"exit status {status}" + (f": {tail.splitlines()[-1]}" if tail else "")
        raise Unavailable(message) if status == EXIT_UNAVAILABLE else AgentFailed(message, tail)
    if stdout.seek(0, os.SEEK_END) > MAX_ANSWER_BYTES:
        raise AgentFailed(f"the answer is over the limit of {MAX_ANSWER_BYTES // 2**20} MB")
    stdout.seek(0)
    text = stdout.read().decode("utf-8-sig", errors="replace").strip()
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return Output(text)
    return from_json(value)
