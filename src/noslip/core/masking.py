"""Finding any number of strings in a text, however they are escaped, in linear time.

Libraries disagree on which characters they escape, so escaped forms are not listed. The text and
the strings are both unescaped, and one Aho-Corasick automaton searches for all strings at once.
"""

import base64
import re
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cached_property, lru_cache

from noslip.core.credentials import declare_secret, known_secrets, secrets_version

MASK = "[masked]"

_MIN_MATCH = 6  # bytes of a string; fewer would match ordinary text
_MAX_PREFIX = 500  # the most that a message keeps of a text that it truncates

# Text may be escaped several times over, as JSON inside JSON or a URL inside a URL.
_PERCENT, _BACKSLASH = rb"%(?:25)*", rb"(?:\\|%(?:25)*5[Cc])++"
_GAP = rb"(?:[\t\n\r+]|%b(?:20|2[Bb]|0[9AaDd])|%b(?:[nrt]|u002[Bb]))" % (_PERCENT, _BACKSLASH)
_ESCAPE = re.compile(
    rb"(?=[\s+%%\\&'])(?:(?P<space>(?: ?%b|  )(?: |%b)*+)" % (_GAP, _GAP)
    + rb"|(?P<unicode>%bu[Dd][89ABab][0-9A-Fa-f]{2}%bu[Dd][C-Fc-f][0-9A-Fa-f]{2}|%bu[0-9A-Fa-f]{4})"
    % (_BACKSLASH, _BACKSLASH, _BACKSLASH)
    + rb"|%b(?:x(?P<hex>[0-9A-Fa-f]{2})|(?P<literal>[\"'/]?))" % _BACKSLASH
    + rb"|%b(?P<percent>[0-9A-Fa-f]{2})" % _PERCENT
    + rb"|(?P<entity>&(?:amp|lt|gt|quot|apos|#3[49]|#x27);|'\"'\"'))"
)
_ENTITIES = {b"&amp;": b"&", b"&lt;": b"<", b"&gt;": b">", b"&quot;": b'"', b"&#34;": b'"'}
_NEVER_ESCAPED = re.compile(rb"[A-Za-z0-9]+")
_SURROGATE = re.compile("[\ud800-\udfff]")

_Match = tuple[int, int, int]  # which pattern, its start and its end


class Masker:
    """`secrets` are found in base64 too, which is how Basic auth sends them."""

    def __init__(self, strings: Iterable[str] = (), secrets: Collection[str] = ()) -> None:
        sources: dict[bytes, str] = {}
        for string in filter(None, (*strings, *secrets)):
            sources[_utf8(string)] = string
        for secret in secrets:
            sources |= dict.fromkeys(_in_base64(_utf8(secret)), secret)
        for pattern, string in list(sources.items()):
            if len(decoded := _unescaped(pattern).strip()) >= _MIN_MATCH:
                sources.setdefault(decoded, string)
        self._patterns = sorted(sources)
        self._sources = [sources[pattern] for pattern in self._patterns]
        self._search = _searcher(self._patterns)

    def found_in(self, data: bytes) -> bool:
        return bool(self._matches(data))

    def mask(self, text: str) -> str:
        text = self.replace(text, _mask_for)
        if "..." not in text or not self._patterns:
            return text
        *clipped, last = _utf8(text).split(b"...")
        return b"...".join([*map(self._mask_cut_secret, clipped), last]).decode(errors="replace")

    def replace(self, text: str, stand_in: Callable[[str], str]) -> str:
        """The text with each string that is found in it replaced by `stand_in(string)`."""
        if not (matches := self._matches(data := _utf8(text))):
            return text
        parts, done = [], 0
        for pattern, start, end in sorted(matches, key=lambda match: (match[1], -match[2])):
            if start >= done:
                parts += [data[done:start], stand_in(self._sources[pattern]).encode()]
            done = max(done, end)
        return b"".join([*parts, data[done:]]).decode(errors="replace")

    def _matches(self, data: bytes) -> list[_Match]:
        if not self._patterns or not self._prefilter(data):
            return []
        matches = self._search(data)
        if _ESCAPE.search(data) and (more := self._search(_unescaped(data))):
            original = _position_map(data)
            matches += [(pattern, original(start), original(end)) for pattern, start, end in more]
        return matches

    @cached_property
    def _prefilter(self) -> Callable[[bytes], object]:
        """Unescaping is slow, and no escaping changes a string's longest alphanumeric run."""
        runs = {max(_NEVER_ESCAPED.findall(p), key=len, default=b"") for p in self._patterns}
        return bool if min(map(len, runs)) < 3 else _searcher(runs)

    def _mask_cut_secret(self, clipped: bytes) -> bytes:
        """A message may truncate a text in the middle of a secret."""
        for start in range(max(len(clipped) - _MAX_PREFIX, 0), len(clipped) - _MIN_MATCH + 1):
            at = bisect_left(self._patterns, prefix := clipped[start:])
            if at < len(self._patterns) and self._patterns[at].startswith(prefix):
                return clipped[:start] + MASK.encode()
        return clipped


