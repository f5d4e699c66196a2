"""Whether every source that an answer cites is among the chunks that were retrieved."""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import Annotated

from msgspec import Meta

from noslip.core.records import Case, Chunk, Output, Score, as_text
from noslip.core.text import plural, some
from noslip.graders.base import Check, GraderContext, GraderOptions, verdict
from noslip.graders.kinds.regex_match import TimeLimit, compiled

_CODE = re.compile(r"```.*?```|`[^`\n]*`", re.DOTALL)
_BRACKETS = re.compile(r"[\[【]\^?([^\[\]【】\n]{1,200})[\]】](\()?")
_NOT_CITATIONS = {"", "x", "sic", "...", "…", "masked"}
_LEAD_IN = re.compile(r"(?i)(?:sources?|doc(?:ument)?|ref|id|chunk)(?::\s*|\s+)")


class CitationOptions(GraderOptions, frozen=True, kw_only=True):
    pattern: str | None = None  # its first group is the source; default: square brackets
    min: Annotated[int, Meta(ge=0)] = 1
    timeout: Annotated[float, Meta(gt=0)] = 1.0


def citations(options: CitationOptions, context: GraderContext) -> Check:
    pattern = None if options.pattern is None else compiled(options.pattern)
    limit = TimeLimit(options.timeout)

    async def score(case: Case, output: Output) -> Score:
        known, text = _names(output.trace.chunks), output.text
        if pattern:
            found = await limit.run(lambda seconds: list(pattern.finditer(text, timeout=seconds)))
            cited = {match[min(pattern.groups, 1)] or "" for match in found}
        elif isinstance(output.value, list | tuple):
            cited = set(map(as_text, output.value))
        else:
            cited = set(_bracketed(text, known))
        if invented := sorted(cited - known):
            among = plural(len(output.trace.chunks), "retrieved chunk")
            return verdict(False, f"cites {some(invented)}, not among the {among}")
        if len(cited) < options.min:
            return verdict(False, f"cites {plural(len(cited), 'source')}, under {options.min}")
        return verdict(True, f"cites {plural(len(cited), 'source')}, all retrieved")

    return Check(score)


def _names(chunks: Sequence[Chunk]) -> set[str]:
    """A chunk is cited by its id, or by its place from 1 unless ids are numbers themselves."""
    ids = {chunk.id for chunk in chunks if chunk.id is not None}
    if any(name.isdigit() for name in ids):
        return ids
    return ids | {str(place) for place in range(1, len(chunks) + 1)}


def _bracketed(text: str, known: Collection[str]) -> Iterator[str]:
    for inside, linked in _BRACKETS.findall(_CODE.sub(" ", text)):
        if inside in known:
            yield inside
        elif not linked or inside.isdigit():  # the words of a link are no citation
            for part in map(str.strip, re.split("[,;]", inside)):
                name = part if part in known else _LEAD_IN.sub("", part, count=1)
                if name not in known and (span := re.fullmatch(r"(\d\d?)[-\u2013](\d\d?)", name)):
                    yield from map(str, range(int(span[1]), int(span[2]) + 1))
                elif name in known or name.lower() not in _NOT_CITATIONS:
                    yield name
