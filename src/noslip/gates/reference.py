"""What gates compare a run with: a baseline or a concurrent control, as forecasts by case."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from statistics import median_low

import numpy as np

from noslip.baseline.amendments import Allowance
from noslip.baseline.file import Baseline
from noslip.baseline.score_text import read_runs, scored_share
from noslip.core.records import Metric
from noslip.core.results import Audit, ReferenceName
from noslip.gates.score_matrix import ScoreMatrix, oriented, outcomes
from noslip.stats.aggregate import Tries
from noslip.stats.basics import Floats, Mask, Moments, ratio
from noslip.stats.forecast import Forecast, forecast

# Timing varies between runs with the machine and the provider's load, whatever the agent does.
_LATENCY_RUN_SD_SHARE, _LATENCY_RUN_SD_SECONDS = 0.05, 0.002


def history_of(texts: Sequence[str], metric: Metric, tries: Tries | None = None) -> Moments:
    """Moments by case and run, from the baseline's score text."""
    distinct, rows = read_runs(texts)
    return Moments.of(outcomes(metric, distinct, tries)).take(rows)


def forecast_of(history: Moments, metric: Metric) -> Forecast:
    min_run_sd = 0.0
    if metric.name == "latency" and history.n.any():
        usual = abs(float(history.mean[history.n > 0].mean()))
        min_run_sd = max(_LATENCY_RUN_SD_SHARE * usual, _LATENCY_RUN_SD_SECONDS)
    return forecast(history, bounded=metric.bounds is not None, min_run_sd=min_run_sd)


def _pooled(audits: Iterable[Audit]) -> Audit:
    every = list(audits)
    if (samples := sum(audit.samples for audit in every)) < 1:
        return Audit(0.0, 1.0)
    return Audit(sum(audit.correction * audit.samples for audit in every) / samples, samples)


