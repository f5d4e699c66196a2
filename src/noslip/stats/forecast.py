"""What a baseline predicts for each case's next sample, and how much whole runs wander."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from noslip.stats.basics import TINY, Floats, Indices, Mask, Moments, ratio

# Until runs show otherwise, a whole run is taken to wander by this share of a sample's noise.
_NIGHT_PRIOR = 0.025
_NIGHT_PRIOR_RUNS = 2
# More than this between promoted runs is a change in the agent, not weather.
_NIGHT_LIMIT_OF_RANGE = 0.025
_NIGHT_LIMIT_OF_QUANTITY = 0.25
# Between fewer runs, a step is more likely a change still, and must not blind the gate.
_RUNS_TO_SHOW_WEATHER, _LIMIT_SHARE_OF_FEW = 4, 0.4
# With so few, the between-run variance is a guess, off by about this share of the most that it may
# be. That holds false reds near 1% if runs wander by a point. A steady agent's runs wander less.
_YOUNG_ERROR, _YOUNG_SHARE_OF_NOISE = 0.3, 0.1
# Between-run noise acts through the samples' own, so it is at most this share of their deviation.
_NIGHT_SHARE_OF_NOISE = 0.25
# A case has changed for good when it moved this far, with this many samples on either side.
_STEP_SIZE, _STEP_SAMPLES = 0.75, 3
# A run is odd when it lies this many deviations from the median, and far enough to matter.
_ODD_RUN_Z, _ODD_RUN_GAP = 3.5, 0.025


@dataclass(frozen=True)
class Forecast:
    n: Floats  # samples behind each case; 0 where the baseline does not know it
    mean: Floats
    scatter: Floats
    expected: Floats  # the mean, shrunk toward the suite's as far as noise explains the gap
    noise: Floats  # the variance of one sample
    doubt: Floats  # the variance of `expected`
    runs: Floats
    night: float  # the variance of a shift that a whole run shares
    night_doubt: float  # the variance of that estimate
    wobble: float  # the variance of a shift that one case's samples share within a run
    bounded: bool
    last_run: Moments  # of each case, even if that run was left out as odd
    run_means: tuple[float, ...]  # of every run, adjusted for differences in the mix of cases

    @property
    def known(self) -> Mask:
        return self.n > 0

    @cached_property
    def pass_or_fail(self) -> bool:
        """Only scores of 0 and 1 scatter as much as their mean allows."""
        return self.bounded and np.allclose(self.scatter, self.n * self.mean * (1 - self.mean))

    @property
    def room(self) -> Floats:
        """How far one sample can fall: to zero, or for a quantity, by doubling."""
        if self.bounded or self.expected.any():
            return np.abs(self.expected)
        return np.ones(len(self.n))  # a quantity that was always zero has nothing to double

    @property
    def headroom(self) -> Floats:
        return 1 - self.expected if self.bounded else self.room

    def in_weather_of(self, other: "Forecast") -> "Forecast":
        """An anchor's few, chosen runs understate how far runs wander; the window shows that."""
        if other.night <= self.night:
            return self
        return replace(self, night=other.night, night_doubt=other.night_doubt)

    def wary_if_young(self, window: "Forecast") -> "Forecast":
        """A window of few runs cannot show how far they wander, so a fail allows for a point."""
        if not self.bounded or len(window.run_means) >= _RUNS_TO_SHOW_WEATHER:
            return self
        deviation = math.sqrt(window.scatter.sum() / max(np.maximum(window.n - 1, 0).sum(), 1))
        most = min(_NIGHT_LIMIT_OF_RANGE * _LIMIT_SHARE_OF_FEW, _YOUNG_SHARE_OF_NOISE * deviation)
        return replace(self, night_doubt=(_YOUNG_ERROR * most**2) ** 2)

    def of_last_run(self) -> "Forecast":
        """From the last run alone, with the between-run noise that all of them show."""
        history = Moments(*(column[:, None] for column in self.last_run))
        return forecast(history, bounded=self.bounded).in_weather_of(self)

    def last_run_gain(self) -> tuple[float, float]:
        """How far the last run lies above this forecast, and the standard error of that."""
        both = self.known & (self.last_run.n > 0)
        if not both.any():
            return 0.0, 0.0
        noise = self.noise[both] @ (1 / self.last_run.n[both] + 1 / self.n[both]) / both.sum() ** 2
        variance = noise + self.wobble / both.sum() + 2 * self.night
        return float((self.last_run.mean - self.mean)[both].mean()), math.sqrt(variance)

    def take(self, index: Mask | Indices) -> "Forecast":
        if index.dtype == bool and index.all():
            return self
        arrays = {k: v[index] for k, v in vars(self).items() if isinstance(v, np.ndarray)}
        return replace(self, **arrays, last_run=self.last_run.take(index))  # type: ignore[arg-type]


