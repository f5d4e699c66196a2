"""What a judge is shown of a sample, fenced so that none of it can pass for an instruction."""

import hashlib
from collections.abc import Callable, Iterable, Mapping

from noslip.core.records import Case, Output, ToolCall, as_text
from noslip.core.text import encodable
from noslip.graders.judging.rubrics import Part

# About 100,000 tokens. More is refused rather than cut, as the fault may be in the part left out.
MOST_CHARACTERS = 400_000


def retrieved(case: Case, output: Output) -> list[str]:
    """The passages that the agent reports, or else the case's `context`."""
    if output.trace.chunks:
        return [chunk.text for chunk in output.trace.chunks]
    given = case.get("context")
    return [as_text(part) for part in (given if isinstance(given, list) else [given]) if part]


def _numbered(lines: Iterable[str]) -> str:
    return "\n".join(f"[{number}] {line}" for number, line in enumerate(lines, 1))


def _call(call: ToolCall) -> str:
    outcome = f"error: {call.error}" if call.error else as_text(call.result) or "(no result)"
    return f"{call.name}({as_text(call.arguments)}) -> {outcome}"


def _passages(case: Case, output: Output) -> str:
    return _numbered(retrieved(case, output))


def _steps(case: Case, output: Output) -> str:
    """The tool calls, after the turns of a conversation if there was one."""
    spoken = [
        f"{message['role']}: {as_text(message['content'])}"
        for message in output.trace.messages
        if message.get("role") in ("user", "assistant") and message.get("content")
    ]
    turns = spoken if len(spoken) > 2 else []
    return "\n".join([*turns, _numbered(map(_call, output.trace.tool_calls)) or "(no tool calls)"])


_READERS: dict[Part, Callable[[Case, Output], str]] = {
    "input": lambda case, output: as_text(case.input),
    "reference": lambda case, output: as_text(case.expected),
    "context": _passages,
    "passages": _passages,
    "steps": _steps,
    "answer": lambda case, output: output.text or "(empty)",
}


def gather(parts: Iterable[Part], case: Case, output: Output) -> dict[str, str]:
    return {part: text for part in parts if (text := _READERS[part](case, output))}


def fenced(evidence: Mapping[str, str]) -> str:
    """The tags end in a hash of what they enclose, so no text can hold its own closing tag."""
    texts = {name: encodable(text) for name, text in evidence.items()}
    mark = hashlib.sha256("\0".join(texts.values()).encode()).hexdigest()[:12]
    return "\n\n".join(f"<{name}-{mark}>\n{text}\n</{name}-{mark}>" for name, text in texts.items())
