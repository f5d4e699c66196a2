"""Notices about models, the cache and what the run could not see of its own cost."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from msgspec.structs import replace

from noslip.agents.base import LiveOptions
from noslip.config.tiers import Tier
from noslip.core.errors import NoslipError
from noslip.core.results import Notice, RunRecord, SuiteResult
from noslip.core.text import plural
from noslip.providers import Models
from noslip.runner.sampling.sampler import Sampler
from noslip.store.runs import Store

_HEALTHY_RATE = 0.5  # of cache hits; a run with under half of such a rate has collapsed
_RUNS_SEARCHED = 20
_INVISIBLE = "spend_invisible"


def sampling_notices(sampler: Sampler, tier: Tier, result: SuiteResult) -> Iterator[Notice]:
    now, counts = result.record, result.samples
    if now and counts.cached:
        live = counts.total - counts.cached
        yield Notice(
            "cache",
            f"{plural(counts.cached, 'sample')} came from the cache, and {live:,} were live.",
            {"cached": counts.cached, "live": live, "hit_rate": now.cache_rate},
            warning=False,
        )
    if not isinstance(options := sampler.agent.options, LiveOptions):
        return
    limited = tier.budget.usd or tier.budget.tokens or options.budget.usd
    metered = getattr(options, "meter", None)
    if sampler.unseen_spend and (limited or metered or sampler.unmetered_calls):
        yield _invisible_spend(sampler.unseen_spend, None if metered is None else bool(metered))


def _invisible_spend(samples: int, metered: bool | None) -> Notice:
    """`metered` is None for a kind of agent that has no meter."""
    advice, figures = "Have it report cost_usd or tokens.", {"samples": float(samples)}
    if metered is not None:
        advice = "The meter saw no call of theirs." if metered else "Set `meter: true`."
        figures["metered"] = float(metered)
    return Notice(
        _INVISIBLE,
        f"The agent's spend is invisible in {plural(samples, 'sample')}, so no cost or budget "
        f"counts it. {advice}",
        figures,
    )


def merged_spend_notice(notices: Sequence[Notice]) -> list[Notice]:
    """The notices of several shards, with their counts of invisible spend added up."""
    counted = [n for n in notices if n.kind == _INVISIBLE and n.figures]
    if not counted:
        return list(notices)
    samples, metered = sum(n.figures["samples"] for n in counted), counted[0].figures.get("metered")
    total = _invisible_spend(int(samples), None if metered is None else bool(metered))
    return [*(notice for notice in notices if notice not in counted), total]


def with_cache_notice(result: SuiteResult, store: Store, config: str) -> SuiteResult:
    """For a run that may use the cache. The usual rate is that of its tier's last run."""
    now = result.record
    if now is None or now.cache_rate >= _HEALTHY_RATE or not result.samples.total:
        return result
    same_tier = (run for run in reversed(result.history) if run.tier == now.tier)
    last = _last_record(store, config, result.name, now) or next(same_tier, None)
    if last and last.cache_rate >= _HEALTHY_RATE and now.cache_rate < last.cache_rate / 2:
        notice = Notice(
            "cache_collapsed",
            f"The cache's hit rate fell from {last.cache_rate:.0%} to {now.cache_rate:.0%}. If no "
            "prompt or model changed, look for a time or a random id in the requests.",
            {"before": last.cache_rate, "now": now.cache_rate},
        )
        return replace(result, notices=(*result.notices, notice))
    return result


def _last_record(store: Store, config: str, suite: str, now: RunRecord) -> RunRecord | None:
    for run in store.runs(config)[:_RUNS_SEARCHED]:
        if run.tier == now.tier and run.id != now.id and run.verdict not in (None, "error"):
            with suppress(NoslipError):
                suites = store.result(run.id).suites
                if record := next((s.record for s in suites if s.name == suite), None):
                    return record
    return None


def provider_notices(models: Models) -> Iterator[Notice]:
    for warning in models.floating_aliases():
        yield Notice("floating_alias", warning)
    if problem := models.gateway.cache.problem:
        yield Notice("cache_trouble", problem)
    for endpoint in models.endpoints():
        if count := endpoint.retried:
            said = f"{plural(count, 'failed request')} to {endpoint.name} had to be sent again."
            yield Notice("retries", said, {"retries": count}, warning=False)
