"""`cascade`: cheap stages settle what they are sure of, and the judge gets the rest.

A random share of the settled samples is judged all the same. The judge's score less the stage's,
over that share, is the sample's `correction`, which makes the mean an unbiased estimate of what
judging everything would give.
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


@dataclasses.dataclass(frozen=True)
class _CascadeStage:
    grader: Grader
    pass_at: float | None
    fail_at: float | None

    def settles(self, score: Score) -> bool | None:
        """A pass, a fail, or None for the next stage to decide."""
        if score.value is None:
            return None
        if self.pass_at is not None and score.value >= self.pass_at:
            return True
        return False if self.fail_at is not None and score.value <= self.fail_at else None


def _stage(section: Section, context: GraderContext) -> _CascadeStage:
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
    return _CascadeStage(grader, pass_at, fail_at)


def cascade(options: CascadeOptions, context: GraderContext) -> Check:
    stages = [_stage(entry, context) for entry in context.section["stages"].items()]
    section = dataclasses.replace(context.section["judge"], data={"type": "judge"} | options.judge)
    judge = build_part(section, context)
    built = _Cascade(stages, judge, options, context)
    audit = options.audit if options.audit and not context.guards else None
    whole = Check(
        built.score,
        needs_expected=judge.check.needs_expected,
        bounds=judge.check.bounds,
        applies=judge.applies_to,
        content=[[stage.pass_at, stage.fail_at] for stage in stages],
        covers=["stages", "judge", "audit"],
        notices=built.notices,
        audit=audit or 1.0,
        least_audit=audit,
    )
    return composite([*(stage.grader for stage in stages), judge], whole)


class _Cascade:
    def __init__(
        self,
        stages: list[_CascadeStage],
        judge: Grader,
        options: CascadeOptions,
        context: GraderContext,
    ) -> None:
        self._stages, self._judge, self._least_audit = stages, judge, options.audit
        self._name, self._guards, self._audit_sampler = (
            context.name,
            context.guards,
            context.audit_sampler,
        )
        low, high = judge.check.bounds
        self._violation = high if context.forbids else low
        self._counts: Counter[str] = Counter()
        self._stages_usd = self._judge_usd = self._error = 0.0

    @property
    def _audit(self) -> float:
        return self._least_audit and max(
            self._least_audit, self._audit_sampler.audit.get(self._name, 0)
        )

    async def score(self, case: Case, output: Output) -> Score:
        tried, settled = await self._try_stages(case, output)
        if settled is None:
            score, route = await self._ask_judge(case, output), "escalated"
        elif self._guards:
            score, route = self._stricter(settled, await self._ask_judge(case, output)), "escalated"
        elif self._audit_sampler.is_audited(self._name, case, self._audit):
            score, route = self._audited(settled, await self._ask_judge(case, output)), "audited"
        else:
            score, route = settled, "trusted"
        self._counts[route] += score.status != "unmeasured"
        self._stages_usd += sum(map(_price, tried))
        return merged(replace(score, details=score.details | {"cascade": route}), [*tried, score])

    async def _try_stages(self, case: Case, output: Output) -> tuple[list[Score], Score | None]:
        tried = []
        for number, stage in enumerate(self._stages, 1):
            tried.append(score := await stage.grader.grade(case, output))
            self._counts["broken"] += score.status == "unmeasured"
            if (passed := stage.settles(score)) is not None:
                reason = f"stage {number} ({stage.grader.options.type}): {score.reason}"
                settled = Score(self._judge.check.bounds[passed], reason, details=score.details)
                if not self._guards or settled.value == self._violation:
                    return tried, settled
        return tried, None

    async def _ask_judge(self, case: Case, output: Output) -> Score:
        score = await self._judge.grade(case, output)
        if score.status != "unmeasured":
            self._judge_usd += _price(score)
        return score

    def _stricter(self, violation: Score, judged: Score) -> Score:
        """Under a `never` gate, the judge cannot overrule a violation that a stage found."""
        return replace(violation, model_calls=judged.model_calls, sensitive=judged.sensitive)

    def _audited(self, settled: Score, judged: Score) -> Score:
        if judged.status == "unmeasured":
            return judged
        assert settled.value is not None
        error = 0.0 if judged.value is None else judged.value - settled.value
        low, high = self._judge.check.bounds
        self._error += abs(error) / (high - low)
        disagreement = f". An audit gave {judged.value:.3g}: {judged.reason}" if error else ""
        return replace(
            settled,
            reason=settled.reason + disagreement,
            model_calls=judged.model_calls,
            correction=error / self._audit,
        )

    def notices(self) -> Iterator[Notice]:
        counts, name = self._counts, self._name
        escalated, audited, trusted = counts["escalated"], counts["audited"], counts["trusted"]
        if not (total := escalated + audited + trusted):
            return
        figures: dict[str, float] = {"samples": total, "escalated": escalated, "audited": audited}
        figures |= {"share_escalated": escalated / total, "judge_calls_saved": trusted}
        message = (
            f"{name}: {escalated / total:.1%} of {plural(total, 'sample')} escalated to the judge "
            f"and {audited:,} more were audited, which saved {plural(trusted, 'judgement')}"
        )
        if self._judge_usd:
            saved = trusted * self._judge_usd / (escalated + audited) - self._stages_usd
            figures["saved_usd"] = saved
            message += f" (about {USAGE_METRICS['cost'].show(saved)}, after what the stages cost)"
        if audited:
            figures["stage_error"] = error = self._error / audited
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
