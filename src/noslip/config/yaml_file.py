"""Reading YAML as people mean it, with the line of every key."""

import re
from pathlib import Path
from typing import Any

import yaml

from noslip.config.section import Keys, Section
from noslip.errors import NoslipError
from noslip.files import reading, shown

MAX_DEPTH = 100
MAX_ALIASED_NODES = 1_000_000


class _Loader(yaml.CSafeLoader):
    """Plain scalars are read as JSON would: `no`, `007` and dates stay text, `1e-3` is a number."""

    yaml_implicit_resolvers: dict[Any, Any] = {}


for _tag, _pattern in {
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"-?(?:0|[1-9][0-9]*)",
    "float": r"-?(?:(?:0|[1-9][0-9]*)(?:\.[0-9]+)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?",
    "null": r"~|null|Null|NULL|",
    "merge": r"<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"(?:{_pattern})$"), None)


def read_yaml(path: Path) -> Section:
    with reading(path) as file:
        return parse_yaml(file.read(), shown(path))


def parse_yaml(text: str, file: str) -> Section:
    try:
        _check_size(text, file)
        loader = _Loader(text)
        root = loader.get_single_node()
        lines: dict[Keys, int] = {}
        data = None if root is None else _build(loader, root, (), lines, file)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        line = mark.line + 1 if mark else 1
        raise NoslipError(
            f"{file}, line {line}: this is not valid YAML: {error.problem}."
        ) from None
    except (yaml.YAMLError, ValueError) as error:
        raise NoslipError(f"{file}: this is not valid YAML: {error}") from None
    return Section(data, file, lines)


def _check_size(text: str, file: str) -> None:
    """Count on the event stream, before anything recurses or an alias is expanded."""
    open_nodes: list[tuple[str | None, int]] = []
    sizes: dict[str | None, int] = {}
    nodes = aliased = 0
    for event in yaml.parse(text, _Loader):
        nodes += 1
        if isinstance(event, yaml.CollectionStartEvent):
            open_nodes.append((event.anchor, nodes))
            sizes[event.anchor] = MAX_ALIASED_NODES + 1  # an alias inside its own anchor is endless
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = open_nodes.pop()
            sizes[anchor] = nodes - start
        elif isinstance(event, yaml.AliasEvent):
            nodes += sizes.get(event.anchor, 1)
            aliased += sizes.get(event.anchor, 1)
        if len(open_nodes) > MAX_DEPTH or aliased > MAX_ALIASED_NODES:
            line = event.start_mark.line + 1 if event.start_mark else 1
            raise NoslipError(
                f"{file}, line {line}: past the limit of {MAX_DEPTH} levels "
                f"of nesting or {MAX_ALIASED_NODES:,} values repeated through aliases."
            )


def _build(loader: _Loader, node: Any, keys: Keys, lines: dict[Keys, int], file: str) -> Any:
    lines.setdefault(keys, node.start_mark.line + 1)
    if len(keys) > MAX_DEPTH:
        raise NoslipError(f"{file}, line {lines[keys]}: nested over {MAX_DEPTH} levels deep.")
    if isinstance(node, yaml.SequenceNode):
        return [_build(loader, item, (*keys, i), lines, file) for i, item in enumerate(node.value)]
    if not isinstance(node, yaml.MappingNode):
        return loader.construct_object(node)
    merged: dict[str, Any] = {}
    own: dict[str, Any] = {}
    for key, value in node.value:
        line = key.start_mark.line + 1
        if not isinstance(key, yaml.ScalarNode):
            raise NoslipError(f"{file}, line {line}: put text that starts with {{ in quotes.")
        if key.tag.endswith(":merge"):
            for source in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                if not isinstance(source, yaml.MappingNode):
                    raise NoslipError(f"{file}, line {line}: << takes a mapping.")
                merged = _build(loader, source, keys, lines, file) | merged
        elif key.value in own:
            raise NoslipError(
                f'{file}, line {line}: "{key.value}" is already set on line '
                f"{lines[(*keys, key.value)]}. Remove one of them."
            )
        else:
            lines[(*keys, key.value)] = line
            own[key.value] = _build(loader, value, (*keys, key.value), lines, file)
    return merged | own
