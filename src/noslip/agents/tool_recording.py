"""What real tools answered, kept in a file so that later runs need no real tool."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from msgspec import Struct

from noslip.core.errors import NoslipError
from noslip.core.files import digest, read_stored, shown, write_json
from noslip.core.masking import masker_with
from noslip.core.records import ToolCall, plain
from noslip.core.text import map_text

FORMAT = 1


class _RecordingFile(Struct):
    format: int
    cases: dict[str, list[ToolCall]]


def call_key(name: str, arguments: Any) -> str:
    return digest([name, _without_secrets(arguments)])


def _without_secrets(value: Any) -> Any:
    return map_text(plain(value), masker_with().mask)


class ToolRecording:
    def __init__(self, path: Path, *, must_exist: bool) -> None:
        if must_exist and not path.exists():
            raise NoslipError(f"There is no {shown(path)}. Make it by one run with `record: true`.")
        self.path = path
        stored = read_stored(path, _RecordingFile, FORMAT).cases if path.exists() else {}
        self._cases = {case: _by_key(calls) for case, calls in stored.items()}
        self._anywhere = {k: v for calls in self._cases.values() for k, v in calls.items()}
        self._renewed: dict[tuple[str, str], int] = {}  # by which repeat

    def find(self, case: str, key: str, earlier: int) -> ToolCall | None:
        """A call made again gets the next result: a booking may lie between two searches."""
        calls = self._cases.get(case, {}).get(key) or self._anywhere.get(key)
        return calls[min(earlier, len(calls) - 1)] if calls else None

    def add(self, case: str, repeat: int, calls: Iterable[ToolCall]) -> None:
        """What this run saw first replaces what an earlier run saw. Other calls stay."""
        safe = (ToolCall(**_without_secrets(call)) for call in calls)
        for key, results in _by_key(safe).items():
            if self._renewed.setdefault((case, key), repeat) == repeat:
                self._cases.setdefault(case, {})[key] = results

    def save(self) -> None:
        if self._renewed:
            cases = {
                case: [call for key in sorted(calls) for call in calls[key]]
                for case, calls in sorted(self._cases.items())
            }
            write_json(self.path, _RecordingFile(FORMAT, cases))


def _by_key(calls: Iterable[ToolCall]) -> dict[str, list[ToolCall]]:
    grouped: dict[str, list[ToolCall]] = {}
    for call in calls:
        grouped.setdefault(call_key(call.name, call.arguments), []).append(call)
    return grouped
