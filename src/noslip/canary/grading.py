"""Grading sampled turns. An outage postpones a grader's work, and never scores anything."""

import asyncio
import sqlite3
import time
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

import msgspec

from noslip.canary.gate_set import AUDITED, CHECKED, CORRECTED
from noslip.canary.inbox import Sealer, count, counter
from noslip.canary.intake import BATCH, NOT_APPLICABLE, Scores, Turn, today
from noslip.canary.options import CanaryOptions
from noslip.canary.ruler import LiveRuler
from noslip.core.errors import Halt, Unavailable
from noslip.core.masking import redact
from noslip.core.pii import mask_personal
from noslip.core.records import NO_TRACE, Case, Output, Sample, Score, as_text, plain, to_json
from noslip.core.storable import LARGEST_FIGURE
from noslip.core.text import clip
from noslip.datasets.cases import derived_id
from noslip.gates.coverage import why_unseen
from noslip.graders.base import OUTAGE, Grader, outage, unmeasured
from noslip.runner.sampler import usage_of
from noslip.runner.unfinished import checked, scanned
from noslip.store.privacy import masked, masked_case, masker_for

FIRST_PAUSE = 5.0  # seconds before a grader that is down is tried again; it doubles
_LONGEST_PAUSE = 300.0
_TRIES = 3
_DOWN_AFTER = 3  # different turns in a row; fewer may be poison to the judge
_PARTS = ("answer", "tool_calls", "steps", "chunks", "messages", "trace")
_FULLY_AUDITED = 2000  # turns of a deployment: enough for most comparisons to be decided
_MOST_FAILURES = 1000
_LONGEST_NOTE = 2000  # characters, cut only after masking
_NO_ANSWER = "no answer was recorded (for traces, turn on content capture)"


@dataclass
class _Health:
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
class _Job:
    id: int
    conversation: str
    deployment: str
    size: int
    turn: Turn
    settled: Scores
    tries: int
    scores: dict[str, Score] = field(default_factory=dict)  # of this try


