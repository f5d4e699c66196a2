"""Finding the steps at which a loss came, by probing where a sample is most informative.

This is a Bayesian binary search. A batch of samples only updates the posterior and rules out no
commit, so an unlucky one costs a few more calls. Once a step is located, the commits on both sides
of it are searched for more of the loss.
"""

import asyncio
import math
from collections import defaultdict
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np

from noslip.bisection.ends import EndGates, Ends, EndSampler, Loss
from noslip.bisection.pass_counts import PassCounts
from noslip.bisection.probes import CommitSource, Probes
from noslip.core.errors import Halt
from noslip.stats.basics import TINY, Floats, Indices, ratio
from noslip.stats.changepoint import Posterior, StepModel

DEFAULT_CONFIDENCE = 0.99
_MOST_STEPS = 6
_MIN_SEARCHED = 0.15  # of the loss: a smaller part is not worth a search of its own
_MIN_REPORTED = 0.03  # and a smaller one is not worth a mention
_MIN_NET_SHARE = 0.5  # of a smaller step's falls must remain after its rises, for a loss
_BATCH_SIGNAL = 2.0  # z squared: small batches waste least
_SMALLEST_BATCH, _LARGEST_BATCH = 4, 48
_MOST_VISITS = 40  # of one case at one commit
_MOST_BATCHES = 15  # to locate one step, for each halving of its stretch
_BROKEN = 0.5  # a case whose pass rate falls by this much is named in the report
_CHANGED = 0.15  # the signal of a case that has probably changed
_CHECK_SIGNAL, _CHECK_CASES = 12.0, 48  # a comparison takes the fewest cases that reach either
_MOST_CHANGED = 160  # and those that probably changed, up to this many
_SUSPICIOUS = 2.0  # log odds for a further step, from which fresh samples are spent on it
_DIFFUSE_Z2 = 22.0  # z squared between the ends, from which half of a diffuse loss is cheap to see
_SUPPORTED = 5.0  # log odds for a step, without which no commit is named
_FRESH_ROUNDS, _FRESH_VISITS, _FRESH_Z = 5, 12, 3.0

Span = tuple[int, int]  # two sampled commits: the loss came after the first, by the second


@dataclass(frozen=True)
class Step:
    """Part of the loss, which came after commit `good` and by commit `bad`."""

    good: int
    bad: int
    confidence: float
    share: float  # of the whole loss
    chances: dict[int, float]  # of each commit in its stretch
    cases: list[int]  # those that fell most, worst first
    diffuse: bool  # whether most of it is small slips of many cases


@dataclass
class BisectOutcome:
    ends: Ends | None = None
    steps: list[Step] = field(default_factory=list)
    skipped: dict[int, str] = field(default_factory=dict)
    halted: str | None = None  # why it had to stop before it was done


async def run_bisection(
    commits: CommitSource,
    count: int,
    gates: EndGates,
    seed: int,
    confidence: float = DEFAULT_CONFIDENCE,
) -> BisectOutcome:
    """Compares the ends, then searches. The same seed and scores give the same requests."""
    probes = Probes(commits, count, len(gates.dataset))
    outcome, search = BisectOutcome(skipped=probes.skipped), None
    try:
        outcome.ends = await EndSampler(probes, gates).compare(seed)
        if outcome.ends.loss:
            probes.loss_metric = outcome.ends.loss.metric
            search = _Search(probes, outcome.ends.loss, confidence, seed)
            await search.run()
    except Halt as halt:
        outcome.halted = str(halt)
    except asyncio.CancelledError:
        outcome.halted = "The search was interrupted."
    outcome.steps = search.steps() if search else []
    return outcome


