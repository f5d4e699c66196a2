"""What an agent may know of the sample that it is running, and where it records its steps."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import msgspec
from msgspec.structs import replace

from noslip.files import digest
from noslip.records import Chunk, ModelCall, Output, ToolCall, plain


class Recorder:
    """Collects a trace. What it holds survives a crash or a timeout."""

    def __init__(self) -> None:
        self.tool_calls: list[ToolCall] = []
        self.chunks: list[Chunk] = []
        self.model_calls: list[ModelCall] = []

    def tool_call(
        self, name: str, arguments: Any = None, result: Any = None, error: str | None = None
    ) -> None:
        self.tool_calls.append(ToolCall(name, plain(arguments), plain(result), error))

    def retrieved(self, chunks: Iterable[Chunk | str | dict[str, Any]]) -> None:
        self.chunks.extend(map(as_chunk, chunks))

    def added_to(self, output: Output) -> Output:
        """The output with what was recorded. The output's own account wins where it has one."""
        if not (self.tool_calls or self.chunks or self.model_calls):
            return output
        trace = replace(
            output.trace,
            tool_calls=output.trace.tool_calls or tuple(self.tool_calls),
            chunks=output.trace.chunks or tuple(self.chunks),
            model_calls=output.trace.model_calls or tuple(self.model_calls),
        )
        return replace(output, trace=trace)


def as_chunk(chunk: Chunk | str | dict[str, Any]) -> Chunk:
    if isinstance(chunk, dict):
        named = {"id": str(chunk["id"])} if chunk.get("id") is not None else {}
        return msgspec.convert(plain(chunk) | named, Chunk)
    return Chunk(chunk) if isinstance(chunk, str) else chunk


class Trial:
    """Passed to a Python agent that has a parameter named `trial`."""

    def __init__(self, case_id: str, repeat: int, run_seed: int) -> None:
        self.case_id, self.repeat = case_id, repeat
        self.trace = Recorder()
        self._run_seed = run_seed

    @cached_property
    def seed(self) -> int:
        """Fixed by the run's seed, the case and the repeat. It fits a signed 32-bit integer."""
        return int(digest([self._run_seed, self.case_id, self.repeat]), 16) % 2**31
