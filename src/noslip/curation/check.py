"""`noslip dataset check`: what makes a dataset measure less than it seems to."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from noslip.baseline.file import read_baseline
from noslip.baseline.score_text import ABSENT
from noslip.config.project import SuiteOptions
from noslip.core.errors import NoslipError
from noslip.core.files import matching, shown
from noslip.core.records import USAGE_METRICS, as_text
from noslip.core.text import clip, plural, some
from noslip.curation.similarity import QuoteFinder, duplicate_key, grouped, near_pairs, own_texts
from noslip.curation.target import TargetDataset
from noslip.datasets.cases import case_hash
from noslip.datasets.dataset import RowAndCase, distinct_cases
from noslip.datasets.formats import split_sheet
from noslip.datasets.limits import MIB
from noslip.gates.base import SMALLEST_GROUP

FORMAT = 1
_FEWEST_SAMPLES = 3  # before a case is said never to pass
_NAMED = 4  # cases in one finding
_LARGEST_PROMPT = 8 * MIB

# What each kind of finding is called, and whether it is an error.
KINDS = {
    "duplicate_id": ("Ids that are used twice", True),
    "conflict": ("Conflicting labels", True),
    "holdout_overlap": ("Held-out cases that are also visible", True),
    "in_prompt": ("Cases pasted into a prompt", True),
    "duplicate": ("Duplicates", False),
    "holdout_near": ("Held-out cases that are close to a visible one", False),
    "near_duplicate": ("Near-duplicates", False),
    "slice_spelling": ("Slices that differ only in spelling", False),
    "small_slice": (f"Slices too small to gate (under {SMALLEST_GROUP} cases)", False),
    "never_passes": ("Cases that never pass", False),
}


class DatasetFinding(Struct, frozen=True):
    kind: str
    error: bool
    message: str
    cases: tuple[str, ...] = ()


class SliceCoverage(Struct, frozen=True):
    slice: str | None
    cases: int
    labelled: int  # with an `expected` or a grader of their own
    held_out: int


class Review(Struct, frozen=True):
    name: str
    cases: int
    coverage: list[SliceCoverage]
    findings: list[DatasetFinding]
    prompt_files: int  # how many were searched


def review(target: TargetDataset, prompts: Sequence[str] = ()) -> Review:
    """No message quotes a held-out case."""
    if not (pairs := target.read()):
        raise NoslipError(f"{shown(target.path)} holds no cases.")
    if len(target.files()) == 1:  # so its name need not be given with each line
        pairs = [(replace(row, file=""), case) for row, case in pairs]
    texts = own_texts([case.input for _, case in pairs])
    files, coverage = _prompt_files(target, prompts), _coverage(pairs)
    findings = [
        *_repeated_ids(pairs),
        *_duplicates(pairs, texts),
        *_in_prompts(pairs, texts, files),
        *_slice_findings(coverage),
        *_never_passing(target, pairs),
    ]
    findings.sort(key=lambda finding: list(KINDS).index(finding.kind))
    return Review(target.name, len(pairs), coverage, findings, len(files))


def _finding(kind: str, rest: str, cases: Sequence[RowAndCase] = ()) -> DatasetFinding:
    """The message names the first few cases, and goes on with `rest`."""
    names = [f'"{clip(case.id, 60)}" ({row.place})' for row, case in cases[:_NAMED]]
    if len(cases) > _NAMED:
        names.append(f"{len(cases) - _NAMED:,} more")
    message = " and ".join(names) + rest
    return DatasetFinding(kind, KINDS[kind][1], message, tuple(case.id for _, case in cases))


def _repeated_ids(pairs: list[RowAndCase]) -> Iterator[DatasetFinding]:
    for cases in grouped(pairs, lambda pair: pair[1].id).values():
        if len(cases) > 1:
            try:
                list(distinct_cases(cases))
            except NoslipError:
                yield _finding("duplicate_id", ".", cases)


def _duplicates(pairs: list[RowAndCase], texts: list[list[str]]) -> Iterator[DatasetFinding]:
    groups = grouped(range(len(pairs)), lambda at: duplicate_key(pairs[at][1].input)).values()
    for group in (group for group in groups if len(group) > 1):
        cases = [pairs[position] for position in group]
        hidden = {case.held_out for _, case in cases}
        labels = {duplicate_key(c.expected): c.expected for _, c in cases if c.expected is not None}
        if len(hidden) > 1:
            yield _finding("holdout_overlap", " have the same input.", cases)
        if len(labels) > 1:
            which = "different answers" if True in hidden else some(map(as_text, labels.values()))
            yield _finding("conflict", f" have the same input, but expect {which}.", cases)
        elif len(hidden) == 1:
            yield _finding("duplicate", " have the same input.", cases)
    for pair in near_pairs({group[0]: " ".join(texts[group[0]]) for group in groups}):
        cases = [pairs[position] for position in sorted(pair)]
        (_, one), (_, other) = cases
        if duplicate_key(one.expected) != duplicate_key(other.expected):
            continue  # a small change that changes the answer makes a good pair of cases
        kind = "near_duplicate" if one.held_out == other.held_out else "holdout_near"
        quotes = " and ".join(f'"{clip(" ".join(texts[p]), 70)}"' for p in sorted(pair))
        shows = "" if one.held_out or other.held_out else f": {quotes}"
        yield _finding(kind, f"{shows}.", cases)


def _prompt_files(target: TargetDataset, prompts: Sequence[str]) -> list[Path]:
    """The given files; and of a suite, what it watches, its config and its agent's module."""
    files: set[Path] = set()
    for pattern in map(Path, prompts):
        top = Path(pattern.anchor) if pattern.anchor else Path.cwd()
        if not (found := matching(top, [pattern.relative_to(pattern.anchor).as_posix()])):
            raise NoslipError(f"No file matches {pattern}.")
        files.update(found)
    data = {split_sheet(path)[0] for path in target.files()}
    if project := target.project:
        suite = project.suites()[target.name].parse(SuiteOptions)
        module = str(suite.agent.get("python", "")).rpartition(":")[0].removesuffix(".py")
        own = [project.path, project.root / f"{module.replace('.', '/')}.py"]
        files.update(matching(project.root, suite.watch), filter(Path.is_file, own))
        if recorded := suite.agent.get("recorded"):
            data.add(project.root / (recorded["path"] if isinstance(recorded, dict) else recorded))
    kept = {file.resolve() for file in files} - {file.resolve() for file in data}
    return sorted(file for file in kept if file.stat().st_size <= _LARGEST_PROMPT)