def forecast(history: Moments, *, bounded: bool, least_night: float = 0.0) -> Forecast:
    """From moments by case and run. `least_night` is a standard deviation to start from."""
    history = history.take((slice(None), history.n.any(0)))
    last_run, whole = history.take((slice(None), -1)), history.pooled()
    run_means = _run_levels(history, whole) + whole.mean[whole.n > 0].mean()
    usual = _usual_runs(history, least_night, bounded=bounded)
    # A case that only an odd run has seen keeps that run.
    counted = usual | ~history.n[:, usual].any(1, keepdims=True)
    history = Moments(history.n * counted, history.mean, history.scatter * counted)
    case = history.pooled()
    known = case.n > 0
    suite_mean = float(case.mean[known].mean()) if known.any() else 0.0
    freedom = np.maximum(case.n - 1, 0)
    typical = float(case.scatter.sum() / max(freedom.sum(), 1))
    mean_noise = ratio(np.full(len(known), typical), case.n)
    between = float(case.mean[known].var() - mean_noise[known].mean()) if known.any() else 0.0
    between = max(between, typical / 100, TINY)
    trust = np.where(known, between / (between + mean_noise), 0)
    # For pass/fail scores this matches the posterior of a beta-binomial model.
    borrowed = 2 * (1 + typical / between)
    noise = (case.scatter + borrowed * typical) / (freedom + borrowed)
    wobble = _wobble(history, case)
    limit = _NIGHT_LIMIT_OF_RANGE if bounded else _NIGHT_LIMIT_OF_QUANTITY * abs(suite_mean)
    counted_runs = history.take((slice(None), usual))
    night, night_doubt = _night(counted_runs, typical, wobble, least_night, limit)
    if bounded and night > _NIGHT_PRIOR**2 * typical and counted_runs.n.shape[1] > 1:
        night, night_doubt = _night_without_steps(counted_runs, limit) or (night, night_doubt)
    return Forecast(
        *case,
        expected=suite_mean + trust * (case.mean - suite_mean),
        noise=noise,
        doubt=trust * ratio(noise, case.n),
        runs=(history.n > 0).sum(1).astype(float),
        night=night,
        night_doubt=night_doubt,
        wobble=wobble,
        bounded=bounded,
        last_run=Moments(*map(np.ascontiguousarray, last_run)),
        run_means=tuple(run_means.tolist()),
    )


def _usual_runs(history: Moments, least_night: float, *, bounded: bool) -> Mask:
    """All runs but those far from the median run, which must not move the reference."""
    if history.n.shape[1] < 2:
        return np.ones(history.n.shape[1], bool)
    case = history.pooled()
    levels = _run_levels(history, case)
    gap = np.abs(levels - np.median(levels))
    typical = case.scatter.sum() / max(np.maximum(case.n - 1, 0).sum(), 1)
    chance = _level_variance(history, typical, 0.0) + _NIGHT_PRIOR**2 * typical + least_night**2
    robust_sd = 1.4826 * np.median(gap)
    if len(levels) == 2:  # neither is the median, so a far higher one waits to be confirmed
        gap, chance, robust_sd = levels - levels.min(), 2 * chance, 0.0
    least_gap = _ODD_RUN_GAP * (1 if bounded else abs(case.mean[case.n > 0].mean()))
    return np.asarray(gap <= np.maximum(_ODD_RUN_Z * np.sqrt(chance).clip(robust_sd), least_gap))


