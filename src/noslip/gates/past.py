"""A baseline as forecasts for today's cases."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from noslip.baseline.amendments import Allowance
from noslip.baseline.file import Baseline
from noslip.baseline.notation import read_runs
from noslip.gates.board import oriented
from noslip.records import Metric
from noslip.stats.aggregate import Tries
from noslip.stats.basics import Floats, Moments
from noslip.stats.forecast import Forecast, forecast

Reference = Literal["window", "anchor"]

# Timing varies between runs with the machine and the provider's load, whatever the agent does.
_LATENCY_NIGHT_SHARE, _LATENCY_NIGHT_SECONDS = 0.05, 0.002


def history_of(texts: Sequence[str], metric: Metric, tries: Tries | None = None) -> Moments:
    """Moments by case and run, from the baseline's notation."""
    distinct, rows = read_runs(texts)
    values = oriented(metric, distinct)
    return Moments.of(tries.blocks(values) if tries else values).take(rows)


def forecast_of(history: Moments, metric: Metric) -> Forecast:
    least_night = 0.0
    if metric.name == "latency" and history.n.any():
        usual = abs(float(history.mean[history.n > 0].mean()))
        least_night = max(_LATENCY_NIGHT_SHARE * usual, _LATENCY_NIGHT_SECONDS)
    return forecast(history, bounded=metric.bounds is not None, least_night=least_night)


class Past:
    def __init__(
        self, baseline: Baseline | None, ids: Sequence[str], allowances: Sequence[Allowance] = ()
    ) -> None:
        self.exists, self.allowances = baseline is not None, allowances
        self._all = baseline.cases if baseline else {}
        self._records = [self._all.get(case_id) for case_id in ids]
        self._forecasts: dict[tuple[str, Tries | None], dict[Reference, Forecast]] = {}

    def forecasts(self, metric: Metric, tries: Tries | None = None) -> dict[Reference, Forecast]:
        """The window's forecast, and the anchor's where it differs. Empty without history."""
        key = metric.name, tries
        if key not in self._forecasts:
            found = self._forecasts[key] = {}
            window = [r.scores.get(metric.name, "") if r else "" for r in self._records]
            anchor = [r.anchor.get(metric.name, "") if r else "" for r in self._records]
            if any(window) and (history := history_of(window, metric, tries)).n.any():
                found["window"] = forecast_of(history, metric)
                if anchor != window and (held := history_of(anchor, metric, tries)).n.any():
                    found["anchor"] = forecast_of(held, metric).in_weather_of(found["window"])
        return self._forecasts[key]

    def expected(self, metric: Metric) -> Floats | None:
        window = self.forecasts(metric).get("window")
        return None if window is None else np.where(window.known, window.expected, np.nan)

    def unpaired(self, metric: Metric) -> Floats:
        """The baseline's case means, when it shares no case with this run."""
        if any(self._records) or not self._all:
            return np.empty(0)
        texts = [record.scores.get(metric.name, "") for record in self._all.values()]
        cases = history_of(texts, metric).pooled()
        return cases.mean[cases.n > 0]
