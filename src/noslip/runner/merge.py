"""`noslip merge`: one verdict on the samples of all a run's shards."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec
from msgspec import structs

from noslip.baseline.grader_hash import same_grader
from noslip.config.project import Project
from noslip.config.tiers import find_tier
from noslip.core.errors import NoslipError
from noslip.core.files import digest, shown
from noslip.core.masking import MASK
from noslip.core.records import USAGE_METRICS, Sample, to_json
from noslip.core.results import CaseTable, Notice, RunResult, SuiteResult
from noslip.core.text import plural, some
from noslip.run_scope import RunScope
from noslip.runner.base_ref.review import change_notices, with_review
from noslip.runner.base_ref.watch import merge_loaded
from noslip.runner.external_samples import evaluate_samples
from noslip.runner.results.cost_notices import merged_spend_notice
from noslip.runner.results.header import RunHeader
from noslip.runner.results.notices import FROM_SCORES
from noslip.runner.resume import RunSetup
from noslip.runner.suites.baseline_checks import check_baseline
from noslip.runner.suites.prepared import PreparedSuite
from noslip.runner.suites.spec import SuiteSpec, define_suite
from noslip.store.portable import CaseLine, RunLine, SampleLine, SuiteLine, read_run
from noslip.store.runs import Store


class Unmergeable(NoslipError):
    """The files are not one whole run, so nothing was measured."""

    exit_code = 3


class _Shard:
    """A shard's file, checked to its end. Its samples stay on disk."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.tables: dict[str, CaseTable] = {}
        self.counts: dict[str, Counter[str]] = {}  # of samples, by suite and case
        self.masked_cases: list[tuple[str, bytes]] = []  # by content hash
        if not path.exists():
            raise Unmergeable(f"The shard {shown(path)} is missing.")
        if path.suffix.lower() != ".jsonl":
            raise NoslipError(f"{shown(path)} is no shard. Write each with `-o FILE.jsonl`.")
        try:
            opening = self._scan()
        except NoslipError as error:
            raise Unmergeable(str(error)) from None
        self.result = opening.result
        outcomes: list[RunResult | SuiteResult] = [self.result, *self.result.suites]
        if stopped := next((each for each in outcomes if each.verdict == "error"), None):
            raise Unmergeable(f"The shard {shown(path)} did not finish: {stopped.reason}")
        try:
            setup = msgspec.convert(opening.setup, RunSetup)
        except msgspec.ValidationError:
            setup = None
        if setup is None or setup.request.shard is None:
            raise Unmergeable(f"{shown(path)} is no shard: it was not run with --shard.")
        self.options, self.parts = setup.request, setup.parts
        self.index, self.count = setup.request.shard

    def _scan(self) -> RunLine:
        hashes, counts = dict[str, str](), Counter[str]()
        for line in read_run(self.path):
            match line:
                case RunLine():
                    opening = line
                case SuiteLine(name=name, table=table):
                    self.tables[name], counts = table, self.counts.setdefault(name, Counter())
                    hashes = dict(zip(table.ids, table.hashes, strict=True))
                case CaseLine(case=case) if case.id in hashes and MASK.encode() in to_json(case):
                    self.masked_cases.append((hashes[case.id], to_json(case)))
                case SampleLine(sample=sample):
                    counts[sample.case] += 1
        return opening

    def samples(self) -> Iterator[tuple[str, Sample]]:
        suite = ""
        for line in read_run(self.path):
            if isinstance(line, SuiteLine):
                suite = line.name
            elif isinstance(line, SampleLine):
                yield suite, line.sample

    @property
    def identity(self) -> dict[str, object]:
        """What all the shards of one run have in common."""
        return {
            "the number of shards": self.count,
            "the tier": self.options.tier,
            "the repeats": self.options.repeats,
            "the suites": sorted(suite.name for suite in self.result.suites),
            "the commit": self.result.commit,
            **self.parts,
        }


