"""Reading YAML as people mean it, with the line of every key."""

import math
import re
from pathlib import Path
from typing import Any

import yaml

from noslip.config.section import Keys, Section
from noslip.core.errors import LocatedError, NoslipError
from noslip.core.files import reading, shown
from noslip.core.records import as_text

MAX_DEPTH = 100
MAX_CHARACTERS = 32 * 2**20
MAX_NODES = 2_000_000
MAX_ALIASED_NODES = 1_000_000
_CHARACTERS_PER_NODE = 256  # a long text that aliases repeat weighs as much as many values
_STANDARD = "tag:yaml.org,2002:"


class _Loader(yaml.CSafeLoader):
    """Plain scalars are read as JSON would: `no`, `007` and dates stay text, `1e-3` is a number."""

    yaml_implicit_resolvers: dict[Any, Any] = {}


class _Dumper(yaml.SafeDumper):
    """Quotes what either this reader or an older one would take for something else."""

    def ignore_aliases(self, data: Any) -> bool:
        return True


for _tag, _pattern in {
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"-?(?:0|[1-9][0-9]*)",
    "float": r"-?(?:(?:0|[1-9][0-9]*)(?:\.[0-9]+)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?",
    "null": r"~|null|Null|NULL|",
    "merge": r"<<",
}.items():
    _plain = re.compile(rf"(?:{_pattern})\Z")
    _Loader.add_implicit_resolver(_STANDARD + _tag, _plain, None)
    _Dumper.add_implicit_resolver(_STANDARD + _tag, _plain, None)


def dump_yaml(data: Any, *, flow: bool = False) -> str:
    # Python's emitter would write these three line breaks so that they come back as others.
    readable = re.search("[\x85\u2028\u2029]", as_text(data)) is None
    return yaml.dump(
        data,
        Dumper=_Dumper,
        default_flow_style=flow,
        allow_unicode=readable,
        sort_keys=False,
        width=MAX_CHARACTERS,
    )


def read_yaml(path: Path, marked_depth: int = MAX_DEPTH) -> Section:
    with reading(path) as file:
        return parse_yaml(file.read(MAX_CHARACTERS + 1), shown(path), marked_depth)


def parse_yaml(text: str, file: str, marked_depth: int = MAX_DEPTH) -> Section:
    """Lines are kept for keys down to `marked_depth`."""
    builder = _Builder(file, marked_depth)
    root = compose_yaml(text, file)
    return Section(None if root is None else builder.build(root, ()), file, builder.lines)


def compose_yaml(text: str, file: str) -> Any:
    """The tree of nodes, which know where they stand in the text."""
    try:
        _check_size(text, file)
        return _Loader(text).get_single_node()
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        line = mark.line + 1 if mark else 1
        raise LocatedError(
            f"{file}, line {line}: this is not valid YAML: {error.problem}."
        ) from None
    except (yaml.YAMLError, ValueError) as error:
        raise NoslipError(f"{file}: this is not valid YAML: {error}") from None


def _check_size(text: str, file: str) -> None:
    """Count on the event stream, before anything recurses or an alias is expanded."""
    too_large = NoslipError(
        f"{file} is over the limit of {MAX_CHARACTERS // 2**20} MiB or {MAX_NODES:,} values for "
        "YAML. Keep cases in JSON Lines, or in several files."
    )
    if len(text) > MAX_CHARACTERS:
        raise too_large
    open_nodes: list[tuple[str | None, int]] = []
    sizes: dict[str | None, int] = {}
    weight = aliased = 0
    for count, event in enumerate(yaml.parse(text, _Loader)):
        weight += 1
        if count > MAX_NODES:
            raise too_large
        if isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = 1 + len(event.value) // _CHARACTERS_PER_NODE
            weight += sizes[event.anchor] - 1
            continue
        if isinstance(event, yaml.CollectionStartEvent):
            open_nodes.append((event.anchor, weight))
            sizes[event.anchor] = MAX_ALIASED_NODES + 1  # an alias inside its own anchor is endless
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = open_nodes.pop()
            sizes[anchor] = weight - start
        elif isinstance(event, yaml.AliasEvent):
            weight += sizes.get(event.anchor, 1)
            aliased += sizes.get(event.anchor, 1)
        if len(open_nodes) > MAX_DEPTH or aliased > MAX_ALIASED_NODES:
            line = event.start_mark.line + 1 if event.start_mark else 1
            raise LocatedError(
                f"{file}, line {line}: past the limit of {MAX_DEPTH} levels "
                f"of nesting or {MAX_ALIASED_NODES:,} values repeated through aliases."
            )


class _Builder:
    def __init__(self, file: str, marked_depth: int) -> None:
        self._file, self._marked_depth = file, marked_depth
        self.lines: dict[Keys, int] = {}

    def _error(self, node: Any, message: str) -> NoslipError:
        return LocatedError(f"{self._file}, line {node.start_mark.line + 1}: {message}")

    def build(self, node: Any, keys: Keys, depth: int = 0) -> Any:
        if len(keys) <= self._marked_depth:
            self.lines.setdefault(keys, node.start_mark.line + 1)
        if isinstance(node, yaml.ScalarNode):
            return self._scalar(node)
        if depth > MAX_DEPTH:  # aliases can nest what the text does not
            raise self._error(node, f"nested over the limit of {MAX_DEPTH} levels.")
        if isinstance(node, yaml.SequenceNode):
            return [self.build(item, (*keys, i), depth + 1) for i, item in enumerate(node.value)]
        return self._mapping(node, keys, depth + 1)

    def _scalar(self, node: Any) -> Any:
        text = node.value
        try:
            match node.tag.removeprefix(_STANDARD):
                case "str" | "merge" | "timestamp":
                    return text
                case "null":
                    return None
                case "bool":
                    return _Loader.bool_values[text.lower()]
                case "int":
                    return int(text)
                case "float":  # a hash such as 12e4567 only looks like one
                    return number if math.isfinite(number := float(text)) else text
        except (KeyError, ValueError):
            pass
        raise self._error(node, f"cannot read this value as {node.tag}. Put it in quotes.")

    def _mapping(self, node: Any, keys: Keys, depth: int) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise self._error(key, "put text that starts with { in quotes.")
            if key.tag.endswith(":merge"):
                for source in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    if not isinstance(source, yaml.MappingNode):
                        raise self._error(key, "<< takes a mapping.")
                    merged = self.build(source, keys, depth) | merged
            elif key.value in own:
                line = next(k.start_mark.line + 1 for k, _ in node.value if k.value == key.value)
                raise self._error(
                    key, f'"{key.value}" is already set on line {line}. Remove one of them.'
                )
            else:
                if len(keys) < self._marked_depth:
                    self.lines[(*keys, key.value)] = key.start_mark.line + 1
                own[key.value] = self.build(value, (*keys, key.value), depth)
        return merged | own if merged else own
