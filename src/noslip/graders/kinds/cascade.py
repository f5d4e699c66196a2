"""`cascade`: cheap stages settle what they are sure of, and the judge gets the rest.

A random share of the settled samples is judged all the same. Such a sample's `correction` is the
judge's score minus the stage's, divided by that share. It makes the mean an unbiased estimate of
what judging everything would give.
"""

import dataclasses
from collections import Counter
from collections.abc import Iterator
from typing import Annotated, Any

from msgspec import Meta
from msgspec.structs import replace

from noslip.config.section import Options, Section
from noslip.core.records import USAGE_METRICS, Case, Output, Score
from noslip.core.results import Notice
from noslip.core.text import plural
from noslip.graders.base import Check, Grader, GraderContext, GraderOptions, composite, merged
from noslip.graders.build import build_part
from noslip.stats.level import wilson

_TOLERATED_ERROR = 0.02  # of the stages; a regression gate's default `min_effect`


class CascadeOptions(GraderOptions, frozen=True, kw_only=True):
    stages: Annotated[list[dict[str, Any]], Meta(min_length=1)]
    judge: dict[str, Any]
    audit: Annotated[float, Meta(ge=0, le=1)] = 0.04


class Confidence(Options, frozen=True, kw_only=True):
    """The keys that a stage has beside its grader's. With neither, only full marks are settled."""

    pass_at: float | None = None
    fail_at: float | None = None

    def settles(self, score: Score) -> bool | None:
        """A pass, a fail, or None for the next stage to decide."""
        if score.value is None:
            return None
        if self.pass_at is not None and score.value >= self.pass_at:
            return True
        return False if self.fail_at is not None and score.value <= self.fail_at else None


def _stage(section: Section, context: GraderContext) -> tuple[Grader, Confidence]:
    keys = Confidence.__struct_fields__
    grader = build_part(section, context, without=keys)
    given = {k: v for k, v in section.data.items() if k in keys}
    limits = dataclasses.replace(section, data=given).parse(Confidence)
    low, high = grader.check.bounds
    pass_at, fail_at = high if limits == Confidence() else limits.pass_at, limits.fail_at
    if pass_at is not None and not low < pass_at <= high:
        raise section["pass_at"].error(f'"pass_at" must be above {low:g} and at most {high:g}.')
    if fail_at is not None and not low <= fail_at < (top := high if pass_at is None else pass_at):
        raise section["fail_at"].error(f'"fail_at" must be at least {low:g} and below {top:g}.')
    return grader, Confidence(pass_at=pass_at, fail_at=fail_at)


def cascade(options: CascadeOptions, context: GraderContext) -> Check:
    stages = [_stage(entry, context) for entry in context.section["stages"].items()]
    section = dataclasses.replace(context.section["judge"], data={"type": "judge"} | options.judge)
    judge = build_part(section, context)
    built = _Cascade(stages, judge, options.audit, context)
    audit = options.audit if options.audit and not context.guards else None
    whole = Check(
        built.score,
        needs_expected=judge.check.needs_expected,
        bounds=judge.check.bounds,
        applies=judge.applies_to,
        content=[[limits.pass_at, limits.fail_at] for _, limits in stages],
        covers=["stages", "judge", "audit"],
        notices=built.notices,
        audit=audit or 1.0,
        least_audit=audit,
    )
    return composite([*(grader for grader, _ in stages), judge], whole)


@dataclasses.dataclass
class _Cascade:
    stages: list[tuple[Grader, Confidence]]
    judge: Grader
    least_audit: float
    context: GraderContext
    counts: Counter[str] = dataclasses.field(default_factory=Counter)
    stages_usd: float = 0.0
    judge_usd: float = 0.0
    total_error: float = 0.0  # of the stages on audited samples, as shares of the score's range

    @property
    def audit(self) -> float:
        raised = self.context.audit_sampler.audit.get(self.context.name, 0)
        return self.least_audit and max(self.least_audit, raised)

    async def score(self, case: Case, output: Output) -> Score:
        tried, settled = await self._try_stages(case, output)
        if settled is None:
            score, route = await self._ask_judge(case, output), "escalated"
        elif self.context.guards:  # the judge cannot overrule a violation that a stage found
            score, route = merged(settled, [await self._ask_judge(case, output)]), "escalated"
        elif self.context.audit_sampler.is_audited(self.context.name, case, self.audit):
            score, route = self._audited(settled, await self._ask_judge(case, output)), "audited"
        else:
            score, route = settled, "trusted"
        self.counts[route] += score.status != "unmeasured"
        self.stages_usd += sum(map(_price, tried))
        return merged(replace(score, details=score.details | {"cascade": route}), [*tried, score])

    async def _try_stages(self, case: Case, output: Output) -> tuple[list[Score], Score | None]:
        tried = []
        for number, (grader, limits) in enumerate(self.stages, 1):
            tried.append(score := await grader.grade(case, output))
            self.counts["broken"] += score.status == "unmeasured"
            passed = limits.settles(score)
            # Under a `never` gate, a stage can only settle a violation.
            if passed is not None and (not self.context.guards or passed == self.context.forbids):
                reason = f"stage {number} ({grader.options.type}): {score.reason}"
                return tried, Score(self.judge.check.bounds[passed], reason, details=score.details)
        return tried, None

    async def _ask_judge(self, case: Case, output: Output) -> Score:
        score = await self.judge.grade(case, output)
        if score.status != "unmeasured":
            self.judge_usd += _price(score)
        return score

    def _audited(self, settled: Score, judged: Score) -> Score:
        if judged.status == "unmeasured":
            return judged
        assert settled.value is not None
        error = 0.0 if judged.value is None else judged.value - settled.value
        low, high = self.judge.check.bounds
        self.total_error += abs(error) / (high - low)
        disagreement = f". An audit gave {judged.value:.3g}: {judged.reason}" if error else ""
        reason, calls = settled.reason + disagreement, judged.model_calls
        return replace(settled, reason=reason, model_calls=calls, correction=error / self.audit)

    def notices(self) -> Iterator[Notice]:
        counts, name = self.counts, self.context.name
        escalated, audited, trusted = counts["escalated"], counts["audited"], counts["trusted"]
        if not (total := escalated + audited + trusted):
            return
        figures: dict[str, float] = {"samples": total, "escalated": escalated, "audited": audited}
        figures |= {"share_escalated": escalated / total, "judge_calls_saved": trusted}
        message = (
            f"{name}: {escalated / total:.1%} of {plural(total, 'sample')} escalated to the judge "
            f"and {audited:,} more were audited, which saved {plural(trusted, 'judgement')}"
        )
        if self.judge_usd:
            saved = trusted * self.judge_usd / (escalated + audited) - self.stages_usd
            figures["saved_usd"] = saved
            message += f" (about {USAGE_METRICS['cost'].show(saved)}, after what the stages cost)"
        if audited:
            figures["stage_error"] = error = self.total_error / audited
            message += f". On the audited ones, the stages were off by {error * 100:.1f} points"
        yield Notice("cascade", f"{message}.", figures, warning=False)
        if audited and wilson(error, audited)[0] > _TOLERATED_ERROR:
            yield Notice(
                "cascade_error",
                f"{name}: the cascade's stages disagree with its judge too often. Its scores are "
                "corrected for that, at the price of wider intervals. Tighten the stages.",
            )
        if counts["broken"]:
            times = plural(counts["broken"], "time")
            message = f"{name}: a stage of the cascade gave no score {times}, and was passed over."
            yield Notice("cascade_stage_broken", message)


def _price(score: Score) -> float:
    return sum(call.cost_usd or 0.0 for call in score.model_calls)