class LiveGrading:
    def __init__(
        self,
        db: sqlite3.Connection,
        ruler: LiveRuler,
        sealer: Sealer,
        options: CanaryOptions,
        warn: Callable[[str], None],
    ) -> None:
        self._db, self._ruler, self._sealer, self._options = db, ruler, sealer, options
        self._warn = warn
        self._health = {name: _Health() for name in ruler.graders}
        self._decoder = msgspec.json.Decoder(Turn)
        self._spent = 0.0
        self._graded: Counter[str] = Counter()  # turns, by deployment
        self.last_cause = ""  # of a turn going unmeasured

    def spent_today(self) -> float:
        return counter(self._db, f"usd {today()}")

    def stalled(self, deployment: str | None) -> dict[str, str]:
        """Why each metric that cannot be measured at present cannot."""
        found = {n: f"{n} is unmeasured: {h.reason}" for n, h in self._health.items() if h.reason}
        if self.spent_today() >= (limit := self._options.daily_budget.usd):
            costly = (name for name, grader in self._ruler.graders.items() if grader.check.costly)
            found |= dict.fromkeys(costly, f"Today's budget of ${limit:g} is spent.")
        shown = {part for part in _PARTS if counter(self._db, f"shown {part} {deployment}")}
        for metric in self._ruler.metrics.values() if "answer" in shown else ():
            if reason := why_unseen(metric, shown):
                found[metric.name] = reason
        return found

    async def grade_batch(self) -> bool:
        """False when no turn was due."""
        costly = any(grader.check.costly for grader in self._ruler.graders.values())
        rows = self._db.execute(
            "SELECT id, conversation, deployment, body, scores, tries FROM turns "
            "WHERE due <= ? ORDER BY due LIMIT ?",
            (time.time() + 1e-3, 4 * self._options.concurrency if costly else BATCH),
        ).fetchall()
        if not rows:
            return False
        jobs = [
            _Job(key, conversation, deployment, len(body), self._read(body), _scores(scores), tries)
            for key, conversation, deployment, body, scores, tries in rows
        ]
        await self._check_models()
        self._spent = before = self.spent_today()
        self._set_audits(jobs)
        waiting = iter(jobs)

        async def work() -> None:
            for job in waiting:
                await self._grade(job)

        await asyncio.gather(*(work() for _ in range(self._options.concurrency)))
        for name in self._health:
            self._diagnose(name, jobs)
        with self._db:
            count(self._db, {f"usd {today()}": self._spent - before})
            count(self._db, Counter(part for job in jobs for part in _shown(job)))
            count(self._db, {"bytes": -sum(job.size for job in jobs if self._record(job))})
            self._db.execute(
                "DELETE FROM failures WHERE rowid <= (SELECT max(rowid) FROM failures) - ?",
                (_MOST_FAILURES,),
            )
        return True

    async def _check_models(self) -> None:
        """Nothing is graded by a model whose version is not known."""
        if any(health.reason and not health.paused for health in self._health.values()):
            await self._ruler.renew()
        for name, health in self._health.items():
            try:
                if not health.paused and (version := await self._ruler.check_model(name, self._db)):
                    self._warn(f"{name} is now graded by {version}: earlier scores are set aside.")
            except (Halt, Unavailable) as error:
                health.go_down(str(error))

    def _read(self, body: bytes) -> Turn:
        return self._decoder.decode(self._sealer.open(body))

    async def _grade(self, job: _Job) -> None:
        for name, grader in self._ruler.graders.items():
            if self._ruler.key(name) in job.settled:
                continue
            if job.turn.error:
                job.scores[name] = await self._crashed(grader, job.turn, self._health[name])
            elif job.turn.output.value is None:
                job.scores[name] = unmeasured(_NO_ANSWER)
            elif grader.check.costly and self._spent >= self._options.daily_budget.usd:
                job.scores[name] = Score(status="not_applicable")
            elif not self._health[name].paused:
                job.scores[name] = await self._ask(grader, job.turn, self._health[name])

    async def _crashed(self, grader: Grader, turn: Turn, health: _Health) -> Score:
        score, errors = Score(grader.check.bounds[0], f"crashed: {turn.error}"), [turn.error or ""]
        if grader.guards and not health.paused:
            try:
                score = await checked(score, grader, turn.case, turn.output, errors)
            except Halt as halt:
                health.go_down(str(halt))
        return await scanned(score, grader, turn.case, errors)

    def _set_audits(self, jobs: Collection[_Job]) -> None:
        """A regression gate sees a cascade only through its audits, so at first all are audited."""
        self._graded.update(job.deployment for job in jobs)
        young = any(self._graded[job.deployment] <= _FULLY_AUDITED for job in jobs)
        affordable = self._spent < self._options.daily_budget.usd
        for name, share in self._ruler.compared_cascades.items():
            self._ruler.lottery.audit[name] = 1.0 if young and affordable else share

    async def _ask(self, grader: Grader, turn: Turn, health: _Health) -> Score:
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

    def _diagnose(self, name: str, jobs: Collection[_Job]) -> None:
        health = self._health[name]
        asked = [j for j in jobs if name in j.scores and not j.turn.error]
        outages = {job.id: job.scores[name].reason for job in asked if _is_outage(job.scores[name])}
        if not health.paused and any(job.scores[name].status == "scored" for job in asked):
            self._health[name] = _Health()
        elif outages:
            health.failing.update(list(outages)[: max(_DOWN_AFTER - len(health.failing), 0)])
            if len(health.failing) >= _DOWN_AFTER:
                health.go_down(next(iter(outages.values())))

    def _record(self, job: _Job) -> bool:
        """Store what this try settled. True when the turn owes nothing more."""
        ruler, turn, settled = self._ruler, job.turn, job.settled
        if not job.tries:
            seen = usage_of(turn.output, None) if turn.output.value is not None else {}
            for name in ruler.quantities & seen.keys():
                settled[name] = seen[name] if 0 <= seen[name] < LARGEST_FIGURE else None
        final = {name: s for name, s in job.scores.items() if self._is_final(job, name, s)}
        for name, score in final.items():
            key = ruler.key(name)
            value = NOT_APPLICABLE if score.status == "not_applicable" else score.value
            settled[key] = None if score.status == "unmeasured" else value
            if name in ruler.guards and not turn.error:  # a violation has to be seen
                settled[key + CHECKED] = settled[key]
            share = ruler.lottery.audit.get(name, 0.0)
            if share and ruler.lottery.is_audited(name, turn.case, share):
                settled[key + AUDITED] = settled[key]
                if score.status == "scored":
                    settled[key + AUDITED] += score.correction * share
            if ruler.corrections[name]:
                settled[key + CORRECTED] = settled[key]
                if score.correction and score.status == "scored":
                    settled[key + CORRECTED] += score.correction
        self._keep_evidence(job, final)
        owed = [name for name in ruler.graders if ruler.key(name) not in settled]
        if owed:
            retry = min(self._health[name].until for name in owed)
            self._db.execute(
                "UPDATE turns SET scores = ?, tries = tries + 1, due = max(due, ?) WHERE id = ?",
                (to_json(settled), retry, job.id),
            )
            return False
        self._db.execute(
            "UPDATE turns SET scores = ?, tries = tries + 1, due = NULL, body = NULL WHERE id = ?",
            (to_json(settled), job.id),
        )
        self._db.execute(  # a closed conversation may have waited for this turn
            "UPDATE conversations SET closes = ? WHERE id = ? AND closes IS NULL",
            (time.time(), job.conversation),
        )
        return True

    def _is_final(self, job: _Job, name: str, score: Score) -> bool:
        if score.status != "unmeasured" or job.turn.output.value is None:
            return True
        return job.tries + 1 >= _TRIES and not (_is_outage(score) and self._health[name].reason)

    def _keep_evidence(self, job: _Job, scores: dict[str, Score]) -> None:
        """Violations for the gates, and failures for the dataset."""
        turn, failed = job.turn, []
        for name, score in scores.items():
            low, high = self._ruler.graders[name].check.bounds
            if score.status == "unmeasured":
                sample = Sample("", 0, "scored", Output(), {name: score})
                hidden = masked(sample, masker_for(sample))
                self.last_cause = clip(mask_personal(f"{name}: {hidden.scores[name].reason}"), 300)
            if score.status != "scored" or score.value is None:
                continue
            guards = name in self._ruler.guards
            violated = guards and score.violates((low, high), answered=not turn.error)
            if violated:
                self._db.execute(
                    "INSERT OR IGNORE INTO violations VALUES (?, ?, ?, ?)",
                    (job.deployment, self._ruler.key(name), turn.case.id, time.time()),
                )
            if violated or score.value < (low + high) / 2:
                failed.append(name)
        if failed and turn.case.input is not None:
            case = self._as_case(job, scores, failed)
            self._db.execute(
                "INSERT OR REPLACE INTO failures VALUES (?, ?, ?)",
                (case.id, to_json(case), time.time()),
            )

    def _as_case(self, job: _Job, scores: dict[str, Score], failed: list[str]) -> Case:
        turn = job.turn
        sample = Sample(
            "", 0, "scored", msgspec.structs.replace(turn.output, trace=NO_TRACE), scores
        )
        hidden = masker_for(sample)
        sample = masked(sample, hidden)
        found = {
            "answer": sample.output.value,
            "failed": "; ".join(f"{name}: {sample.scores[name].reason}" for name in failed),
            "deployment": job.deployment,
        }
        asked = masked_case(Case("", turn.case.input), hidden).input
        asked, group, found = mask_personal(plain([asked, turn.case.slice, found]))
        found = {key: as_text(value)[:_LONGEST_NOTE] for key, value in found.items()}
        return Case(derived_id(asked), asked, slice=group, tags=("canary",), fields=found)


def _shown(job: _Job) -> list[str]:
    """Counters of what the deployment's traffic lets noslip see."""
    parts = job.turn.output.shown() | (set() if job.turn.error else {"answer"})
    return [f"shown {part} {job.deployment}" for part in parts]


def _scores(stored: bytes) -> Scores:
    return msgspec.json.decode(stored, type=Scores)


def _is_outage(score: Score) -> bool:
    return score.status == "unmeasured" and bool(score.details.get(OUTAGE))
