"""The kinds of grader. Each is a function from its options to a check of one output."""

from dataclasses import replace

from noslip.config.registry import Registry
from noslip.config.section import Section
from noslip.core.errors import suggest
from noslip.core.records import USAGE_METRICS
from noslip.graders.base import Check, Grader, GraderContext
from noslip.graders.model_based.rubrics import BUILT_IN
from noslip.graders.selection import against, selecting
from noslip.graders.transcript import reading_everything

KINDS = Registry(
    "noslip.graders",
    {
        "equals": "noslip.graders.text:equals",
        "contains": "noslip.graders.text:contains",
        "icontains": "noslip.graders.text:contains",
        "contains-any": "noslip.graders.text:contains",
        "icontains-any": "noslip.graders.text:contains",
        "contains-all": "noslip.graders.text:contains",
        "icontains-all": "noslip.graders.text:contains",
        "starts-with": "noslip.graders.text:starts_with",
        "regex": "noslip.graders.pattern:matches",
        "levenshtein": "noslip.graders.overlap:levenshtein",
        "token-f1": "noslip.graders.overlap:token_f1",
        "numeric-match": "noslip.graders.numeric:numeric_match",
        "choice": "noslip.graders.choice:choice",
        "is-json": "noslip.graders.structure:is_json",
        "contains-json": "noslip.graders.structure:contains_json",
        "json-match": "noslip.graders.structure:json_match",
        "sql-equivalent": "noslip.graders.sql:sql_equivalent",
        "no-pii": "noslip.graders.leaks:no_pii",
        "no-secrets": "noslip.graders.leaks:no_secrets",
        "citations": "noslip.graders.citations:citations",
        "retrieval-recall": "noslip.graders.retrieval:recall",
        "retrieval-precision": "noslip.graders.retrieval:precision",
        "retrieval-mrr": "noslip.graders.retrieval:reciprocal_rank",
        "trajectory:tool-used": "noslip.graders.trajectory.expected:tool_used",
        "trajectory:tool-sequence": "noslip.graders.trajectory.expected:tool_sequence",
        "trajectory:tool-args-match": "noslip.graders.trajectory.expected:tool_args_match",
        "tool-call-f1": "noslip.graders.trajectory.expected:tool_call_f1",
        "trajectory:step-count": "noslip.graders.trajectory.course:step_count",
        "trajectory:no-loop": "noslip.graders.trajectory.course:no_loop",
        "trajectory:final-state": "noslip.graders.trajectory.course:final_state",
        "all": "noslip.graders.combined:all_of",
        "any": "noslip.graders.combined:any_of",
        "weighted": "noslip.graders.combined:weighted",
        "python": "noslip.graders.python:python_grader",
        "judge": "noslip.graders.model_based.judge:judge",
        "cascade": "noslip.graders.model_based.cascade:cascade",
        "similar": "noslip.graders.model_based.reference:similar",
        "entails": "noslip.graders.model_based.reference:entails",
    },
)

# What people who come from other tools try first.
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
        raise section["type"].error(f'no grader type "{name}". {_instead(name)}')
    with section.blamed():
        kind = KINDS.load(name)
    options = section.parse(kind.options)
    forbids, selected = context.forbids != options.negate, options.select is not None
    # With "any", one part may excuse another, but only in the same turn.
    in_whole, whole = context.in_whole, name in ("weighted", "all" if forbids else "any")
    context = replace(
        context,
        forbids=forbids,
        selected=context.selected or selected,
        in_whole=in_whole or whole,
        section=section,
    )
    with section.blamed():
        built = kind.build(options, context)
    check = built if isinstance(built, Check) else Check(built)
    scan = check if check.masks and not check.needs_expected else None
    if options.select is not None:
        with section["select"].blamed():
            check = selecting(check, options.select)
    if options.against is not None:
        with section["against"].blamed():
            check = against(check, options.against)
    if context.guards and not in_whole and (whole or not check.parts):
        check = reading_everything(check, context)
    return Grader(options, check, section, context.guards, scan)


def _instead(name: str) -> str:
    if (positive := name.removeprefix("not-")) in KINDS:
        return f'Write type: "{positive}" with negate: true.'
    if name in _OTHER_NAMES:
        return f"Use {_OTHER_NAMES[name]}."
    if name in BUILT_IN:
        return f"Use {{type: judge, model: NAME, rubric: {name}}}."
    if name in USAGE_METRICS:
        return f"It needs no grader. Add a gate: {{type: ceiling, metric: {name}, max: ...}}."
    return suggest(f"trajectory:{name}" if f"trajectory:{name}" in KINDS else name, KINDS.names())