def _in_prompts(
    pairs: list[RowAndCase], texts: list[list[str]], files: Sequence[Path]
) -> Iterator[DatasetFinding]:
    finder = QuoteFinder(texts if files else ())
    for file in files:
        with suppress(OSError):
            text = file.read_text(encoding="utf-8", errors="replace")
            for position, line in finder.found_in(text).items():
                where = f" stands in {shown(file)}, line {line}."
                yield _finding("in_prompt", where, [pairs[position]])


def _coverage(pairs: list[RowAndCase]) -> list[SliceCoverage]:
    cases = [case for _, case in pairs]
    labelled = Counter(c.slice for c in cases if c.expected is not None or c.graders)
    hidden = Counter(case.slice for case in cases if case.held_out)
    counts = Counter(case.slice for case in cases).most_common()
    return [SliceCoverage(name, count, labelled[name], hidden[name]) for name, count in counts]


def _slice_findings(coverage: Sequence[SliceCoverage]) -> Iterator[DatasetFinding]:
    names = [row.slice for row in coverage if row.slice is not None]
    for group in grouped(names, duplicate_key).values():
        if len(group) > 1:
            yield _finding("slice_spelling", f"{some(group)} are gated apart.")
    for row in coverage:
        if row.slice is not None and row.cases < SMALLEST_GROUP:
            size = f"{plural(row.cases, 'case')}; {SMALLEST_GROUP - row.cases} more"
            yield _finding("small_slice", f'"{clip(row.slice)}" has {size} would let it block.')


def _never_passing(target: TargetDataset, pairs: list[RowAndCase]) -> Iterator[DatasetFinding]:
    baseline = target.project and read_baseline(target.project.baselines, target.name)
    if not baseline:
        return
    for row, case in pairs:
        record = baseline.cases.get(case.id)
        if record is None or record.hash != case_hash(case):
            continue
        for metric, history in record.scores.items():
            scores = [score for score in history.replace(",", " ").split() if score != ABSENT]
            failing = len(scores) >= _FEWEST_SAMPLES and set(scores) == {"0"}
            if failing and metric not in USAGE_METRICS:
                message = f" failed {metric} in all {len(scores)} samples. Is its label right?"
                yield _finding("never_passes", message, [(row, case)])