class _Search:
    def __init__(self, probes: Probes, loss: Loss, confidence: float, seed: int) -> None:
        self._probes, self._confidence = probes, confidence
        self._rng = np.random.default_rng(seed)
        self._passes = PassCounts(probes, loss, self._rng)
        self._whole: Span = 0, probes.last
        self._models: dict[Span | None, StepModel] = defaultdict(StepModel)
        self._located: list[Span] = []
        self._checked: set[Span] = set()
        self._pending: list[Span] = [self._whole]  # stretches that hold a loss yet to be located

    async def run(self) -> None:
        """If this is cut short, `steps` still gives what is known."""
        await self._passes.prepare()
        while self._pending and len(self._located) < _MOST_STEPS:
            span = self._pending[0]
            step = await self._locate(span)
            if step is None:
                break
            self._located.append(step)
            self._pending.pop(0)
            for side in ((span[0], step[0]), (step[1], span[1])):
                if side[0] < side[1] and await self._has_further_step(side):
                    self._pending.append(side)
        if len(self._located) > 1:
            await self._count_rises()
        # Each was located as if it were alone in its stretch, which has narrowed since.
        for step, span in self._stretches():
            if step in self._located and (again := await self._locate(span)):
                self._located[self._located.index(step)] = again

    def steps(self) -> list[Step]:
        """In order. A part that was not located is the narrowest range that probably holds it."""
        parts = [(span, self._fit(span), part in self._pending) for part, span in self._stretches()]
        sizes = [max(self._size(fit), TINY) for _, fit, _ in parts]
        losses = [
            (span, fit, size)
            for (span, fit, pending), size in zip(parts, sizes, strict=True)
            if size == max(sizes)
            or (size >= _MIN_REPORTED * sum(sizes) and (pending or self._is_loss(fit)))
        ]
        total = sum(size for _, _, size in losses)
        return [self._step(span, fit, size / total) for span, fit, size in losses]

    def _step(self, span: Span, fit: Posterior, share: float) -> Step:
        chances, lost = self._chances(span, fit), fit.fall * self._passes.weights
        worst = np.argsort(-lost, kind="stable")
        broken = worst[fit.fall[worst] >= _BROKEN]
        cases = self._passes.cases[broken].tolist()
        return Step(*self._narrowest(chances), share, chances, cases, self._is_diffuse(fit))

    def _stretches(self) -> list[tuple[Span, Span]]:
        """Each part of the loss, with the history between the parts on either side of it."""
        parts = sorted({*self._located, *self._pending})
        starts = [0, *(part[1] for part in parts[:-1])]
        stops = [*(part[0] for part in parts[1:]), self._probes.last]
        stretches = zip(parts, starts, stops, strict=True)
        return [(p, (min(start, p[0]), max(stop, p[1]))) for p, start, stop in stretches]

    async def _locate(self, span: Span) -> Span | None:
        """The runnable commits on either side of the step, or None if the samples cannot tell."""
        resamples = 0
        for _ in range(_MOST_BATCHES * math.ceil(math.log2(span[1] - span[0]) + 2)):
            fit = self._fit(span)
            runnable, chances = self._between_runnable(self._chances(span, fit))
            best = int(chances.argmax())
            step = runnable[best], runnable[best + 1]
            if chances[best] < self._confidence:
                # The posterior's median.
                commit = runnable[1 + int(np.abs(np.cumsum(chances)[:-1] - 0.5).argmin())]
                if not await self._probe(commit, fit):
                    return None
            elif step == self._whole:
                return step
            elif fit.evidence < _SUPPORTED and resamples < _FRESH_ROUNDS:
                # The place is clear but the evidence for any step is weak, so an end was unlucky.
                resamples += 1
                for end in span:
                    await self._passes.visit(end, _informative(fit))
            elif step in self._checked:
                return step
            else:
                # Different cases were seen at different commits, so two steps can pass for one
                # between them. The same cases on both sides show whether this one is real.
                self._checked.add(step)
                await self._compare(step, fit)
        return None

    async def _has_further_step(self, span: Span) -> bool:
        """Whether cases changed within the span too, for better or worse.

        The model picks the cases to test, and only fresh paired samples can confirm a change.
        """
        await self._compare(span, self._fit_ends())
        agreement = squares = 0.0
        for rounds in range(1, _FRESH_ROUNDS + 1):
            suspected = self._suspected(span)
            whole_loss = self._size(self._fit_ends())
            if np.abs(suspected) @ self._passes.weights <= _MIN_SEARCHED * whole_loss:
                break
            cases = np.flatnonzero(suspected)
            cases = np.resize(cases, max(len(cases), _FRESH_VISITS))
            (good, before), (bad, after) = [await self._fresh(commit, cases) for commit in span]
            pairs = np.minimum(before, after)
            falls = (ratio(good, before) - ratio(bad, after)) * pairs
            agreement += float(falls @ np.sign(suspected))
            squares += float(ratio(falls**2, pairs).sum())
            z = agreement / math.sqrt(squares + TINY)
            if z > _FRESH_Z:
                return True
            if z <= _FRESH_Z * rounds / _FRESH_ROUNDS:  # not on its way there
                break
        return False

    async def _count_rises(self) -> None:
        """The search follows falls, but a step's size is what is left of them after its rises."""
        for commits in (self._whole, sorted({c for step in self._located for c in step})):
            rose = np.flatnonzero(self._seen_fall(self._whole) < -_BROKEN)[:_MOST_CHANGED]
            for commit in commits:
                await self._passes.visit(commit, np.repeat(rose, 2))

    def _seen_fall(self, span: Span) -> Floats:
        before, after = map(self._passes.at, span)
        fall = ratio(before.passes, before.visits) - ratio(after.passes, after.visits)
        return fall * ((before.visits > 0) & (after.visits > 0))

    def _suspected(self, span: Span) -> Floats:
        """The fall of each case that seems to have changed within the span, and 0 for the rest."""
        whole, seen = self._fit(self._whole), self._seen_fall(self._whole)
        if self._is_diffuse(whole) and seen.sum() ** 2 >= _DIFFUSE_Z2 * (seen @ seen):
            return _informative_falls(whole)  # no case stands out, but together they would show it
        fit, overall = self._fit(span), self._fit_ends()
        if fit.evidence >= _SUSPICIOUS:
            return _informative_falls(fit)
        # A handful of broken cases is too few for the model to tell from flaky ones.
        moved = self._seen_fall(span) * np.sign(overall.fall) > _BROKEN
        return overall.fall * (moved & (overall.signal >= _CHANGED))

    async def _probe(self, commit: int, fit: Posterior) -> bool:
        """Sample the most informative cases here. False when none is left."""
        counts = self._passes.at(commit)
        signal = fit.signal * (~counts.exhausted & (fit.fall * (self._size(fit) or 1) > 0))
        signal = signal * self._rng.uniform(0.99, 1, len(signal))  # breaks ties
        # Samples of one case are correlated, so each further one is worth less.
        earlier = counts.visits[:, None] + np.arange(_SMALLEST_BATCH)
        anywhere = np.sum([self._passes.at(c).visits for c in self._probes.sampled], axis=0)
        anywhere -= anywhere.min()
        discount = 1 + earlier / 2 + anywhere[:, None] / 8
        value = (signal[:, None] * (earlier < _MOST_VISITS) / discount).ravel()
        best = np.argsort(-value, kind="stable")[: min(_LARGEST_BATCH, int((value > 0).sum()))]
        enough = int(np.searchsorted(np.cumsum(value[best]), _BATCH_SIGNAL)) + 1
        await self._passes.visit(commit, best[: max(enough, _SMALLEST_BATCH)] // _SMALLEST_BATCH)
        return bool(best.size)

    async def _compare(self, span: Span, fit: Posterior) -> None:
        """See that the cases which changed most have been sampled at both commits."""
        cases = _informative(fit)
        for commit in span:
            await self._passes.visit(commit, cases[self._passes.at(commit).visits[cases] == 0])

    async def _fresh(self, commit: int, cases: Indices) -> tuple[Floats, Floats]:
        """The passes and visits that sampling these cases adds."""
        earlier = self._passes.at(commit)
        await self._passes.visit(commit, cases)
        now = self._passes.at(commit)
        return now.passes - earlier.passes, now.visits - earlier.visits

    def _is_loss(self, fit: Posterior) -> bool:
        """A commit that fixes about as much as it breaks changed the agent, but cost it nothing."""
        falls = float(fit.fall.clip(0) @ self._passes.weights)
        return fit.evidence >= _SUSPICIOUS and self._size(fit) >= _MIN_NET_SHARE * falls

    def _is_diffuse(self, fit: Posterior) -> bool:
        return bool(fit.fall * (fit.fall >= _BROKEN) @ self._passes.weights < self._size(fit) / 3)

    def _size(self, fit: Posterior) -> float:
        return float(fit.fall @ self._passes.weights)

    def _commits(self, span: Span) -> list[int]:
        return sorted({*span, *(c for c in self._probes.sampled if span[0] < c < span[1])})

    def _fit(self, span: Span) -> Posterior:
        fit = self._fit_on(self._models[span], self._commits(span))
        if span == self._whole:
            return fit
        # Inside the history only the cases that differ were sampled, and they do not speak for the
        # rest. So no case is taken to have moved here by more than it did from end to end.
        overall = self._fit_ends().fall
        fall = fit.fall.clip(np.minimum(overall, 0), np.maximum(overall, 0))
        return replace(fit, fall=fall, signal=fit.signal * ratio(fall**2, fit.fall**2))

    def _fit_ends(self) -> Posterior:
        """What differs between the ends, wherever it changed."""
        return self._fit_on(self._models[None], list(self._whole))

    def _fit_on(self, model: StepModel, commits: list[int]) -> Posterior:
        passes, visits, _ = np.stack([self._passes.at(commit) for commit in commits], axis=-1)
        fit = model.fit(passes, visits, np.diff(commits).astype(float))
        # A case that has never passed may have changed, but is the last place to look.
        return replace(fit, signal=fit.signal * np.where(passes.any(1), 1, 0.01))

    def _chances(self, span: Span, fit: Posterior) -> dict[int, float]:
        return {
            commit: float(chance) / (bad - good)
            for (good, bad), chance in zip(pairwise(self._commits(span)), fit.gaps, strict=True)
            for commit in range(good + 1, bad + 1)
        }

    def _between_runnable(self, chances: dict[int, float]) -> tuple[list[int], Floats]:
        """A skipped commit cannot be told from the next one that runs, so they share a chance."""
        start, (*inner, last) = min(chances) - 1, chances
        runnable = [start, *(c for c in inner if c not in self._probes.skipped), last]
        running = np.cumsum([0, *chances.values()])
        return runnable, np.diff(running[np.array(runnable) - start])

    def _narrowest(self, chances: dict[int, float]) -> tuple[int, int, float]:
        runnable, between = self._between_runnable(chances)
        running = np.r_[0, np.cumsum(between)]
        for width in range(1, len(runnable)):
            held = running[width:] - running[:-width]
            if held.max() >= self._confidence:
                break
        first = int(held.argmax())
        return runnable[first], runnable[first + width], min(float(held[first]), 1.0)


def _informative(fit: Posterior) -> Indices:
    """The cases that changed most. Rises count too, so that gains and losses cancel."""
    best = np.argsort(-fit.signal, kind="stable")
    enough = int(np.searchsorted(np.cumsum(fit.signal[best]), _CHECK_SIGNAL)) + 1
    changed = int((fit.signal >= _CHANGED).sum())
    return best[: max(min(enough, _CHECK_CASES), min(changed, _MOST_CHANGED))]


def _informative_falls(fit: Posterior) -> Floats:
    return fit.fall * np.isin(np.arange(len(fit.fall)), _informative(fit))
