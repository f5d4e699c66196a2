"""Checks on the answer's structure."""

from noslip.graders.base import Check, GraderContext, GraderOptions, verdict
from noslip.graders.values import parse_json
from noslip.records import Case, Output, Score


def is_json(options: GraderOptions, context: GraderContext) -> Check:
    def score(case: Case, output: Output) -> Score:
        try:
            parse_json(output.text)
        except ValueError as error:
            return verdict(False, f"is not JSON: {error}")
        return verdict(True, "is JSON")

    return Check(score)
