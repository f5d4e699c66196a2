"""What a baseline predicts for each case's next sample, and the variance components behind it.

A score is modelled as the case's mean, plus a shift of the whole run, plus a case-by-run
interaction, plus the sample's own noise. Each case's mean and variance are shrunk toward the
suite's by empirical Bayes.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from noslip.stats.basics import TINY, Floats, Indices, Mask, Moments, ratio

# The prior between-run standard deviation, as a share of a sample's, and its weight in runs.
_PRIOR_RUN_SD, _PRIOR_RUNS = 0.025, 2
# Caps on the between-run standard deviation, as a share of a score's range or a quantity's mean.
# A larger difference between promoted runs is treated as a change in the agent.
_MAX_RUN_SD_OF_RANGE, _MAX_RUN_SD_OF_MEAN = 0.025, 0.25
# With fewer runs the cap is lower, so that one real change cannot inflate the variance.
_ENOUGH_RUNS, _FEW_RUNS_CAP_SHARE = 4, 0.4
# The between-run variance of so few runs gets a standard error of this share of its cap, which
# holds false failures near 1% if runs vary by a point. For a low-noise agent the cap is lower: a
# share of a sample's standard deviation.
_FEW_RUNS_ERROR, _FEW_RUNS_SD_SHARE = 0.3, 0.1
# Runs differ only through their samples, so by at most this share of a sample's deviation.
_MAX_RUN_SD_OF_SAMPLE_SD = 0.25
# A case has a change point when its mean moved this far, with this many samples on either side.
_STEP_SIZE, _STEP_SAMPLES = 0.75, 3
# A run is an outlier when it lies this many deviations, and at least this far, from the median.
_OUTLIER_Z, _OUTLIER_GAP = 3.5, 0.025


@dataclass(frozen=True)
class Forecast:
    n: Floats  # samples behind each case; 0 where the baseline does not know it
    mean: Floats
    sum_squares: Floats
    expected: Floats  # the posterior mean
    sample_variance: Floats  # of one sample about the case's true mean
    posterior_variance: Floats  # of `expected`
    runs: Floats
    between_run_variance: float
    between_run_error: float  # the standard error of that variance
    interaction_variance: float  # case by run: it correlates a case's samples within a run
    bounded: bool
    last_run: Moments  # of each case, even if that run is an outlier
    run_means: tuple[float, ...]  # of every run, adjusted for differences in the mix of cases

    @property
    def known(self) -> Mask:
        return self.n > 0

    @cached_property
    def pass_or_fail(self) -> bool:
        """Only scores of 0 and 1 reach the Bernoulli variance."""
        return self.bounded and np.allclose(self.sum_squares, self.n * self.mean * (1 - self.mean))

    @property
    def max_loss(self) -> Floats:
        """How far one sample can fall: to zero, or for a quantity, by doubling."""
        if self.bounded or self.expected.any():
            return np.abs(self.expected)
        return np.ones(len(self.n))  # a quantity that was always zero has nothing to double

    @property
    def max_gain(self) -> Floats:
        return 1 - self.expected if self.bounded else self.max_loss

    def with_run_variance_of(self, other: "Forecast") -> "Forecast":
        """If that is larger. An anchor's few, selected runs understate the between-run variance."""
        variance, error = other.between_run_variance, other.between_run_error
        if variance <= self.between_run_variance:
            return self
        return replace(self, between_run_variance=variance, between_run_error=error)

    def widened_if_few_runs(self, window: "Forecast") -> "Forecast":
        """A window of few runs cannot rule out that runs vary by a point, so allow for it."""
        if not self.bounded or len(window.run_means) >= _ENOUGH_RUNS:
            return self
        sample_sd = math.sqrt(Moments(window.n, window.mean, window.sum_squares).within_variance())
        cap = min(_MAX_RUN_SD_OF_RANGE * _FEW_RUNS_CAP_SHARE, _FEW_RUNS_SD_SHARE * sample_sd)
        return replace(self, between_run_error=_FEW_RUNS_ERROR * cap**2)

    def of_last_run(self) -> "Forecast":
        """From the last run alone, with the between-run variance of all of them."""
        history = self.last_run.take(np.s_[:, None])
        return forecast(history, bounded=self.bounded).with_run_variance_of(self)

    def last_run_gain(self) -> tuple[float, float]:
        """How far the last run lies above this forecast, and the standard error of that."""
        both = self.known & (self.last_run.n > 0)
        if not (cases := both.sum()):
            return 0.0, 0.0
        noise = self.sample_variance[both] @ (1 / self.last_run.n[both] + 1 / self.n[both])
        within_run = noise / cases**2 + self.interaction_variance / cases
        gain = float((self.last_run.mean - self.mean)[both].mean())
        return gain, math.sqrt(within_run + 2 * self.between_run_variance)

    def take(self, index: Mask | Indices) -> "Forecast":
        if index.dtype == bool and index.all():
            return self
        arrays = {k: v[index] for k, v in vars(self).items() if isinstance(v, np.ndarray)}
        return replace(self, **arrays, last_run=self.last_run.take(index))  # type: ignore[arg-type]


