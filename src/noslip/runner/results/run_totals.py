"""What is kept in memory of finished samples, beside their scores: counts, costs and causes."""

import math
import re
from typing import Literal

from msgspec.structs import replace

from noslip.core.records import Failure, Sample
from noslip.core.results import FailureGroup
from noslip.core.text import clip

_MOST_GROUPS = 50
_CASES_NAMED = 5
_VARYING = re.compile(r"""'[^']*'|"[^"]*"|0x[0-9a-f]+|\d+""")


class RunTotals:
    def __init__(self) -> None:
        self.spent_usd = 0.0
        self.incomplete = 0
        self.models: set[str] = set()  # served to the agent
        self.model_calls = self.cached_model_calls = 0
        self._worst: dict[tuple[str, str], tuple[float, str]] = {}
        self._causes: dict[tuple[str, ...], FailureGroup] = {}

    def add(self, sample: Sample, *, held_out: bool) -> None:
        """The last try at a sample, as it was stored."""
        self.spent_usd += sample.spent_usd
        self.incomplete += not sample.complete
        if not sample.output.trace.model_calls:  # then the answer counts as one call
            self.model_calls += 1
            self.cached_model_calls += sample.cached
        for call in sample.output.trace.model_calls:
            self.models.add(call.model)
            self.model_calls += 1
            self.cached_model_calls += call.cached
        case = None if held_out else sample.case
        if (failure := sample.failure) and sample.outcome != "scored":
            self._count(sample.outcome, failure, case)
        for name, score in sample.scores.items():
            if score.violated:
                self._worst[sample.case, name] = -math.inf, score.reason[:300]
            elif sample.outcome == "unmeasured":
                continue
            elif score.status == "unmeasured":
                unscored = Failure("", f"{name}: {score.reason or 'no score'}")
                self._count("unmeasured", unscored, case)
            elif score.value is not None and score.value != 1:
                known = self._worst.get((sample.case, name))
                if known is None or score.value < known[0]:
                    reason = failure.message if failure else score.reason
                    self._worst[sample.case, name] = score.value, reason[:300]

    def _count(
        self, outcome: Literal["crashed", "unmeasured"], failure: Failure, case: str | None
    ) -> None:
        # One fault raises the same message from the same place, with each case's own values in it.
        message, detail = failure.message, failure.detail
        place = "\n".join(detail.split("\n")[: failure.printed_at]).rstrip()[-1000:]
        key = outcome, _VARYING.sub("", message[:200]), _VARYING.sub("", place)
        if key not in self._causes and len(self._causes) >= _MOST_GROUPS:
            key, message, detail = (outcome, "", ""), "other causes", ""
        group = self._causes.get(key) or FailureGroup(outcome, clip(message, 500), detail, 0, ())
        cases = group.cases
        if case and len(cases) < _CASES_NAMED:
            cases = tuple(sorted({*cases, case}))
        self._causes[key] = replace(group, count=group.count + 1, cases=cases)

    def reason(self, case: str, metric: str) -> str:
        """What the grader said of the case's worst sample."""
        return clip(self._worst.get((case, metric), (0, ""))[1], 200)

    def failures(self) -> tuple[FailureGroup, ...]:
        return tuple(sorted(self._causes.values(), key=lambda group: -group.count))
