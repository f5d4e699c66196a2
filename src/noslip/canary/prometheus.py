"""A canary's status in Prometheus's text format."""

from collections.abc import Iterable, Iterator, Mapping

from noslip.core.text import visible
from noslip.store.canary import CanaryStatus

Series = Iterable[tuple[Mapping[str, object], float]]
_VERDICTS = ("pass", "inconclusive", "error", "fail")
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


def exposition(status: CanaryStatus, responses: Mapping[int, int], queue_bytes: float) -> str:
    judged = {"deployment": status.deployment}
    estimates = {gate.title: gate.estimate for gate in status.gates if gate.estimate is not None}
    families: dict[str, tuple[str, Series]] = {
        "verdict": (
            "1 for the present verdict on the new deployment.",
            [(judged | {"verdict": name}, name == status.verdict) for name in _VERDICTS],
        ),
        "gate_estimate": (
            "A level, or a regression gate's change.",
            [(judged | {"gate": title}, value) for title, value in estimates.items()],
        ),
        "conversations_total": (
            "Conversations sampled.",
            [({"deployment": name}, number) for name, number in status.graded.items()],
        ),
        "traces_total": (
            "Traces received, and what became of them.",
            [({"outcome": name}, number) for name, number in status.traces.items()],
        ),
        "requests_total": (
            "Export requests since the start, by status.",
            [({"code": code}, number) for code, number in responses.items()],
        ),
        "queue_bytes": ("Traffic that waits to be graded.", [({}, queue_bytes)]),
        "queued_failures": ("Failures that wait for the dataset.", [({}, status.queued)]),
        "spent_today_usd": ("What judges have cost today.", [({}, status.spent_usd)]),
    }
    lines = (
        line
        for name, (meaning, series) in families.items()
        for line in _family(f"noslip_canary_{name}", meaning, series, status.suite)
    )
    return "".join(f"{line}\n" for line in lines)


def _family(name: str, meaning: str, series: Series, suite: str) -> Iterator[str]:
    yield f"# HELP {name} {meaning}"
    yield f"# TYPE {name} {'counter' if name.endswith('_total') else 'gauge'}"
    for labels, value in series:
        texts = {key: visible(str(text or "")) for key, text in {"suite": suite, **labels}.items()}
        pairs = ",".join(f'{key}="{text.translate(_ESCAPES)}"' for key, text in texts.items())
        yield f"{name}{{{pairs}}} {value:.15g}"
