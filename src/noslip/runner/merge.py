"""`noslip merge`: one verdict on the samples of all a run's shards."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
from msgspec.structs import replace

from noslip.baseline.grader_hash import same_grader
from noslip.config.project import Project
from noslip.config.tiers import find_tier
from noslip.core.errors import NoslipError
from noslip.core.files import digest, shown
from noslip.core.masking import MASK
from noslip.core.records import USAGE_METRICS, Case, Sample, to_json
from noslip.core.results import CaseTable, RunResult, SuiteResult
from noslip.core.text import plural, some
from noslip.providers import Models
from noslip.runner.baseline_checks import held_to_baseline
from noslip.runner.resume import Setup
from noslip.runner.session import Session
from noslip.runner.spec import SuiteSpec, define_suite
from noslip.runner.suite import PreparedSuite
from noslip.runner.watch import merge_loaded
from noslip.store.portable import import_run
from noslip.store.runs import Store


class Unmergeable(NoslipError):
    """The files are not one whole run, so nothing was measured."""

    exit_code = 3


@dataclass(frozen=True)
class _Shard:
    path: Path
    result: RunResult
    setup: Setup
    index: int
    count: int

    @property
    def identity(self) -> dict[str, object]:
        """What all the shards of one run have in common."""
        request = self.setup.request
        return {
            "the number of shards": self.count,
            "the tier": request.tier,
            "the repeats": request.repeats,
            "the suites": sorted(suite.name for suite in self.result.suites),
            "the commit": self.result.commit,
            **self.setup.parts,
        }


class _Replay:
    concurrency = 1

    def __init__(self, store: Store, suite: str, tables: dict[str, CaseTable]) -> None:
        self._store, self._suite = store, suite
        self._runs = {case: run for run, table in tables.items() for case in table.ids}
        self.available = Counter(s.case for run in tables for s in store.samples(run, suite))

    async def take(self, case: Case, repeat: int, earlier: Sample | None = None) -> Sample:
        sample = self._store.sample(self._runs[case.id], self._suite, case.id, repeat)
        assert sample is not None  # `available` counted it
        return sample


async def merge(project: Project, paths: Sequence[Path]) -> RunResult:
    with TemporaryDirectory() as folder, Store(Path(folder)) as parts, Store(project.root) as store:
        shards = _whole_run([_read(parts, path) for path in paths])
        first = shards[0]
        suites, skipped = [], []
        async with Models(project) as models:
            for result in first.result.suites:
                if result.verdict == "skipped":
                    skipped.append(result)
                    continue
                tables = {s.result.id: parts.table(s.result.id, result.name) for s in shards}
                found = {run: table for run, table in tables.items() if table}
                spec = define_suite(project, result.name, models)
                suites.append(await _suite(spec, first, result, parts, found))
                _keep_masks(parts, store, list(found.values()))
        request = replace(first.setup.request, shard=None, repeats=None, resume=False)
        tier = replace(find_tier(project.tiers, request.tier), sampling="all", max_minutes=None)
        session = Session(project.path, store, tier, request, project.options.alpha)
        # The same shards always make the same run, which can then be promoted only once.
        session.id = (
            f"{first.result.id.rpartition('-')[0]}-{digest([s.result.id for s in shards])[:6]}"
        )
        session.started = min(shard.result.started for shard in shards)
        session.notices = [*{n.message: n for s in shards for n in s.result.notices}.values()]
        merged = await session.run(suites, skipped)
        # Where and on what the samples were taken is the shards' to say, not this machine's.
        unmerged = merged.unmerged_ref or next(
            filter(None, (s.result.unmerged_ref for s in shards)), None
        )
        seconds = max(shard.result.seconds for shard in shards)
        merged = replace(merged, commit=first.result.commit, unmerged_ref=unmerged, seconds=seconds)
        store.finish_run(merged)
        return merged


def _read(parts: Store, path: Path) -> _Shard:
    if not path.exists():
        raise Unmergeable(f"The shard {shown(path)} is missing.")
    if path.suffix.lower() != ".jsonl":
        raise NoslipError(f"{shown(path)} is no shard. Write each with `-o FILE.jsonl`.")
    try:
        result = parts.result(import_run(parts, path))
    except NoslipError as error:
        raise Unmergeable(str(error)) from None
    outcomes: list[RunResult | SuiteResult] = [result, *result.suites]
    if stopped := next((each for each in outcomes if each.verdict == "error"), None):
        raise Unmergeable(f"The shard {shown(path)} did not finish: {stopped.reason}")
    try:
        setup = msgspec.convert(parts.setup(result.id), Setup)
    except msgspec.ValidationError:
        setup = None
    if setup is None or setup.request.shard is None:
        raise Unmergeable(f"{shown(path)} is no shard: it was not run with --shard.")
    return _Shard(path, result, setup, *setup.request.shard)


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


async def _suite(
    spec: SuiteSpec,
    shard: _Shard,
    result: SuiteResult,
    parts: Store,
    tables: dict[str, CaseTable],
) -> PreparedSuite:
    dataset, grading, table = spec.dataset, spec.grading, next(iter(tables.values()))
    graded = grading.metrics.keys() & result.scales.keys()
    remembered = spec.remembered  # before `left_out` is replaced below
    left_out = grading.metrics.keys() - graded
    grading.leave_out_models()  # their versions are the shards' to say; asking would cost a call
    ran = sorted(pair for t in tables.values() for pair in zip(t.ids, t.hashes, strict=True))
    graders = (await grading.fingerprints()).items()
    same_graders = all(same_grader(now, table.graders.get(name)) for name, now in graders)
    if not same_graders or ran != list(zip(dataset.ids, dataset.hashes, strict=True)):
        raise Unmergeable(
            f'The shards ran other cases or graders than "{result.name}" has here. '
            "Merge them in a checkout of the commit that they ran."
        )
    grading.left_out = left_out
    baseline_state, gates = spec.baseline_state(table.graders), spec.gates_of(shard.result.tier)
    suite = PreparedSuite(
        name=result.name,
        dataset=dataset,
        source=_Replay(parts, result.name, tables),
        metrics=result.scales | USAGE_METRICS,
        gates=[gate for gate in gates if gate.metric not in left_out],
        baseline_state=baseline_state,
        graders=table.graders,
        files=table.files,
        loaded=lambda: merge_loaded([table.loaded for table in tables.values()]),
        code=result.record.code if result.record else "",
        remembered=remembered,
        left_out=[gate for gate in gates if gate.metric in left_out],
        partial="its tier left out its judges" if left_out else None,
        awaits_promotion=True,
    )
    return held_to_baseline(suite, spec, shard.setup.request)


def _keep_masks(parts: Store, store: Store, tables: Sequence[CaseTable]) -> None:
    """What a shard masked in a case must not come back from the dataset's own copy."""
    bodies = ((content, to_json(parts.case(content))) for t in tables for content in t.hashes)
    store.add_samples([], [], [pair for pair in bodies if MASK.encode() in pair[1]])