class Reference:
    name = "the baseline"  # in the gates' sentences
    concurrent = False

    def __init__(
        self, baseline: Baseline | None, ids: Sequence[str], allowances: Sequence[Allowance] = ()
    ) -> None:
        self.exists, self.allowances = baseline is not None, allowances
        self._baseline = baseline or Baseline(suite="")
        self._records = [self._baseline.cases.get(case_id) for case_id in ids]
        self._forecasts: dict[tuple[str, Tries | None], dict[ReferenceName, Forecast]] = {}
        self._shares: dict[str, Floats | None] = {}
        self._audits: dict[str, Audit] = {}
        self.new: Mask = np.array([self.exists and not record for record in self._records], bool)

    def _window(self, metric: Metric) -> list[str]:
        return [r.scores.get(metric.name, "") if r else "" for r in self._records]

    def _anchor(self, metric: Metric) -> list[str]:
        return [r.anchor.get(metric.name, "") if r else "" for r in self._records]

    def forecasts(
        self, metric: Metric, tries: Tries | None = None
    ) -> dict[ReferenceName, Forecast]:
        """The window's forecast, and the anchor's where it differs. Empty without history."""
        if (metric.name, tries) not in self._forecasts:
            self._forecasts[metric.name, tries] = self._fit(metric, tries)
        return self._forecasts[metric.name, tries]

    def _fit(self, metric: Metric, tries: Tries | None) -> dict[ReferenceName, Forecast]:
        window, anchor = self._window(metric), self._anchor(metric)
        if not any(window) or not (history := history_of(window, metric, tries)).n.any():
            return {}
        found: dict[ReferenceName, Forecast] = {"window": forecast_of(history, metric)}
        if anchor != window and (history := history_of(anchor, metric, tries)).n.any():
            found["anchor"] = forecast_of(history, metric).with_run_variance_of(found["window"])
        return {name: each.widened_if_few_runs(found["window"]) for name, each in found.items()}

    @property
    def latest_follows_change(self) -> bool:
        """Whether the last promoted run was of a merge, or of other code than the one before."""
        runs = self._baseline.runs
        if len(runs) < 2:
            return False
        before, last = runs[-2:]
        new_inputs = bool(before.inputs and last.inputs) and before.inputs != last.inputs
        return new_inputs or before.code != last.code or last.tier != "nightly"

    def scored_share(self, metric: Metric) -> Floats | None:
        """How often each case was scored; NaN for a new case. None if the metric has no history."""
        if metric.name not in self._shares:
            texts = self._window(metric)
            share = cache(partial(scored_share, repeats=self._unmarked_repeats(texts)))
            texts = [a or b for a, b in zip(texts, self._anchor(metric), strict=True)]
            shares = np.where(self.new, np.nan, [share(text) for text in texts])
            self._shares[metric.name] = shares if any(texts) else None
        return self._shares[metric.name]

    def _unmarked_repeats(self, texts: Sequence[str]) -> dict[int, int]:
        """By age, the repeats of runs stored before unscored samples were written as "nan"."""
        ages = [age for age, run in enumerate(self._baseline.runs[::-1], 1) if run.audits is None]
        if not ages or not any(texts):
            return {}
        distinct, rows = read_runs(texts)
        counts = (~np.isnan(distinct)).sum(-1)[rows]
        scored = {age: counts[:, -age] for age in ages if age <= counts.shape[1]}
        return {age: int(np.quantile(n[n > 0], 0.95)) for age, n in scored.items() if n.any()}

    def usual_failure_rate(self, key: str) -> float:
        """The share of samples in which a call fails in a typical run, or did in a passing one."""
        runs = [run for run in self._baseline.runs if run.failed_calls is not None]
        shares = [(run.failed_calls or {}).get(key, 0.0) for run in runs]
        return max(median_low(shares), shares[-1] * runs[-1].passed) if runs else 0.0

    def broken(self, metric: Metric) -> Mask:
        return np.array([bool(r and metric.name in r.broken) for r in self._records], bool)

    def audit(self, metric: Metric) -> Audit:
        """A cascade's error in the window, or in its first runs if it has clearly grown since."""
        if metric.name not in self._audits:
            now = _pooled(self._window_audits(metric))
            first = _pooled(self._baseline.first_audits.get(metric.name, ()))
            error = (abs(now.correction) * (1 / now.samples + 1 / first.samples)) ** 0.5
            self._audits[metric.name] = first if first.correction > now.correction + error else now
        return self._audits[metric.name]

    def _window_audits(self, metric: Metric) -> Iterator[Audit]:
        for age, run in enumerate(reversed(self._baseline.runs), 1):
            if run.audits is not None:
                yield from filter(None, [run.audits.get(metric.name)])
            elif metric.name in run.means:  # its mean was corrected, and its scores were not
                scores = history_of(self._window(metric), metric)
                if age <= scores.n.shape[1] and (ran := scores.n[:, -age] > 0).any():
                    mean = float(oriented(metric, np.array(run.means[metric.name])))
                    samples = float(scores.n[:, -age].sum()) * (metric.least_audit or 1.0)
                    yield Audit(mean - float(scores.mean[ran, -age].mean()), samples)

    def expected(self, metric: Metric) -> Floats | None:
        window = self.forecasts(metric).get("window")
        return None if window is None else np.where(window.known, window.expected, np.nan)

    def unpaired(self, metric: Metric) -> Floats:
        """The baseline's case means, when it shares no case with this run."""
        if any(self._records) or not self._baseline.cases:
            return np.empty(0)
        cases = self._whole_history(metric).pooled()
        return cases.mean[cases.n > 0]

    def whole(self, metric: Metric) -> Forecast:
        """The window's forecast for the baseline's own cases, whichever this run has."""
        return forecast_of(self._whole_history(metric), metric)

    def _whole_history(self, metric: Metric) -> Moments:
        records = self._baseline.cases.values()
        return history_of([record.scores.get(metric.name, "") for record in records], metric)


class ConcurrentControl(Reference):
    """The scores of another version of the agent, sampled by turns with the one that is gated.

    Both see the same provider at the same time, so between-run variance, load and outages explain
    no difference. A cascade's scores must be the judge's own on both sides.
    """

    def __init__(self, control: ScoreMatrix, ids: Sequence[str], name: str) -> None:
        super().__init__(None, ids)
        self.exists, self.concurrent, self.name, self._control = True, True, name, control

    def _fit(self, metric: Metric, tries: Tries | None) -> dict[ReferenceName, Forecast]:
        history = Moments.of(outcomes(metric, self._control.values[metric.name], tries)[:, None])
        if not history.n.any():
            return {}
        found = forecast_of(history, metric)
        drifts = metric.name == "latency"  # from minute to minute, so it varies even between these
        return {"window": found if drifts else replace(found, between_run_variance=0)}

    def scored_share(self, metric: Metric) -> Floats | None:
        taken, scored = self._control.taken, ~np.isnan(self._control.values[metric.name])
        answered = scored | (taken & ~self._control.missing[metric.name])
        return ratio(scored.sum(1), answered.sum(1)) if taken.any() else None

    def usual_failure_rate(self, key: str) -> float:
        return 1.0  # an outage hits both sides alike, so it excuses neither
