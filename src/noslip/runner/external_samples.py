"""The verdict on samples that were taken elsewhere: by shards, other runs or other tools."""

from collections.abc import Iterable, Sequence

from noslip.config.tiers import Tier
from noslip.core.records import Sample
from noslip.core.results import RunRecord, SuiteResult
from noslip.gates.gate_set import alpha_share
from noslip.runner.evaluation import SuiteEvaluation
from noslip.runner.results.summary import summarise, without_samples
from noslip.runner.suites.prepared import PreparedSuite
from noslip.store.privacy import scores_only
from noslip.store.runs import Store
from noslip.store.writer import SampleWriter


def evaluate_samples(
    suites: Sequence[PreparedSuite],
    samples: Iterable[tuple[str, Sample]],
    tier: Tier,
    alpha: float,
    run: RunRecord,
    store: Store | None = None,
) -> list[SuiteResult]:
    """Each sample comes with its suite's name, in any order. Only a given `store` is written to."""
    share = alpha_share(alpha, [gate for suite in suites for gate in suite.gates])
    evaluations = {s.name: SuiteEvaluation(s, tier, share) for s in suites if not s.obstacle}
    writers = {name: SampleWriter(store, run.id, name) for name in evaluations} if store else {}
    for name, sample in samples:
        if evaluation := evaluations.get(name):
            dataset = evaluation.suite.dataset
            position = dataset.positions[sample.case]
            if writers:
                shown = writers[name].add(dataset[position], dataset.hashes[position], sample)
            else:
                shown = scores_only(sample) if dataset.held_out[position] else sample
            evaluation.add(position, sample, shown)
            evaluation.totals.add(shown, held_out=dataset.held_out[position])

    def conclude(suite: PreparedSuite) -> SuiteResult:
        if suite.obstacle:
            return without_samples(suite, suite.obstacle)
        result, table = summarise(evaluations[suite.name], run)
        if writers:
            writers[suite.name].finish(table)
        return result

    return [conclude(suite) for suite in suites]