def _run_levels(history: Moments, case: Moments) -> Floats:
    """How far each run lay from its cases' own means."""
    present = history.n > 0
    return ratio(((history.mean - case.mean[:, None]) * present).sum(0), present.sum(0))


def _level_variance(history: Moments, typical: float, wobble: float) -> Floats:
    cases = (history.n > 0).sum(0)
    per_case = ratio(np.full(history.n.shape, typical), history.n)
    return ratio(per_case.sum(0) + wobble * cases, cases**2.0)


def _wobble(history: Moments, case: Moments) -> float:
    """The variance component of case by run, from a two-way analysis of variance."""
    within_freedom = np.maximum(history.n - 1, 0).sum()
    between_freedom = np.maximum((history.n > 0).sum(1) - 1, 0).sum()
    if not within_freedom or not between_freedom:
        return 0.0
    residual = history.mean - case.mean[:, None] - _run_levels(history, case)
    between = (history.n * residual**2).sum() / between_freedom
    repeats = history.n[history.n > 0].mean()
    return max(float((between - history.scatter.sum() / within_freedom) / repeats), 0.0)


def _night_without_steps(history: Moments, limit: float) -> tuple[float, float] | None:
    """A step is not noise: cases that broke or were mended say nothing of how runs vary."""
    whole = history.pooled()
    if np.median(whole.n[whole.n > 0]) < _STEP_SAMPLES:  # any difference would look like a step
        return None
    residual, stepped = whole.scatter, np.zeros(len(whole.n), bool)
    for split in range(1, history.n.shape[1]):
        before = history.take(np.s_[:, :split]).pooled()
        after = history.take(np.s_[:, split:]).pooled()
        residual = np.minimum(residual, before.scatter + after.scatter)
        enough = np.minimum(before.n, after.n) >= _STEP_SAMPLES
        stepped |= enough & (np.abs(before.mean - after.mean) >= _STEP_SIZE)
    if stepped[whole.n > 0].all():
        return None
    rest = history.take(~stepped)
    case = rest.pooled()
    freedom = max(float(np.maximum(case.n - 1, 0).sum()), 1.0)
    most = _NIGHT_SHARE_OF_NOISE * math.sqrt(float(residual[~stepped].sum()) / freedom)
    typical = float(case.scatter.sum()) / freedom
    return _night(rest, typical, _wobble(rest, case), 0.0, limit, most)


def _night(
    history: Moments,
    typical: float,
    wobble: float,
    least: float,
    limit: float,
    cap: float = math.inf,
) -> tuple[float, float]:
    """The variance of a whole run's level beyond its samples' noise, and that figure's own."""
    prior = max(_NIGHT_PRIOR**2 * typical, least**2)
    levels = _run_levels(history, history.pooled())
    if len(levels) < 2:
        return prior, 0.0
    spread, freedom = levels - levels.mean(), len(levels) - 1
    if len(levels) > 3:  # about a line, so that a slow slide is not taken for noise
        time = np.arange(len(levels)) - freedom / 2
        spread, freedom = spread - time * (time @ spread) / (time @ time), freedom - 1
    chance = float(_level_variance(history, typical, wobble).mean())
    few = len(levels) < _RUNS_TO_SHOW_WEATHER
    most = max(min(limit * (_LIMIT_SHARE_OF_FEW if few else 1), cap), least)
    excess = min(max(float(spread @ spread) / freedom - chance, 0.0), most**2)
    night = max(excess, prior * _NIGHT_PRIOR_RUNS / (_NIGHT_PRIOR_RUNS + freedom))
    return night, 0.0 if few else 2 * excess * (excess + chance) / freedom
