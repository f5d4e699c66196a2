"""`baselines/<suite>.json`: sorted, one line a case, and no outputs."""

from datetime import UTC, datetime
from pathlib import Path

import msgspec
from msgspec import Struct

from noslip.core.files import LoadedFiles, read_stored, replacing
from noslip.core.results import Audit, RunRecord

FORMAT = 1
WINDOW = 7  # runs
FLIP_NIGHTS = 20


class CaseRecord(Struct, omit_defaults=True, gc=False):
    hash: str
    scores: dict[str, str] = {}  # by metric; the last run of the text is the last of `runs`
    anchor: dict[str, str] = {}
    flips: str = ""  # a mark for each nightly run, "x" where the case flipped
    last: str = ""  # its outcome in the last nightly run: "pass" or "fail"
    broken: tuple[str, ...] = ()  # the metrics on which it broke, until it is fixed or accepted


class Baseline(Struct, kw_only=True):
    format: int = FORMAT
    suite: str
    graders: dict[str, str] = {}
    files: dict[str, str] = {}  # content hashes of the watched files, at the last promotion
    loaded: LoadedFiles | None = None  # by that run, in a suite that has `watch`
    nights: int = 0  # nightly runs promoted so far
    night_code: str = ""  # the agent's code on the last of them
    first_audits: dict[str, list[Audit]] = {}  # by metric: the anchor of a cascade's corrections
    runs: list[RunRecord] = []
    cases: dict[str, CaseRecord] = {}

    def forget_audits(self, metric: str) -> None:
        self.first_audits.pop(metric, None)
        for run in self.runs:
            (run.audits or {}).pop(metric, None)


def today() -> str:
    """The date as the committed files record it."""
    return datetime.now(UTC).date().isoformat()


def baseline_path(folder: Path, suite: str) -> Path:
    return folder / f"{suite}.json"


def read_baseline(folder: Path, suite: str) -> Baseline | None:
    path = baseline_path(folder, suite)
    if not path.exists():
        return None
    baseline = read_stored(path, Baseline, FORMAT)
    baseline.suite = suite  # the file may have been renamed along with its suite
    return baseline


def stored_suites(folder: Path) -> set[str]:
    """The suites that have a baseline in the folder."""
    return {path.stem for path in folder.glob("*.json") if "." not in path.stem}


def write_baseline(folder: Path, baseline: Baseline) -> Path:
    encode = msgspec.json.Encoder(order="deterministic").encode
    head = msgspec.structs.asdict(baseline)
    runs, cases = head.pop("runs"), head.pop("cases")
    path = baseline_path(folder, baseline.suite)
    with replacing(path) as file:
        file.write(b"{\n")
        file.writelines(b'"%s": %s,\n' % (k.encode(), encode(v)) for k, v in head.items())
        file.write(b'"runs": [\n%s\n],\n"cases": {\n' % b",\n".join(map(encode, runs)))
        for number, case in enumerate(sorted(cases)):
            file.write(b"%s%s: %s" % (b",\n" if number else b"", encode(case), encode(cases[case])))
        file.write(b"\n}\n}\n")
    return path
