"""From a grader's section of the config to a `Grader`, with its shared options applied."""

from collections.abc import Collection
from dataclasses import replace

from noslip.config.section import Section
from noslip.core.errors import suggest
from noslip.core.records import USAGE_METRICS
from noslip.graders.base import Check, Grader, GraderContext
from noslip.graders.judging.rubrics import BUILT_IN
from noslip.graders.kinds import KINDS
from noslip.graders.selection import with_against, with_select
from noslip.graders.transcript import with_transcript

# Other tools' names for graders, and what to use here.
_OTHER_NAMES = {
    "assert-set": '"all", "any" or "weighted"',
    "context-faithfulness": '"judge", with rubric: groundedness',
    "edit-distance": '"levenshtein"',
    "factuality": '"judge", with rubric: correctness',
    "json-schema": '"is-json", with the schema as its value',
    "llm-rubric": '"judge", with your sentence as its rubric',
}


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
            check = with_select(check, options.select)
    if options.against is not None:
        with section["against"].blamed():
            check = with_against(check, options.against)
    if context.guards and not in_combination and (per_turn or not check.parts):
        check = with_transcript(check, context)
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
