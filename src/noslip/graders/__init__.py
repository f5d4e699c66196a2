"""The kinds of grader. Each is a function from its options to a check of one output."""

from noslip.config.registry import Registry
from noslip.config.section import Section
from noslip.errors import suggest
from noslip.graders import modelled
from noslip.graders.base import Check, Grader, GraderContext

KINDS = Registry(
    "noslip.graders",
    {
        "equals": "noslip.graders.text:equals",
        "contains": "noslip.graders.text:contains",
        "icontains": "noslip.graders.text:icontains",
        "regex": "noslip.graders.pattern:matches",
        "is-json": "noslip.graders.structure:is_json",
        "python": "noslip.graders.python:python_grader",
        **modelled.KINDS,
    },
)


def build_grader(section: Section, context: GraderContext) -> Grader:
    name = section.entries().get("type", section["type"]).data
    if not isinstance(name, str):
        raise section.error("a grader needs a type, such as {type: equals}.")
    if name not in KINDS:
        raise section["type"].error(f'no grader type "{name}". {suggest(name, KINDS.names())}')
    with section.blamed():
        kind = KINDS.load(name)
        options = section.parse(kind.options)
        built = kind.build(options, context)
    return Grader(options, built if isinstance(built, Check) else Check(built), section.data)
