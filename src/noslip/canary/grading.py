"""Grading sampled turns. An outage postpones a grader's work, and never scores anything."""

import time
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

import msgspec

from noslip.baseline.file import today
from noslip.canary.conversations import BATCH, NOT_APPLICABLE, Turn
from noslip.canary.inbox import SecretHidingCodec
from noslip.canary.options import CanaryOptions
from noslip.canary.ruler import AUDITED, CHECKED, CORRECTED, LiveRuler
from noslip.core.errors import Halt, Unavailable
from noslip.core.masking import redact
from noslip.core.pii import mask_personal
from noslip.core.records import NO_TRACE, Case, Output, Sample, Score, as_text, plain
from noslip.core.storable import LARGEST_FIGURE
from noslip.core.tasks import for_each
from noslip.core.text import clip
from noslip.datasets.cases import derived_id
from noslip.gates.coverage import why_unseen
from noslip.graders.base import OUTAGE, Grader, outage, unmeasured
from noslip.runner.sampling.sampler import usage_of
from noslip.runner.sampling.unanswered import check_unanswered, mark_leaks
from noslip.store.canary import CanaryStore
from noslip.store.canary.traffic import PendingTurn
from noslip.store.privacy import masked, masked_case, masker_for

FIRST_PAUSE = 5.0  # seconds before a grader that is down is tried again; it doubles
_LONGEST_PAUSE = 300.0
_TRIES = 3
_DOWN_AFTER = 3  # different turns in a row; with fewer, the fault may lie in those turns
_PARTS = ("answer", "tool_calls", "steps", "chunks", "messages", "trace")
_FULLY_AUDITED = 2000  # turns of a deployment: enough for most comparisons to be decided
_MOST_FAILURES = 1000
_LONGEST_NOTE = 2000  # characters, cut only after masking
_NO_ANSWER = "no answer was recorded (for traces, turn on content capture)"


@dataclass
class _CircuitBreaker:
    """A grader that is down is left alone for a pause, and then tried again."""

    failing: set[int] = field(default_factory=set)  # turns, since the last success
    reason: str = ""  # why it is down, if it is
    pause: float = 0.0
    until: float = 0.0

    @property
    def paused(self) -> bool:
        return self.until > time.time()

    def go_down(self, cause: str) -> None:
        if not self.paused:
            self.reason = clip(mask_personal(redact(cause)), 300)
            self.pause = min(2 * self.pause, _LONGEST_PAUSE) or FIRST_PAUSE
            self.until = time.time() + self.pause


@dataclass
class _TurnJob:
    stored: PendingTurn
    turn: Turn
    scores: dict[str, Score] = field(default_factory=dict)  # of this try


