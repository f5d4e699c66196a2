"""The errors in what a program printed as it died. Errors that it logged earlier do not count."""

import re
from dataclasses import replace
from itertools import pairwise, zip_longest

from noslip.agents.outages.error_kinds import ErrorRecord, outage_among
from noslip.agents.outages.network import StackLine

_LINE_CHARACTERS = 2000
_COLOUR = re.compile(r"\x1b\[[\d;]{0,20}m")

_GROUP_MARGIN = re.compile(r"^ {2,40}[|+](?: |$)")
# Python's or Rich's.
_TRACEBACK = re.compile(r"(?:Exception Group )?Traceback \(most recent call last\)(?::| ─)")
_CHAINED = ("During handling of the above exception", "The above exception was the direct cause")
_MEMBER = re.compile(r" *(?:\+-)?\+-+ (?:\d+|\.\.\.) -+")
_FRAME = re.compile(r'  File "(.*)", line \d+')
_EXCEPTION = re.compile(r"([A-Za-z_][\w.<>]*)(?:: ?(.*)|$)")

_NODE_FRAME = re.compile(r" {4}(?:at |\.\.\. \d+ lines matching)")
_NODE_ERROR = re.compile(r"(?<!\w)((?:[A-Z]\w*)?(?:Error|Exception))(?: \[(\w+)\])?(?:: (.*)|$)")
_NODE_CAUSE = re.compile(r" +\[?(?:cause|lastError|originalError)\]?: ")
_NODE_STATUS = re.compile(r"\b(?:status|statusCode|httpStatusCode): ([45]\d\d)\b")

_OUTERMOST = re.compile(r"in <module>$|runpy|^│")
_LOG_LEVEL = re.compile(r"\b(?:ERROR|WARNING|CRITICAL)\b")
_FATAL = re.compile(r"(?:fatal|error)\b", re.I)
# The rest of a message, and what the interpreter or a task runner adds.
_TRAILER = re.compile(
    r"\s|[\])}]|\[(?:SQL|parameters):|\(Background|For (?:more|further) info|npm |make\b|Unclosed "
    r"|(?:client_session|connections|connector): |.*(?:\wWarning: |\b(?:INFO|DEBUG)\b)"
)
# A line of nothing but these words says that the program ends, and not why.
_EXIT_NOTICE = re.compile(
    r"(?:[\W\d_]|\b(?:exit(?:ing|ed)?|abort(?:ing|ed)?|quitting|stopp(?:ing|ed)|terminat(?:ing|ed)"
    r"|giving up|shutting down|(?:good)?bye|done|finished|fatal|critical|error|failed|with|code"
    r"|status|now|the|agent|command|process|run|root|main|please|try again|later|see|above)\b)*+",
    re.I,
)


def error_records(stderr: str) -> list[ErrorRecord]:
    """The error that it died of comes first."""
    if "╭─" in stderr:  # Rich, which Typer uses, wraps a message after a space
        stderr = stderr.replace(" \n", " ")
    lines = [line[:_LINE_CHARACTERS].rstrip() for line in _COLOUR.sub("", stderr).splitlines()]
    if not lines:
        return []
    (python_at, python), (node_at, node) = _python(lines), _node(lines)
    if not (python or node):
        panic = next((line for line in reversed(lines) if line.startswith("panic: ")), None)  # Go's
        return [ErrorRecord(message=panic or _last_reason(lines) or lines[-1].strip())]
    if python_at > node_at:
        records, later = python, _last_reason(lines[python_at + 1 :])
        handled = _FATAL.match(later) or _was_logged(lines[:python_at])
    else:
        end = max((n for n, line in enumerate(lines) if _NODE_FRAME.match(line)), default=node_at)
        records, later = node, _last_reason(lines[end + 1 :])
        handled = not any(line.startswith("Node.js v") for line in lines[end:])
    repeats = any(r.message and r.message.partition("\n")[0] in later for r in records)
    return [ErrorRecord(message=later)] if later and handled and not repeats else records


def _last_reason(lines: list[str]) -> str:
    """The last line that gives a reason."""
    for line in reversed(lines):
        says_more = not (_EXIT_NOTICE.fullmatch(line) or _TRAILER.match(line))
        if says_more or (line is lines[-1] and outage_among([ErrorRecord(message=line)])):
            return line.strip()
    return ""