def forecast(history: Moments, *, bounded: bool, min_run_sd: float = 0.0) -> Forecast:
    """From moments by case and run. `min_run_sd` is a floor under the between-run prior."""
    history = history.take(np.s_[:, history.n.any(0)])
    last_run, whole = history.take(np.s_[:, -1]), history.pooled()
    run_means = _run_effects(history, whole) + whole.mean[whole.n > 0].mean()
    inliers = _inlier_runs(history, min_run_sd, bounded=bounded)
    # A case that only an outlier run has seen keeps that run.
    counted = inliers | ~history.n[:, inliers].any(1, keepdims=True)
    history = Moments(history.n * counted, history.mean, history.sum_squares * counted)
    case = history.pooled()
    known, within = case.n > 0, case.within_variance()
    suite_mean = float(case.mean[known].mean())
    mean_variance = ratio(np.full(len(known), within), case.n)
    between = float(case.mean[known].var() - mean_variance[known].mean())
    between = max(between, within / 100, TINY)
    reliability = np.where(known, between / (between + mean_variance), 0)
    # For pass/fail scores this matches the posterior of a beta-binomial model.
    prior_dof = 2 * (1 + within / between)
    sample_variance = (case.sum_squares + prior_dof * within) / (case.dof + prior_dof)
    interaction = _interaction_variance(history, case)
    cap = _MAX_RUN_SD_OF_RANGE if bounded else _MAX_RUN_SD_OF_MEAN * abs(suite_mean)
    runs = history.take(np.s_[:, inliers])
    run_variance, error = _between_runs(runs, within, interaction, min_run_sd, cap)
    if bounded and run_variance > _PRIOR_RUN_SD**2 * within and runs.n.shape[1] > 1:
        run_variance, error = _between_runs_without_steps(runs, cap) or (run_variance, error)
    return Forecast(
        *case,
        expected=suite_mean + reliability * (case.mean - suite_mean),
        sample_variance=sample_variance,
        posterior_variance=reliability * ratio(sample_variance, case.n),
        runs=(history.n > 0).sum(1).astype(float),
        between_run_variance=run_variance,
        between_run_error=error,
        interaction_variance=interaction,
        bounded=bounded,
        last_run=Moments(*map(np.ascontiguousarray, last_run)),
        run_means=tuple(run_means.tolist()),
    )


def _inlier_runs(history: Moments, min_run_sd: float, *, bounded: bool) -> Mask:
    """All runs but those far from the median run, which must not move the reference."""
    if history.n.shape[1] < 2:
        return np.ones(history.n.shape[1], bool)
    case = history.pooled()
    effects, within = _run_effects(history, case), case.within_variance()
    gap = np.abs(effects - np.median(effects))
    variance = _sampling_variance(history, within, 0.0) + _PRIOR_RUN_SD**2 * within + min_run_sd**2
    robust_sd = 1.4826 * np.median(gap)
    if len(effects) == 2:  # neither is the median, so a far higher one is left out until confirmed
        gap, variance, robust_sd = effects - effects.min(), 2 * variance, 0.0
    min_gap = _OUTLIER_GAP * (1 if bounded else abs(case.mean[case.n > 0].mean()))
    return np.asarray(gap <= np.maximum(_OUTLIER_Z * np.sqrt(variance).clip(robust_sd), min_gap))


