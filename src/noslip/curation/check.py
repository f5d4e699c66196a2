"""`noslip dataset check`: what makes a golden set measure less than it seems to."""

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
from noslip.curation.similarity import Quotations, near_pairs, own_texts, sameness
from noslip.curation.target import TargetDataset
from noslip.datasets.cases import case_hash
from noslip.datasets.dataset import Placed, distinct_cases
from noslip.datasets.limits import MIB
from noslip.datasets.rows import split_sheet
from noslip.gates.base import SMALLEST_GROUP

FORMAT = 1
_FEWEST_SAMPLES = 3  # before a case is said never to pass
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


def review(golden: TargetDataset, prompts: Sequence[str] = ()) -> Review:
    """No message quotes a held-out case."""
    if not (placed := golden.read()):
        raise NoslipError(f"{shown(golden.path)} holds no cases.")
    texts = own_texts([case.input for _, case in placed])
    files, coverage = _prompt_files(golden, prompts), _coverage(placed)
    findings = [
        *_repeated_ids(placed),
        *_alike(placed, texts),
        *_in_prompts(placed, texts, files),
        *_slice_faults(coverage),
        *_never_passing(golden, placed),
    ]
    if len(golden.files()) == 1:  # so its name need not stand beside each line
        place = f"({placed[0][0].file}, "
        findings = [replace(f, message=f.message.replace(place, "(")) for f in findings]
    findings.sort(key=lambda finding: list(KINDS).index(finding.kind))
    return Review(golden.name, len(placed), coverage, findings, len(files))


def _finding(kind: str, message: str, cases: Sequence[Placed] = ()) -> DatasetFinding:
    return DatasetFinding(kind, KINDS[kind][1], message, tuple(case.id for _, case in cases))


def _named(cases: Sequence[Placed], limit: int = 4) -> str:
    names = [f'"{clip(case.id, 60)}" ({row.place})' for row, case in cases[:limit]]
    if len(cases) > limit:
        names.append(f"{len(cases) - limit:,} more")
    return " and ".join(names)


def _groups(keys: Sequence[str]) -> list[list[int]]:
    groups: dict[str, list[int]] = {}
    for position, key in enumerate(keys):
        groups.setdefault(key, []).append(position)
    return list(groups.values())


def _repeated_ids(placed: Sequence[Placed]) -> Iterator[DatasetFinding]:
    for group in _groups([case.id for _, case in placed]):
        if len(cases := [placed[position] for position in group]) > 1:
            try:
                list(distinct_cases(cases))
            except NoslipError:
                yield _finding("duplicate_id", f"{_named(cases)}.", cases)


def _alike(placed: Sequence[Placed], texts: Sequence[Sequence[str]]) -> Iterator[DatasetFinding]:
    groups = _groups([sameness(case.input) for _, case in placed])
    for group in (group for group in groups if len(group) > 1):
        cases = [placed[position] for position in group]
        hidden = {case.held_out for _, case in cases}
        labels = {sameness(c.expected): c.expected for _, c in cases if c.expected is not None}
        same = f"{_named(cases)} have the same input"
        if len(hidden) > 1:
            yield _finding("holdout_overlap", f"{same}.", cases)
        if len(labels) > 1:
            which = "different answers" if True in hidden else some(map(as_text, labels.values()))
            yield _finding("conflict", f"{same}, but expect {which}.", cases)
        elif len(hidden) == 1:
            yield _finding("duplicate", f"{same}.", cases)
    for pair in near_pairs({group[0]: " ".join(texts[group[0]]) for group in groups}):
        cases = [placed[position] for position in sorted(pair)]
        (_, one), (_, other) = cases
        if sameness(one.expected) != sameness(other.expected):
            continue  # a small change that changes the answer makes a good pair of cases
        kind = "near_duplicate" if one.held_out == other.held_out else "holdout_near"
        quotes = " and ".join(f'"{clip(" ".join(texts[p]), 70)}"' for p in sorted(pair))
        shows = "" if one.held_out or other.held_out else f": {quotes}"
        yield _finding(kind, f"{_named(cases)}{shows}.", cases)


def _prompt_files(golden: TargetDataset, prompts: Sequence[str]) -> list[Path]:
    """The given files; and of a suite, what it watches, its config and its agent's module."""
    files: set[Path] = set()
    for pattern in map(Path, prompts):
        top = Path(pattern.anchor) if pattern.anchor else Path.cwd()
        if not (found := matching(top, [pattern.relative_to(pattern.anchor).as_posix()])):
            raise NoslipError(f"No file matches {pattern}.")
        files.update(found)
    data = {split_sheet(path)[0] for path in golden.files()}
    if project := golden.project:
        suite = project.suites()[golden.name].parse(SuiteOptions)
        module = str(suite.agent.get("python", "")).rpartition(":")[0].removesuffix(".py")
        own = [project.path, project.root / f"{module.replace('.', '/')}.py"]
        files.update(matching(project.root, suite.watch), filter(Path.is_file, own))
        if recorded := suite.agent.get("recorded"):
            data.add(project.root / (recorded["path"] if isinstance(recorded, dict) else recorded))
    kept = {file.resolve() for file in files} - {file.resolve() for file in data}
    return sorted(file for file in kept if file.stat().st_size <= _LARGEST_PROMPT)


def _in_prompts(
    placed: Sequence[Placed], texts: Sequence[Sequence[str]], files: Sequence[Path]
) -> Iterator[DatasetFinding]:
    quotations = Quotations(texts if files else ())
    for file in files:
        with suppress(OSError):
            text = file.read_text(encoding="utf-8", errors="replace")
            for position, line in quotations.found_in(text).items():
                case = [placed[position]]
                message = f"{_named(case)} stands in {shown(file)}, line {line}."
                yield _finding("in_prompt", message, case)


def _coverage(placed: Sequence[Placed]) -> list[SliceCoverage]:
    cases = [case for _, case in placed]
    labelled = Counter(c.slice for c in cases if c.expected is not None or c.graders)
    hidden = Counter(case.slice for case in cases if case.held_out)
    counts = Counter(case.slice for case in cases).most_common()
    return [SliceCoverage(name, count, labelled[name], hidden[name]) for name, count in counts]


def _slice_faults(coverage: Sequence[SliceCoverage]) -> Iterator[DatasetFinding]:
    names = [row.slice for row in coverage if row.slice is not None]
    for group in _groups([sameness(name) for name in names]):
        if len(group) > 1:
            yield _finding("slice_spelling", f"{some(names[at] for at in group)} are gated apart.")
    for row in coverage:
        if row.slice is not None and row.cases < SMALLEST_GROUP:
            size = f"{plural(row.cases, 'case')}; {SMALLEST_GROUP - row.cases} more"
            yield _finding("small_slice", f'"{clip(row.slice)}" has {size} would let it block.')


def _never_passing(golden: TargetDataset, placed: Sequence[Placed]) -> Iterator[DatasetFinding]:
    baseline = golden.project and read_baseline(golden.project.baselines, golden.name)
    if not baseline:
        return
    for row, case in placed:
        record = baseline.cases.get(case.id)
        if record is None or record.hash != case_hash(case):
            continue
        for metric, history in record.scores.items():
            scores = [score for score in history.replace(",", " ").split() if score != ABSENT]
            failing = len(scores) >= _FEWEST_SAMPLES and set(scores) == {"0"}
            if failing and metric not in USAGE_METRICS:
                message = f"failed {metric} in all {len(scores)} samples. Is its label right?"
                yield _finding("never_passes", f"{_named([(row, case)])} {message}", [(row, case)])