def _was_logged(lines: list[str]) -> bool:
    """The traceback that ends these lines starts where it was caught, or follows a log record."""
    starts = [n for n, line in enumerate(lines) if _TRACEBACK.search(line)]
    if "Exception Group" in "".join(lines[n] for n in starts):  # its members start anywhere
        starts = [n for n in starts if "Exception Group" in lines[n]]
    if not starts or not _OUTERMOST.search("".join(lines[starts[-1] + 1 :][:1])):
        return True
    first = next((n for n in reversed(starts) if not lines[max(n - 2, 0)].startswith(_CHAINED)), 0)
    return bool(first and _LOG_LEVEL.search(lines[first - 1]))


def _python(lines: list[str]) -> tuple[int, list[ErrorRecord]]:
    """The last traceback with those that are chained to it, and the line where it is."""
    chain: list[ErrorRecord] = []
    stack: list[StackLine] | None = None  # while a traceback is being read
    at, previous = -1, ""  # the line number of the last exception, and the last line with text
    chained = has_cause = ignored = False  # about the traceback that is being read
    for number, whole in enumerate(lines):
        line = _GROUP_MARGIN.sub("", whole)
        if line.startswith(_CHAINED) or _MEMBER.fullmatch(whole):
            unraised = _EXCEPTION.match(previous) if not chain or number - at > 2 else None
            if unraised and "." in unraised[1]:  # a cause without a traceback
                chain.append(_python_record(unraised, [], None))
            stack, chained, has_cause = [], True, line.startswith(_CHAINED)
        elif _TRACEBACK.search(line):
            if not chained:  # what goes wrong as the interpreter shuts down killed nothing
                ignored, has_cause = previous.startswith("Exception ignored"), False
                chain = chain if ignored else []
            stack, chained = [], False
        elif stack is not None and (frame := _FRAME.match(line)):
            stack.append(StackLine(frame[1].replace("\\", "/"), ""))
        elif stack and line.startswith(" "):
            stack[-1] = stack[-1]._replace(source=stack[-1].source or line)
        elif stack is not None and (found := _EXCEPTION.match(line)):
            if not ignored:
                cause = chain[-1] if has_cause and chain else None
                chain.append(_python_record(found, stack, cause))
                at = number
            stack, chained = None, False
        elif chain and not ignored and number - at < 5 and line.startswith("\t"):
            chain[-1] = replace(chain[-1], message=f"{chain[-1].message}\n{line}")
        previous = line or previous
    return at, chain[::-1]


def _python_record(
    line: re.Match[str], stack: list[StackLine], cause: ErrorRecord | None
) -> ErrorRecord:
    module, _, name = line[1].rpartition(".")
    return ErrorRecord(names=[name], message=line[2] or "", origin=module, stack=stack, cause=cause)


def _node(lines: list[str]) -> tuple[int, list[ErrorRecord]]:
    """The last error, which Node prints with its stack, its properties and its causes."""
    if (start := _node_start(lines)) is None:
        return -1, []
    block = lines[start:]
    causes = (n for n, line in enumerate(block) if n and _NODE_CAUSE.match(line))
    records = [_node_record(block[a:b]) for a, b in pairwise([0, *causes, len(block)])]
    return start, [replace(r, cause=cause) for r, cause in zip_longest(records, records[1:])]


def _node_start(lines: list[str]) -> int | None:
    backwards = range(len(lines) - 1, -1, -1)
    # An uncaught error follows the line that threw it, and Node ends with its version.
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


def _node_record(lines: list[str]) -> ErrorRecord:
    found = _NODE_ERROR.search(lines[0])
    names = [name for name in (found[2], found[1]) if name] if found else []
    is_frame = [line.lstrip().startswith("at ") for line in lines]
    first = is_frame.index(True) if any(is_frame) else 0
    after = list(zip(lines, is_frame, strict=True))[first:]
    properties = "\n".join(line for line, frame in after if not frame)
    status = None if "AssertionError" in names else _NODE_STATUS.search(properties)
    return ErrorRecord(
        names=names,
        message="\n".join([(found[3] or "") if found else lines[0].strip(), *lines[1:first]]),
        origin=" ".join(line for line, frame in after if frame and "node" in line),
        status=int(status[1]) if status else None,
        codes=properties,
    )