def _run_effects(history: Moments, case: Moments) -> Floats:
    """Each run's mean deviation from its cases' own means."""
    present = history.n > 0
    return ratio(((history.mean - case.mean[:, None]) * present).sum(0), present.sum(0))


def _sampling_variance(history: Moments, within: float, interaction: float) -> Floats:
    """Of each run's mean, if there were no between-run variance."""
    cases = (history.n > 0).sum(0)
    per_case = ratio(np.full(history.n.shape, within), history.n)
    return ratio(per_case.sum(0) + interaction * cases, cases**2.0)


def _interaction_variance(history: Moments, case: Moments) -> float:
    """The variance component of case by run, from a two-way analysis of variance."""
    between_dof = np.maximum((history.n > 0).sum(1) - 1, 0).sum()
    if not history.dof.any() or not between_dof:
        return 0.0
    residual = history.mean - case.mean[:, None] - _run_effects(history, case)
    between = (history.n * residual**2).sum() / between_dof
    repeats = history.n[history.n > 0].mean()
    return max(float((between - history.within_variance()) / repeats), 0.0)


def _between_runs_without_steps(history: Moments, cap: float) -> tuple[float, float] | None:
    """Leaves out the cases with a change point: breaking or being fixed is not noise."""
    whole = history.pooled()
    if np.median(whole.n[whole.n > 0]) < _STEP_SAMPLES:  # any difference would look like a step
        return None
    residual, stepped = whole.sum_squares, np.zeros(len(whole.n), bool)
    for split in range(1, history.n.shape[1]):
        before = history.take(np.s_[:, :split]).pooled()
        after = history.take(np.s_[:, split:]).pooled()
        residual = np.minimum(residual, before.sum_squares + after.sum_squares)
        enough = np.minimum(before.n, after.n) >= _STEP_SAMPLES
        stepped |= enough & (np.abs(before.mean - after.mean) >= _STEP_SIZE)
    if stepped[whole.n > 0].all():
        return None
    rest = history.take(~stepped)
    case = rest.pooled()
    residual_sd = math.sqrt(case._replace(sum_squares=residual[~stepped]).within_variance())
    within, interaction = case.within_variance(), _interaction_variance(rest, case)
    return _between_runs(rest, within, interaction, 0.0, cap, residual_sd)


def _between_runs(
    history: Moments,
    within: float,
    interaction: float,
    min_sd: float,
    cap: float,
    residual_sd: float = math.inf,
) -> tuple[float, float]:
    """The variance of the runs' means beyond their sampling variance, and its standard error."""
    prior = max(_PRIOR_RUN_SD**2 * within, min_sd**2)
    effects = _run_effects(history, history.pooled())
    if len(effects) < 2:
        return prior, 0.0
    residuals, dof = effects - effects.mean(), len(effects) - 1
    if len(effects) > 3:  # detrended, so that a slow decline is not taken for noise
        time = np.arange(len(effects)) - dof / 2
        residuals, dof = residuals - time * (time @ residuals) / (time @ time), dof - 1
    sampling = float(_sampling_variance(history, within, interaction).mean())
    few = len(effects) < _ENOUGH_RUNS
    cap = min(cap * (_FEW_RUNS_CAP_SHARE if few else 1), _MAX_RUN_SD_OF_SAMPLE_SD * residual_sd)
    excess = min(max(float(residuals @ residuals) / dof - sampling, 0.0), max(cap, min_sd) ** 2)
    variance = max(excess, prior * _PRIOR_RUNS / (_PRIOR_RUNS + dof))
    return variance, 0.0 if few else math.sqrt(2 * excess * (excess + sampling) / dof)
