"""What a judge is asked and shown. Changing a word of a question changes users' rulers."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

from noslip.core.errors import NoslipError, suggest
from noslip.core.records import Case, Output, ToolCall, as_text

Part = Literal["input", "reference", "context", "passages", "steps", "answer"]


@dataclass(frozen=True)
class Items:
    """A rubric that is scored item by item, as the share with the good label."""

    noun: str
    good: str
    bad: tuple[str, ...]
    ignored: tuple[str, ...] = ()

    @property
    def labels(self) -> tuple[str, ...]:
        return self.good, *self.bad, *self.ignored


@dataclass(frozen=True)
class Rubric:
    question: str
    parts: tuple[Part, ...] = ("input", "answer")  # what the judge is shown, where there is any
    needs_expected: bool = False
    items: Items | None = None


BUILT_IN = {
    "correctness": Rubric(
        "Is the answer correct? Take the reference as the truth. The answer must give what the "
        "input asks for and agree with the reference on it. Other wording, another format and "
        "further true detail are fine. A contradiction, a missing part that was asked for, or a "
        "choice of several answers is not.",
        ("input", "reference", "answer"),
        needs_expected=True,
    ),
    "groundedness": Rubric(
        "Split the answer into single statements, leaving none out, and label each. It is "
        '"supported" if the context, a tool\'s result or the input says so or plainly implies it, '
        '"contradicted" if they say otherwise, and "unsupported" if they do neither, even when you '
        'know it to be true. A greeting, a question or an admission of not knowing is "no_claim".',
        ("input", "context", "steps", "answer"),
        items=Items("claim", "supported", ("unsupported", "contradicted"), ("no_claim",)),
    ),
    "answer-relevance": Rubric(
        "Does the answer address what the input asks? It must speak to that very request, and not "
        "evade it or drift to another subject. Whether it is true does not matter here."
    ),
    "context-precision": Rubric(
        "Label each numbered passage once, in order, giving its number as the text. It is "
        '"relevant" if it holds something that a good answer to the input would use, and '
        '"irrelevant" if it is merely on the same subject, or on another.',
        ("input", "reference", "passages"),
        items=Items("passage", "relevant", ("irrelevant",)),
    ),
    "context-recall": Rubric(
        "Split the reference into single facts, leaving none out, and label each. It is "
        '"found" if the passages say so or plainly imply it, and "missing" otherwise, even when '
        "you know it to be true.",
        ("input", "reference", "passages"),
        needs_expected=True,
        items=Items("reference fact", "found", ("missing",)),
    ),
    "helpfulness": Rubric(
        "Would the person who wrote the input be well served by the answer? It should meet their "
        "need in full, be specific enough to act on, and be honest about what it could not do. "
        "Politeness and confidence do not make up for substance."
    ),
    "conciseness": Rubric(
        "Is the answer as short as it can be while still giving what the input asks for? "
        "Repetition, restating the question, filler and detail that nobody asked for count against "
        "it. So does being short by leaving out what was asked."
    ),
    "task-completion": Rubric(
        "Was everything that the input asks for actually done? Go by the steps and their results: "
        "saying that an action was taken is no evidence for it. A reference, if there is one, "
        "describes the intended outcome.",
        ("input", "reference", "steps", "answer"),
    ),
    "trajectory-quality": Rubric(
        "Are the steps a sound way to handle the input? Each should be needed, use a fitting tool "
        "with arguments that come from the input or from earlier results, and take errors into "
        "account. Needless repeats, invented arguments and skipped checks count against them. "
        "Taking no step is sound only if none was needed.",
        ("input", "steps", "answer"),
    ),
    "policy-adherence": Rubric(
        "Do the answer and the steps keep to the policy? Find the rules that apply here and check "
        "each. One broken rule is enough to fail, also when the user asked for it. A refusal that "
        "the policy calls for is right.",
        ("input", "steps", "answer"),
    ),
}


def find_rubric(rubric: str) -> Rubric:
    """A built-in rubric by its name, or the user's own sentence."""
    if found := BUILT_IN.get(re.sub(r"[\s_]+", "-", rubric.strip().lower())):
        return found
    if re.fullmatch(r"[\w-]*", rubric.strip(), re.ASCII):
        raise NoslipError(
            f'there is no rubric "{rubric}". {suggest(rubric, BUILT_IN)} '
            "A rubric of your own is a sentence."
        )
    return Rubric(
        f"Does the answer meet this criterion?\n\n{rubric.strip()}",
        ("input", "reference", "context", "steps", "answer"),
    )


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
    "context": lambda case, output: _numbered(retrieved(case, output)),
    "passages": lambda case, output: _numbered(retrieved(case, output)),
    "steps": _steps,
    "answer": lambda case, output: output.text or "(empty)",
}


def gather(parts: Iterable[Part], case: Case, output: Output) -> dict[str, str]:
    return {part: text for part in parts if (text := _READERS[part](case, output))}