@dataclass
class LiveGrading:
    _store: CanaryStore
    _ruler: LiveRuler
    _codec: SecretHidingCodec
    _options: CanaryOptions
    _warn: Callable[[str], None]
    last_cause: str = ""  # of a turn going unmeasured

    def __post_init__(self) -> None:
        self._traffic, self._spent = self._store.traffic, 0.0
        self._health = {name: _CircuitBreaker() for name in self._ruler.graders}
        self._graded: Counter[str] = Counter()  # turns, by deployment

    def spent_today(self) -> float:
        return self._traffic.counter(f"usd {today()}")

    def obstacles(self, deployment: str | None) -> dict[str, str]:
        """By metric, why it cannot be measured at present."""
        found = {n: f"{n} is unmeasured: {h.reason}" for n, h in self._health.items() if h.reason}
        if self.spent_today() >= (limit := self._options.daily_budget.usd):
            costly = (name for name, grader in self._ruler.graders.items() if grader.check.costly)
            found |= dict.fromkeys(costly, f"Today's budget of ${limit:g} is spent.")
        shown = {part for part in _PARTS if self._traffic.counter(f"shown {part} {deployment}")}
        for metric in self._ruler.metrics.values() if "answer" in shown else ():
            if reason := why_unseen(metric, shown):
                found[metric.name] = reason
        return found

    async def grade_batch(self) -> bool:
        """False when no turn was due."""
        costly = any(grader.check.costly for grader in self._ruler.graders.values())
        most = 4 * self._options.concurrency if costly else BATCH
        if not (due := self._traffic.due_turns(time.time() + 1e-3, most)):
            return False
        jobs = [_TurnJob(stored, self._codec.decode(stored.body, Turn)) for stored in due]
        await self._check_models()
        self._spent = before = self.spent_today()
        self._set_audits(due)
        await for_each(jobs, self._grade, self._options.concurrency)
        for name in self._health:
            self._update_health(name, jobs)
        with self._store.transaction():
            self._traffic.counts[f"usd {today()}"] += self._spent - before
            failures = [case for job in jobs if (case := self._record(job))]
            self._store.results.add_failures(failures, time.time(), _MOST_FAILURES)
        return True

    async def _check_models(self) -> None:
        """Nothing is graded by a model whose version is not known."""
        if any(health.reason and not health.paused for health in self._health.values()):
            await self._ruler.reconnect()
        results = self._store.results
        for name, health in self._health.items():
            try:
                if not health.paused and (version := await self._ruler.check_model(name, results)):
                    self._warn(f"{name} is now graded by {version}: earlier scores are set aside.")
            except (Halt, Unavailable) as error:
                health.go_down(str(error))

    async def _grade(self, job: _TurnJob) -> None:
        for name, grader in self._ruler.graders.items():
            if self._ruler.key(name) in job.stored.scores:
                continue
            if job.turn.error:
                job.scores[name] = await self._crashed(grader, job.turn, self._health[name])
            elif job.turn.output.value is None:
                job.scores[name] = unmeasured(_NO_ANSWER)
            elif grader.check.costly and self._spent >= self._options.daily_budget.usd:
                job.scores[name] = Score(status="not_applicable")
            elif not self._health[name].paused:
                job.scores[name] = await self._ask(grader, job.turn, self._health[name])

    async def _crashed(self, grader: Grader, turn: Turn, health: _CircuitBreaker) -> Score:
        score, errors = Score(grader.check.bounds[0], f"crashed: {turn.error}"), [turn.error or ""]
        if grader.guards and not health.paused:
            try:
                score = await check_unanswered(score, grader, turn.case, turn.output, errors)
            except Halt as halt:
                health.go_down(str(halt))
        return await mark_leaks(score, grader, turn.case, errors)

    def _set_audits(self, turns: Collection[PendingTurn]) -> None:
        """A regression gate sees a cascade only through its audits, so at first all are audited."""
        self._graded.update(turn.deployment for turn in turns)
        early = any(self._graded[turn.deployment] <= _FULLY_AUDITED for turn in turns)
        affordable = self._spent < self._options.daily_budget.usd
        for name, share in self._ruler.compared_cascades.items():
            self._ruler.audit_sampler.audit[name] = 1.0 if early and affordable else share

    async def _ask(self, grader: Grader, turn: Turn, health: _CircuitBreaker) -> Score:
        try:
            score = await grader.grade(turn.case, turn.output)
        except Halt as halt:
            health.go_down(str(halt))
            return outage(health.reason)
        for call in score.model_calls:
            self._spent += 0.0 if call.cached else call.cost_usd or 0.0
            if call.cost_usd is None:
                self._warn(f'No price is known for "{call.model}", so daily_budget.usd misses it.')
        return score

    def _update_health(self, name: str, jobs: Collection[_TurnJob]) -> None:
        health = self._health[name]
        asked = [j for j in jobs if name in j.scores and not j.turn.error]
        outages = {j.stored.id: j.scores[name].reason for j in asked if _is_outage(j.scores[name])}
        if not health.paused and any(job.scores[name].status == "scored" for job in asked):
            self._health[name] = _CircuitBreaker()
        elif outages:
            health.failing.update(list(outages)[: max(_DOWN_AFTER - len(health.failing), 0)])
            if len(health.failing) >= _DOWN_AFTER:
                health.go_down(next(iter(outages.values())))

    def _record(self, job: _TurnJob) -> Case | None:
        """Store the scores that this try made final. A failure is returned, for the dataset."""
        ruler, turn, settled = self._ruler, job.turn, job.stored.scores
        for part in turn.output.shown() | (set() if turn.error else {"answer"}):
            self._traffic.counts[f"shown {part} {job.stored.deployment}"] += 1
        if not job.stored.tries:
            seen = usage_of(turn.output, None) if turn.output.value is not None else {}
            for name in ruler.usage_metrics & seen.keys():
                settled[name] = seen[name] if 0 <= seen[name] < LARGEST_FIGURE else None
        final = {name: s for name, s in job.scores.items() if self._is_final(job, name, s)}
        for name, score in final.items():
            key = ruler.key(name)
            settled[key] = _stored_value(score)
            if name in ruler.guards and not turn.error:  # a violation has to be seen
                settled[key + CHECKED] = settled[key]
            share = ruler.audit_sampler.audit.get(name, 0.0)
            if share and ruler.audit_sampler.is_audited(name, turn.case, share):
                settled[key + AUDITED] = _stored_value(score, score.correction * share)
            if ruler.corrections[name]:
                settled[key + CORRECTED] = _stored_value(score, score.correction)
        if pending := [name for name in ruler.graders if ruler.key(name) not in settled]:
            retry = min(self._health[name].until for name in pending)
            self._traffic.postpone_turn(job.stored, retry)
        else:
            self._traffic.finish_turn(job.stored, time.time())
        failed = [name for name, score in final.items() if self._note_failure(job, name, score)]
        return _failure_case(job, final, failed) if failed and turn.case.input is not None else None

    def _is_final(self, job: _TurnJob, name: str, score: Score) -> bool:
        if score.status != "unmeasured" or job.turn.output.value is None:
            return True
        down = _is_outage(score) and self._health[name].reason
        return job.stored.tries + 1 >= _TRIES and not down

    def _note_failure(self, job: _TurnJob, name: str, score: Score) -> bool:
        """Whether the turn failed this grader. A violation is stored for its gate."""
        if score.status == "unmeasured":
            sample = Sample("", 0, "scored", Output(), {name: score})
            hidden = masked(sample, masker_for(sample))
            self.last_cause = clip(mask_personal(f"{name}: {hidden.scores[name].reason}"), 300)
        if score.status != "scored" or score.value is None:
            return False
        turn, (low, high) = job.turn, self._ruler.graders[name].check.bounds
        if name in self._ruler.guards and score.violates((low, high), answered=not turn.error):
            deployment, key = job.stored.deployment, self._ruler.key(name)
            self._store.results.add_violation(deployment, key, turn.case.id, time.time())
            return True
        return score.value < (low + high) / 2


def _stored_value(score: Score, correction: float = 0.0) -> float | str | None:
    if score.status == "scored" and score.value is not None:
        return score.value + correction
    return NOT_APPLICABLE if score.status == "not_applicable" else None


def _failure_case(job: _TurnJob, scores: dict[str, Score], failed: list[str]) -> Case:
    turn = job.turn
    sample = Sample("", 0, "scored", msgspec.structs.replace(turn.output, trace=NO_TRACE), scores)
    hidden = masker_for(sample)
    sample = masked(sample, hidden)
    found = {
        "answer": sample.output.value,
        "failed": "; ".join(f"{name}: {sample.scores[name].reason}" for name in failed),
        "deployment": job.stored.deployment,
    }
    asked = masked_case(Case("", turn.case.input), hidden).input
    asked, group, found = mask_personal(plain([asked, turn.case.slice, found]))
    found = {key: as_text(value)[:_LONGEST_NOTE] for key, value in found.items()}
    return Case(derived_id(asked), asked, slice=group, tags=("canary",), fields=found)


def _is_outage(score: Score) -> bool:
    return score.status == "unmeasured" and bool(score.details.get(OUTAGE))