async def merge(project: Project, paths: Sequence[Path], base: str | None = None) -> RunResult:
    review = change_notices(project, base)
    shards = _whole_run([_Shard(path) for path in paths])
    first, header = shards[0].result, _header(project, shards)
    skipped = [result for result in first.suites if result.verdict == "skipped"]
    async with RunScope(project) as scope:
        suites = [
            await _suite(define_suite(scope, result.name), result, shards)
            for result in first.suites
            if result not in skipped
        ]
    tier = structs.replace(find_tier(project.tiers, first.tier), sampling="all")
    samples = (pair for shard in shards for pair in shard.samples())
    with Store(project.root) as store:
        store.begin_run(header.id, header.config, header.started, header.tier)
        # What a shard masked in a case must not come back from the dataset's own copy.
        store.add_samples([], [], [case for shard in shards for case in shard.masked_cases])
        results = evaluate_samples(
            suites, samples, tier, project.options.alpha, header.record, store
        )
        notices = {notice.message: notice for shard in shards for notice in shard.result.notices}
        merged = header.result([*results, *skipped], notices.values())
        merged = structs.replace(merged, seconds=max(shard.result.seconds for shard in shards))
        merged = with_review(merged, review, store) if base else merged
        store.finish_run(merged)
    return merged


def _header(project: Project, shards: Sequence[_Shard]) -> RunHeader:
    """The commit, the ref and the start time come from the shards, not from this machine."""
    results = [shard.result for shard in shards]
    first = results[0]
    here = RunHeader.begin(project.path, first.tier, first.seed)
    refs = [here.unmerged_ref, *(result.unmerged_ref for result in results)]
    return replace(
        here,
        # The same shards always make the same run, which can then be promoted only once.
        id=f"{first.id.rpartition('-')[0]}-{digest([result.id for result in results])[:6]}",
        started=min(result.started for result in results),
        commit=first.commit,
        unmerged_ref=next(filter(None, refs), None),
    )


def _whole_run(shards: list[_Shard]) -> list[_Shard]:
    first, seen = shards[0], dict[int, _Shard]()
    for shard in shards:
        ours, theirs = shard.identity, first.identity
        if differing := [name for name in ours | theirs if ours.get(name) != theirs.get(name)]:
            raise Unmergeable(
                f"{shown(shard.path)} and {shown(first.path)} are not shards of one run. "
                f"They differ in {', '.join(differing[:3])}."
            )
        if (other := seen.setdefault(shard.index, shard)) is not shard:
            raise Unmergeable(
                f"Shard {shard.index} is given twice: {shown(other.path)} and {shown(shard.path)}."
            )
    if missing := [str(index) for index in range(1, first.count + 1) if index not in seen]:
        raise Unmergeable(f"Of {plural(first.count, 'shard')}, these are missing: {some(missing)}.")
    return [seen[index] for index in sorted(seen)]


async def _suite(spec: SuiteSpec, result: SuiteResult, shards: Sequence[_Shard]) -> PreparedSuite:
    """`result` is the first shard's."""
    name, dataset, grading = spec.name, spec.dataset, spec.grading
    tables = [shard.tables[name] for shard in shards if name in shard.tables]
    available = {i: n for shard in shards for i, n in shard.counts.get(name, {}).items()}
    baseline_metrics = spec.baseline_metrics  # before `left_out` is replaced below
    left_out = grading.metrics.keys() - result.scales.keys()
    grading.leave_out_models()  # the shards recorded their versions; asking would cost a call
    ran = sorted(pair for table in tables for pair in zip(table.ids, table.hashes, strict=True))
    same_cases = ran == list(zip(dataset.ids, dataset.hashes, strict=True))
    graders = (await grading.fingerprints()).items()
    if not same_cases or not all(same_grader(now, tables[0].graders.get(m)) for m, now in graders):
        raise Unmergeable(
            f'The shards ran other cases or graders than "{name}" has here. '
            "Merge them in a checkout of the commit that they ran."
        )
    if missing := [case for case in dataset.ids if case not in available]:
        raise Unmergeable(f'The shards hold no sample of {some(missing)} in "{name}".')
    grading.left_out = left_out
    suite = replace(
        spec.prepare(shards[0].result.tier, tables[0].graders),
        metrics=result.scales | USAGE_METRICS,
        available=available,
        files=tables[0].files,
        loaded=merge_loaded([table.loaded for table in tables]),
        code=result.record.code if result.record else "",
        baseline_metrics=baseline_metrics,
    )
    suite = check_baseline(suite, spec, shards[0].options)
    return replace(suite, notices=[*suite.notices, *_observed(suite, shards)])


def _observed(suite: PreparedSuite, shards: Sequence[_Shard]) -> list[Notice]:
    """What the shards noticed while they ran, and the merged scores cannot show."""
    known = {*FROM_SCORES, *(notice.kind for notice in suite.notices)}
    results = (each for shard in shards for each in shard.result.suites if each.name == suite.name)
    notices = [notice for each in results for notice in each.notices if notice.kind not in known]
    return list({notice.message: notice for notice in merged_spend_notice(notices)}.values())