class SecretScanner:
    """A masker for searching many texts, which is rebuilt when the known secrets change."""

    def __init__(self) -> None:
        self._known = frozenset[str]()
        self.refresh()

    def refresh(self) -> None:
        self._version = secrets_version()
        for overwritten in self._known - known_secrets():
            declare_secret(overwritten)
        self._known = known_secrets()
        self._masker = _masker_of(self._known)

    @property
    def masker(self) -> Masker:
        if self._version != secrets_version():
            self.refresh()
        return self._masker

    def found_in(self, body: bytes) -> bool:
        return self.masker.found_in(body)


def redact(text: str, strings: Iterable[str] | None = None) -> str:
    """The text without the given strings, which default to the known secrets."""
    return (masker_with() if strings is None else Masker(strings)).mask(text)


def masker_with(strings: Collection[str] = ()) -> Masker:
    """For the known secrets and these strings. Make it once for all the texts of a value."""
    return Masker(strings, known_secrets()) if strings else _masker_of(known_secrets())


@lru_cache(maxsize=1)
def _masker_of(secrets: frozenset[str]) -> Masker:
    return Masker(secrets=secrets)


def _mask_for(string: str) -> str:
    """A password that is masked only inside a URL keeps the URL's `:` and `@`."""
    return f":{MASK}@" if string[0] + string[-1] == ":@" else MASK


def _searcher(patterns: Collection[bytes]) -> Callable[[bytes], list[_Match]]:
    if not patterns:
        return lambda _: []
    from ahocorasick_rs import BytesAhoCorasick, Implementation, MatchKind

    # A DFA is the quickest to search, but takes hundreds of bytes for each of a pattern's.
    small = sum(map(len, patterns)) < 10_000
    kind = Implementation.DFA if small else Implementation.NoncontiguousNFA
    return BytesAhoCorasick(patterns, MatchKind.LeftmostLongest, kind).find_matches_as_indexes


def _utf8(text: str) -> bytes:
    return (text if text.isascii() else _SURROGATE.sub("\ufffd", text)).encode()


def _in_base64(secret: bytes) -> Iterator[bytes]:
    """The characters that depend on the secret alone, for each length of what precedes it."""
    for before, shared in enumerate((0, 2, 3)):
        data = bytes(before) + secret
        if len(part := base64.b64encode(data)[shared : len(data) * 4 // 3]) > _MIN_MATCH:
            yield part


def _unescaped(data: bytes) -> bytes:
    """Drops backslashes, and makes any whitespace, or the + of a form, a single space."""
    return _ESCAPE.sub(_decode_escape, data)


def _decode_escape(escape: re.Match[bytes]) -> bytes:
    match escape.lastgroup:
        case "space":
            return b" "
        case "unicode":
            units = b"".join(re.findall(rb"u(\w{4})", escape[0])).decode()
            return bytes.fromhex(units).decode("utf-16-be", "replace").encode()
        case "hex" | "percent" as kind:
            return bytes([int(escape[kind], 16)])
        case "entity":
            return _ENTITIES.get(escape[0], b"'")
    return escape["literal"]


def _position_map(data: bytes) -> Callable[[int], int]:
    """Maps a position in the unescaped data to the same one in the original."""
    after, shifts = array("q", [0]), array("q", [0])
    for escape in _ESCAPE.finditer(data):
        shifts.append(shifts[-1] + len(escape[0]) - len(_decode_escape(escape)))
        after.append(escape.end() - shifts[-1])
    return lambda position: position + shifts[bisect_right(after, position) - 1]
