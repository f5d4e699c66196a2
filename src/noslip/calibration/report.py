"""A calibration in words, and as JSON."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from noslip.calibration.figures import Calibration
from noslip.core.text import clip, plural
from noslip.stats.agreement import Figure

FORMAT = 1
_WIDEST_TABLE = 12  # labels
_SHOWN = 5  # disagreements, and earlier calibrations


def as_json(judges: Sequence[Calibration]) -> dict[str, Any]:
    """The weakest judge's figures are repeated at the top level, for scripts."""

    def strength(findings: Calibration) -> tuple[bool, float]:
        kappa = findings.deciding_kappa
        return findings.verdict != "rejected", kappa.value if kappa else 0.0

    weakest = _flat(min(judges, key=strength))
    return {"format": FORMAT, **weakest, "judges": [_flat(judge) for judge in judges]}


def _flat(findings: Calibration) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in msgspec.structs.asdict(findings).items():
        if isinstance(value, Figure):
            flat |= {name: value.value, f"{name}_interval": [value.low, value.high]}
        else:
            flat[name] = _flat(value) if isinstance(value, Calibration) else value
    return flat


def as_lines(findings: Calibration) -> Iterator[str]:
    model = f" ({findings.model})" if findings.model else ""
    yield f"{findings.name}{model}: {plural(findings.cases, 'labelled case')}, 95% intervals"
    yield from (f"  {name:<22}{text}" for name, text in _figures(findings))
    yield ""
    yield from (f"  {line}" for line in _table(findings.confusion))
    if findings.disagreements:
        yield "\n  Worst disagreements"
    for case in findings.disagreements[:_SHOWN]:
        said = f"people {clip(case.human, 30)}, judge {clip(case.judge, 60)}"
        yield f"    {clip(case.id, 40)}: {said}. {clip(case.reason)}".rstrip()
    if findings.history:
        yield "\n  Earlier calibrations"
    for old in findings.history[-_SHOWN:]:
        figures = f"accuracy {old.accuracy:.1%}, kappa {old.kappa:.2f}"
        yield f"    {old.date}  {old.model}, prompt {old.prompt[:8]}: {figures}"
    if findings.reason:
        yield f"\n{findings.verdict.capitalize()}: {findings.reason}"


def _figures(found: Calibration) -> Iterator[tuple[str, str]]:
    yield "accuracy", _figure(found.accuracy, ".1%")
    yield "kappa", _figure(found.kappa, ".2f")
    if found.weighted_kappa:
        yield "weighted kappa", _figure(found.weighted_kappa, ".2f")
        yield "rank correlation", _figure(found.spearman, ".2f")
    if found.unreadable:
        yield "no verdict", f"{found.unreadable:,}, counted as wrong"
    if found.positional_agreement:
        yield "same in both orders", _figure(found.positional_agreement, ".1%")
    if first := found.first_position:
        note = _bias_note(first, 0.5, "the answer shown last", "the answer shown first")
        yield "first shown wins", _figure(first, ".1%") + note
    if bias := found.length_bias:
        note = _bias_note(bias, 0, "short answers", "long answers")
        yield "length bias", _figure(bias, "+.2f") + note
    if rate := found.corrected_rate:
        name, form = ("mean", ".3g") if found.weighted_kappa else ("pass rate", ".1%")
        cases = plural(found.unlabelled, "unlabelled case")
        yield f"judge's {name}", f"{found.judge_rate:{form}} on {cases}"
        yield f"corrected {name}", _figure(rate, form)
    if found.cost_usd is not None:
        yield "cost", f"${found.cost_usd:.3g}"
    if (other := found.versus) and (gap := found.accuracy_gap):
        cost = "" if other.cost_usd is None else f", cost ${other.cost_usd:.3g}"
        kappa = f", kappa {k.value:.2f}" if (k := other.deciding_kappa) else ""
        yield "versus", f"{other.name}: accuracy {other.accuracy.value:.1%}{kappa}{cost}"
        side = "better" if gap.low > 0 else "worse" if gap.high < 0 else "not shown to differ"
        yield "accuracy gap", f"{_figure(gap, '+.1%')}: this judge is {side}"


def _figure(figure: Figure | None, form: str) -> str:
    if figure is None:
        return "undefined: the labels do not vary"
    return f"{figure.value:{form}}  ({figure.low:{form}} to {figure.high:{form}})"


def _bias_note(figure: Figure, fair: float, under: str, over: str) -> str:
    if figure.low <= fair <= figure.high:
        return ""
    return f": it favours {over if figure.value > fair else under}"


def _table(confusion: dict[str, dict[str, int]]) -> Iterator[str]:
    labels = {*confusion, *(label for row in confusion.values() for label in row)}
    columns = sorted(
        labels, key=lambda text: (text == "no verdict", len(text.partition(".")[0]), text)
    )
    if len(columns) > _WIDEST_TABLE:
        yield f"The confusion table has {len(columns):,} labels: write it with -o FILE.json."
        return
    lines = [["people \\ judge", *(clip(column, 14) for column in columns)]]
    lines += [
        [clip(name, 14), *(f"{row.get(column, 0):,}" for column in columns)]
        for name, row in confusion.items()
    ]
    widths = [max(map(len, column)) + 2 for column in zip(*lines, strict=True)]
    for name, *cells in lines:
        yield name.ljust(widths[0]) + "".join(map(str.rjust, cells, widths[1:]))
