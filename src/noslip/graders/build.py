"""From a grader's section of the config to a `Grader`, with `select` and `against` applied."""

from collections.abc import Awaitable, Collection
from dataclasses import replace

from msgspec import Struct, structs

from noslip.config.section import Section
from noslip.core.errors import NoslipError, suggest
from noslip.core.json_path import ABSENT, Each, Step, follow, parse_path
from noslip.core.records import USAGE_METRICS, Case, Chunk, Output, Score, ToolCall, plain
from noslip.datasets.row import column_key
from noslip.graders.base import Check, Grader, GraderContext, unreadable
from noslip.graders.judging.rubrics import BUILT_IN
from noslip.graders.kinds import KINDS
from noslip.graders.transcript import TranscriptReader
from noslip.graders.values import data_or_text

# Other tools' names for graders, and what to use here.
_OTHER_NAMES = {
    "assert-set": '"all", "any" or "weighted"',
    "context-faithfulness": '"judge", with rubric: groundedness',
    "edit-distance": '"levenshtein"',
    "factuality": '"judge", with rubric: correctness',
    "json-schema": '"is-json", with the schema as its value',
    "llm-rubric": '"judge", with your sentence as its rubric',
}
_OF_OUTPUT = {"output": "value", "$": "value", "metadata": "metadata"}
_OF_TRACE = ("tool_calls", "chunks", "messages", "state")
_RECORDS: dict[str, type[Struct]] = {"tool_calls": ToolCall, "chunks": Chunk}


def build_grader(section: Section, context: GraderContext) -> Grader:
    name = section["type"].data
    if not isinstance(name, str):
        raise section.error("a grader needs a type, such as {type: equals}.")
    if name not in KINDS:
        raise section["type"].error(f'no grader type "{name}". {_advice(name)}')
    with section.blamed():
        kind = KINDS.load(name)
    options = section.parse(kind.options)
    forbids, selected = context.forbids != options.negate, options.select is not None
    # In these combinations one part can make up for another, so a `never` gate has to apply the
    # whole combination to each turn, and not each part separately.
    per_turn = name in ("weighted", "all" if forbids else "any")
    in_combination = context.in_combination
    context = replace(
        context,
        forbids=forbids,
        selected=context.selected or selected,
        in_combination=in_combination or per_turn,
        section=section,
    )
    with section.blamed():
        built = kind.build(options, context)
    check = built if isinstance(built, Check) else Check(built)
    scan = check if check.masks and not check.needs_expected else None
    if options.select is not None:
        with section["select"].blamed():
            check = _with_select(check, options.select)
    if options.against is not None:
        with section["against"].blamed():
            check = _with_against(check, options.against)
    if context.guards and not in_combination and (per_turn or not check.parts):
        check = replace(check, score=TranscriptReader(check, context).score)
    return Grader(options, check, section, context.guards, scan)


def build_part(section: Section, context: GraderContext, without: Collection[str] = ()) -> Grader:
    """A grader inside a combination or cascade. `without` are keys that belong to its parent."""
    own = {key: value for key, value in section.data.items() if key not in without}
    grader = build_grader(replace(section, data=own), context)
    return replace(grader, guards=False)  # only the parent can violate a `never` gate


def _advice(name: str) -> str:
    if (positive := name.removeprefix("not-")) in KINDS:
        return f'Write type: "{positive}" with negate: true.'
    if name in _OTHER_NAMES:
        return f"Use {_OTHER_NAMES[name]}."
    if name in BUILT_IN:
        return f"Use {{type: judge, model: NAME, rubric: {name}}}."
    if name in USAGE_METRICS:
        return f"It needs no grader. Add a gate: {{type: ceiling, metric: {name}, max: ...}}."
    return suggest(f"trajectory:{name}" if f"trajectory:{name}" in KINDS else name, KINDS.names())


def _with_select(check: Check, path: str) -> Check:
    root, *steps = parse_path(path.removeprefix("trace."))
    if not isinstance(root, str) or root not in (*_OF_OUTPUT, *_OF_TRACE):
        raise NoslipError(
            f"select starts with output, metadata, {', '.join(_OF_TRACE)}. For a field of the "
            f'answer, write "output{"." if isinstance(root, str) else ""}{path}".'
        )
    if root in _RECORDS and steps:
        _check_fields(root, steps)

    def score(case: Case, output: Output) -> Score | Awaitable[Score]:
        if root in _OF_OUTPUT:
            whole = getattr(output, _OF_OUTPUT[root])
        else:
            whole = plain(getattr(output.trace, root))
        if (part := follow(whole, steps, data_or_text)) is ABSENT:
            return unreadable(f"there is no {path}", check.bounds[0])
        return check.score(case, structs.replace(output, value=part))

    reads = (root,) if root in ("tool_calls", "chunks", "messages") else ()
    return replace(check, score=score, reads=(*check.reads, *reads))


def _check_fields(root: str, steps: list[Step]) -> None:
    """A misspelt field would select an empty list, which every check for leaks passes."""
    if isinstance(item := steps[0], str):
        raise NoslipError(f'{root} is a list. For a field of each item, write "{root}[*].{item}".')
    fields = _RECORDS[root].__struct_fields__
    for name in (item.field if isinstance(item, Each) else None, *steps[1:2]):
        if name is not None and name not in fields:
            raise NoslipError(f'the items of {root} have no "{name}". {suggest(name, fields)}')


def _with_against(check: Check, path: str) -> Check:
    root, *steps = parse_path(path)
    if not isinstance(root, str):
        raise NoslipError('against starts with a field of the case, as in "expected.tools".')
    field = column_key(root)

    def with_expected(case: Case) -> Case:
        part = follow(case.get(field), steps, data_or_text)
        return structs.replace(case, expected=None if part is ABSENT else part)

    return replace(
        check,
        score=lambda case, output: check.score(with_expected(case), output),
        applies=lambda case: check.applies_to(with_expected(case)),
        needs_expected=check.needs_expected and field == "expected",
        parts=[replace(part, check=_with_against(part.check, path)) for part in check.parts],
    )
