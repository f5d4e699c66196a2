"""The clues in what a program printed as it died. Errors that it logged earlier do not count."""

import re
from dataclasses import replace
from itertools import zip_longest

from noslip.agents.outages.network import Place
from noslip.agents.outages.signs import Clue

_LINE_CHARACTERS = 2000
_COLOUR = re.compile(r"\x1b\[[\d;]{0,20}m")

_GROUP_MARGIN = re.compile(r"^ {2,40}[|+](?: |$)")
_TRACEBACK = re.compile(r"(?:Exception Group )?Traceback \(most recent call last\):")
_CHAINED = ("During handling of the above exception", "The above exception was the direct cause")
_MEMBER = re.compile(r" *(?:\+-)?\+-+ (?:\d+|\.\.\.) -+")
_FRAME = re.compile(r'  File "(.*)", line \d+')
_EXCEPTION = re.compile(r"([A-Za-z_][\w.<>]*)(?:: ?(.*)|$)")

_NODE_FRAME = re.compile(r" {4}(?:at |\.\.\. \d+ lines matching)")
_NODE_ERROR = re.compile(r"(?<!\w)((?:[A-Z]\w*)?(?:Error|Exception))(?: \[(\w+)\])?(?:: (.*)|$)")
_NODE_CAUSE = re.compile(r" +\[?(?:cause|lastError|originalError)\]?: ")
_NODE_STATUS = re.compile(r"\b(?:status|statusCode|httpStatusCode): ([45]\d\d)\b")


def clues_in(stderr: str) -> list[Clue]:
    """The error that it died of comes first."""
    lines = [line[:_LINE_CHARACTERS].rstrip() for line in _COLOUR.sub("", stderr).splitlines()]
    (python_at, python), (node_at, node) = _python(lines), _node(lines)
    if python or node:
        return python if python_at > node_at else node
    panic = next((line for line in reversed(lines) if line.startswith("panic: ")), None)  # Go's
    return [Clue(message=panic or lines[-1].strip())] if lines else []


def _python(lines: list[str]) -> tuple[int, list[Clue]]:
    """The last traceback with those that are chained to it, and the line where it is."""
    chain: list[Clue] = []
    stack: list[Place] | None = None  # while a traceback is being read
    at, joined, ignored, caused, earlier = -1, False, False, False, ""
    for number, whole in enumerate(lines):
        line = _GROUP_MARGIN.sub("", whole)
        if line.startswith(_CHAINED) or _MEMBER.fullmatch(whole):
            unraised = _EXCEPTION.match(earlier) if not chain or number - at > 2 else None
            if unraised and "." in unraised[1]:  # a cause without a traceback
                chain.append(_python_clue(unraised, [], None))
            stack, joined, caused = [], True, line.startswith(_CHAINED)
        elif _TRACEBACK.search(line):
            if not joined:  # what goes wrong as the interpreter shuts down killed nothing
                ignored, caused = earlier.startswith("Exception ignored"), False
                chain = chain if ignored else []
            stack, joined = [], False
        elif stack is not None and (frame := _FRAME.match(line)):
            stack.append(Place(frame[1].replace("\\", "/"), ""))
        elif stack and line.startswith(" "):
            stack[-1] = stack[-1]._replace(source=stack[-1].source or line)
        elif stack is not None and (found := _EXCEPTION.match(line)):
            if not ignored:
                chain.append(_python_clue(found, stack, chain[-1] if caused and chain else None))
                at = number
            stack, joined = None, False
        elif chain and not ignored and number - at < 5 and line.startswith("\t"):
            chain[-1] = replace(chain[-1], message=f"{chain[-1].message}\n{line}")
        earlier = line or earlier
    return at, chain[::-1]


def _python_clue(line: re.Match[str], stack: list[Place], cause: Clue | None) -> Clue:
    module, _, name = line[1].rpartition(".")
    return Clue(names=[name], message=line[2] or "", origin=module, stack=stack, cause=cause)


def _node(lines: list[str]) -> tuple[int, list[Clue]]:
    """The last error, which Node prints with its stack, its properties and its causes."""
    if (start := _node_start(lines)) is None:
        return -1, []
    block = lines[start:]
    starts = [0, *(n for n, line in enumerate(block) if n and _NODE_CAUSE.match(line))]
    ends = [*starts[1:], len(block)]
    clues = [_node_clue(block[a:b]) for a, b in zip(starts, ends, strict=True)]
    return start, [replace(clue, cause=cause) for clue, cause in zip_longest(clues, clues[1:])]


def _node_start(lines: list[str]) -> int | None:
    backwards = range(len(lines) - 1, -1, -1)
    # An uncaught error follows the line that threw it, and Node signs off with its version.
    if any(line.startswith("Node.js v") for line in lines):
        caret = next((n for n in backwards if set(lines[n].strip()) == {"^"}), None)
        if caret is not None:
            return next((n for n in range(caret + 1, len(lines)) if lines[n]), None)
    end = next((n for n in backwards if _NODE_FRAME.match(lines[n])), 0)
    while end and _NODE_FRAME.match(lines[end]):
        end -= 1
    if not lines[end + 1 :] or not _NODE_FRAME.match(lines[end + 1]):
        return None
    for number in range(end, -1, -1):  # its message may have several lines
        if _NODE_FRAME.match(lines[number]):
            break
        if _NODE_ERROR.search(lines[number]):
            return number
    return end


def _node_clue(lines: list[str]) -> Clue:
    found = _NODE_ERROR.search(lines[0])
    names = [name for name in (found[2], found[1]) if name] if found else []
    is_frame = [line.lstrip().startswith("at ") for line in lines]
    first = is_frame.index(True) if any(is_frame) else 0
    after = list(zip(lines, is_frame, strict=True))[first:]
    properties = "\n".join(line for line, frame in after if not frame)
    status = None if "AssertionError" in names else _NODE_STATUS.search(properties)
    return Clue(
        names=names,
        message="\n".join([(found[3] or "") if found else lines[0].strip(), *lines[1:first]]),
        origin=" ".join(line for line, frame in after if frame and "node" in line),
        status=int(status[1]) if status else None,
        codes=properties,
    )
