"""What a bisection found, as data and in words. The last line is the answer."""

from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from noslip.bisection.history import branch_of
from noslip.bisection.sampling import CommitSamples
from noslip.bisection.search import BisectOutcome, Step
from noslip.core.results import GateResult
from noslip.core.text import clip, plural, some

FORMAT = 1
_LISTED = 10

ResultKind = Literal["commit", "range", "several", "no_loss", "inconclusive", "error"]


class Suspect(Struct, frozen=True):
    hash: str
    subject: str
    author: str
    chance: float
    skipped: bool

    def __str__(self) -> str:
        return f'{self.hash[:10]} "{clip(self.subject, 72)}"'


class Blame(Struct, frozen=True):
    """One step of the loss."""

    commits: list[Suspect]  # oldest first; just one when the step is located
    confidence: float  # that the step is among them
    share: float  # of the loss
    cases: list[str]  # the visible cases that clearly fell


class BisectResult(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    outcome: ResultKind
    reason: str
    suite: str
    good: str
    bad: str
    commits: int  # after GOOD, up to BAD
    gates: list[GateResult]  # BAD against GOOD; the one that decided comes first
    steps: list[Blame]
    skipped: dict[str, str]  # why, by commit
    notes: list[str]
    calls: int
    reused: int
    cost_usd: float
    seed: int

    @property
    def exit_code(self) -> int:
        return 3 if self.outcome == "error" else 0

    def lines(self) -> Iterator[str]:
        yield f"{self.suite}: {plural(self.commits, 'commit')} after {self.good[:10]}"
        failed = [gate for gate in self.gates if gate.verdict == "fail"]
        for gate in (failed or self.gates[:1])[:_LISTED]:
            yield f"  {_subject(gate)}: {gate.reason}"
        for commit, why in self.skipped.items():
            yield f"  Skipped {commit[:10]}: {clip(why.splitlines()[0], 200)}"
        for step in self.steps:
            if step.cases:
                place = f" at {_place(step)}" if len(self.steps) > 1 else ""
                yield f"  Cases that got worse{place}: {some(step.cases)}"
            if len(step.commits) > 1:
                for suspect in sorted(step.commits, key=lambda s: -s.chance)[:_LISTED]:
                    yield f"  {suspect.chance:4.0%} {suspect}"
        yield from (f"  {note}" for note in self.notes)
        reused = f", and {plural(self.reused, 'sample')} from before" if self.reused else ""
        cost = f", ${self.cost_usd:.2f}" if self.cost_usd else ""
        yield f"  {plural(self.calls, 'agent call')}{cost}{reused}; seed {self.seed}"
        yield ""
        yield self.reason


def report_of(outcome: BisectOutcome, samples: CommitSamples) -> BisectResult:
    history = samples.history
    steps = [_blame(step, outcome, samples) for step in outcome.steps]
    kind, reason = _conclude(outcome, steps, samples.same_code)
    return BisectResult(
        outcome=kind,
        reason=reason,
        suite=samples.spec.name,
        good=history[0].hash,
        bad=history[-1].hash,
        commits=len(history) - 1,
        gates=outcome.ends.gates if outcome.ends else [],
        steps=steps,
        skipped={history[commit].hash: why for commit, why in sorted(outcome.skipped.items())},
        notes=list(_notes(outcome, samples)),
        calls=samples.calls,
        reused=samples.reused,
        cost_usd=samples.budget.usd,
        seed=samples.seed,
    )


def _blame(step: Step, outcome: BisectOutcome, samples: CommitSamples) -> Blame:
    dataset, suspects = samples.spec.dataset, []
    for number in range(step.good + 1, step.bad + 1):
        commit, chance = samples.history[number], round(step.chances[number], 4)
        skipped = number in outcome.skipped
        suspects.append(Suspect(commit.hash, commit.subject, commit.author, chance, skipped))
    return Blame(
        commits=suspects,
        confidence=round(step.confidence, 4),
        share=round(step.share, 3),
        cases=[dataset.ids[case] for case in step.cases if not dataset.held_out[case]],
    )


def _conclude(outcome: BisectOutcome, steps: list[Blame], same_code: str) -> tuple[ResultKind, str]:
    if outcome.halted:
        known = "It is not known yet whether the ends differ."
        if steps:
            known = f"So far the loss is traced to {' and '.join(map(_place, steps))}."
        return "error", f"{outcome.halted} {known} Run this again with --resume to carry on."
    assert outcome.ends is not None
    verdict, gate = outcome.ends.verdict, outcome.ends.gates[0] if outcome.ends.gates else None
    if same_code and verdict in ("pass", "inconclusive"):
        return "inconclusive", f"The search could not tell whether a commit did harm. {same_code}"
    if verdict == "pass":
        return "no_loss", "The ends do not differ for the worse, so no commit is to blame."
    if verdict == "inconclusive":
        return verdict, "No loss between the ends is proved or ruled out, so no commit is named."
    if verdict != "fail" or gate is None:
        cause = gate.reason if gate and verdict == "error" else "No case has a score at GOOD."
        return "error", f"The ends could not be compared. {cause}"
    if len(steps) > 1:
        parts = (f"about {s.share:.0%} of it with {_place(s)} ({_confidence(s)})" for s in steps)
        return "several", f"The loss came in several steps: {'; '.join(parts)}."
    (step,) = steps
    if len(step.commits) == 1:
        return "commit", f"The loss came with {step.commits[0]} ({_confidence(step)})."
    blocked = all(suspect.skipped for suspect in step.commits[:-1])
    why = "Those before the last were skipped" if blocked else "The samples cannot tell them apart"
    return "range", f"The loss came with {_place(step)} ({_confidence(step)}). {why}."


def _notes(outcome: BisectOutcome, samples: CommitSamples) -> Iterator[str]:
    ends = outcome.ends
    if count := len(samples.used_fallback):
        yield f"The checkout's agent section served at {plural(count, 'commit')} without one."
    failed = [gate for gate in ends.gates if gate.verdict == "fail"] if ends else []
    if any(failed[0].by or gate.metric != failed[0].metric for gate in failed[1:]):
        yield f"The search followed {_subject(failed[0])}. --metric and --case choose another."
    if outcome.halted:
        return
    if any(step.diffuse for step in outcome.steps):
        yield "Many cases slipped a little, so a smaller step elsewhere could have gone unseen."
    for step in outcome.steps:
        commit = samples.history[step.bad]
        merged = step.bad - step.good == 1 and len(commit.parents) > 1
        if merged and (branch := branch_of(samples.launcher.checkout, commit)):
            command = f"noslip bisect {branch[0][:10]} {branch[1][:10]}"
            yield f"{commit.short} is a merge. To search what it brought in: {command}"


def _subject(gate: GateResult) -> str:
    measured = f"{gate.metric} {gate.measure}" if gate.measure else gate.metric
    return f'{measured} on {gate.by} "{gate.slice}"' if gate.by else measured


def _place(step: Blame) -> str:
    first, last = step.commits[0].hash[:10], step.commits[-1].hash[:10]
    return first if first == last else f"the {len(step.commits)} commits from {first} to {last}"


def _confidence(step: Blame) -> str:
    """No model of an agent's noise is good enough to claim more than 99.9%."""
    return f"confidence {min(step.confidence, 0.999):.1%}"
