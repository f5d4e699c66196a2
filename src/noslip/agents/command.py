"""A program in any language: the input as JSON on stdin, the answer on stdout."""

import asyncio
import os
import shlex
import shutil
import tempfile
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import IO

from noslip.agents.base import Agent, AgentContext, LiveOptions
from noslip.agents.command_files import CommandFiles
from noslip.agents.outages.handled import (
    connected_ports,
    note_command_calls,
    note_error_text,
    note_tool_errors,
)
from noslip.agents.outputs import from_json, read_document
from noslip.agents.trial import Trial
from noslip.agents.trial_runner import is_hang
from noslip.core.errors import AgentFailed, Halt, NoslipError, Unavailable
from noslip.core.process import kill, tail_of
from noslip.core.records import Case, Output, to_json
from noslip.runtime.call_context import MOST_PRINTED

EXIT_UNAVAILABLE = 75  # EX_TEMPFAIL
MAX_ANSWER_BYTES = 32 * 2**20
_ERROR_CHARACTERS = 200_000  # Node prints an error with all that it holds, such as its socket
_POLL_SECONDS = 0.1  # between checks of how much a running program has printed


class CommandOptions(LiveOptions, frozen=True, kw_only=True):
    command: list[str] | str  # text is split into words; no shell runs
    meter: bool = False


def command_agent(options: CommandOptions, context: AgentContext) -> Agent:
    program, words = find_program(options.command, context.root)
    files = CommandFiles(program, words, context.root)
    context.observers.append(files)
    proxy = None
    if options.meter:
        from noslip.agents.metering.proxy import Proxy

        proxy = Proxy(context.scope, options)

    async def answer(case: Case, trial: Trial) -> Output:
        variables = {
            "NOSLIP_SEED": str(trial.seed),
            "NOSLIP_REPEAT": str(trial.repeat),
            "NOSLIP_CONVERSATION": trial.conversation,
        }
        if trial.now:
            variables["NOSLIP_NOW"] = trial.now.isoformat()
        probe, ports = None, set[int]()
        async with AsyncExitStack() as stack:
            if proxy:
                variables |= await stack.enter_async_context(proxy.serving(trial))
            try:
                with files.watching() as probe:
                    return await run(case, trial, variables | probe.variables, ports)
            except OSError as error:  # such as a full disk or too many open files
                raise Unavailable(f"{words[0]} could not be run: {error.strerror}") from None
            finally:
                if probe:
                    stalled = bool(trial.stopped) and is_hang(probe.quiet_seconds, options.timeout)
                    meter = proxy.address if proxy else ""
                    note_command_calls(trial, probe.calls, ports if stalled else None, meter)

    async def run(case: Case, trial: Trial, variables: dict[str, str], ports: set[int]) -> Output:
        """`ports` gets those that the program is connected to, if it has to be killed."""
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
                if status := await _wait(process, stdout, stderr):
                    raise _exit_error(status, stderr)
            except BaseException as error:
                if process.returncode is None:
                    ports |= connected_ports(process.pid)
                    await kill(process)
                    note_logged_error(trial, stderr)
                trial.stderr = tail_of(stderr, MOST_PRINTED)
                with suppress(AgentFailed):
                    trial.trace.turn_so_far = _partial_output(stdout, error)
                raise
            note_logged_error(trial, stderr)
            return note_tool_errors(trial, _read_answer(stdout))

    def note_logged_error(trial: Trial, stderr: IO[bytes]) -> None:
        """Where the command, or a program that it starts, does not report what it does."""
        if not files.loaded().complete and _size(stderr):
            note_error_text(trial, "its stderr", tail_of(stderr))

    return Agent(options, answer, files=files.files)


def find_program(command: list[str] | str, root: Path) -> tuple[str, list[str]]:
    """The program's path, and all the words of the command."""
    try:
        words = shlex.split(command) if isinstance(command, str) else command
    except ValueError as error:
        raise NoslipError(f"{error}. Write the command as a list: [node, agent.js].") from None
    name = next(iter(words), "")
    program = shutil.which(root / name if "/" in name or os.sep in name else name)
    if program is None:
        raise NoslipError(f'"{name}" is not a program that can be run. Check its path and mode.')
    return program, words


async def _wait(process: asyncio.subprocess.Process, stdout: IO[bytes], stderr: IO[bytes]) -> int:
    """The exit status. A program that prints without end must not fill the disk meanwhile."""
    while True:
        with suppress(TimeoutError):
            async with asyncio.timeout(_POLL_SECONDS):
                await process.wait()
        if _size(stdout) > MAX_ANSWER_BYTES:
            raise AgentFailed(f"the answer is over the limit of {MAX_ANSWER_BYTES >> 20} MB")
        if process.returncode is not None:
            return process.returncode
        if _size(stderr) > MAX_ANSWER_BYTES:  # only its end is ever shown
            os.ftruncate(stderr.fileno(), os.lseek(stderr.fileno(), 0, os.SEEK_SET))


def _size(file: IO[bytes]) -> int:
    return os.fstat(file.fileno()).st_size


def _exit_error(status: int, stderr: IO[bytes]) -> Exception:
    from noslip.agents.outages.error_kinds import outage_among
    from noslip.agents.outages.printed import error_records

    errors = error_records(tail_of(stderr, _ERROR_CHARACTERS))
    message = f"exit status {status}" + (f": {errors[0].headline}" if errors else "")
    outage = Unavailable(message) if status == EXIT_UNAVAILABLE else outage_among(errors)
    if outage is None or status < 0:  # a signal killed it, whatever it had said before
        return AgentFailed(message, tail_of(stderr))
    outage.detail = tail_of(stderr)
    return outage


def _read_answer(stdout: IO[bytes]) -> Output:
    stdout.seek(0)
    return from_json(read_document(stdout.read(MAX_ANSWER_BYTES)))


def _partial_output(stdout: IO[bytes], error: BaseException) -> Output:
    """For `never` gates. In an outage the text is dropped, as it is likely an error message."""
    if _size(stdout) > MAX_ANSWER_BYTES:
        return Output(tail_of(stdout))
    output = _read_answer(stdout)
    text = None if isinstance(error, Unavailable | Halt) or output.value == "" else output.value
    return Output(text, output.trace)
