"""The JSON Schema of noslip.yaml, put together from the options that each part validates."""

from typing import Any

import msgspec

from noslip import agents, gates, graders
from noslip.alerts import ALERTS_SHAPE
from noslip.canary.options import CanaryOptions
from noslip.config.project import ProjectOptions, SuiteOptions
from noslip.config.tiers import Tier
from noslip.providers.models import ModelOptions


def config_schema() -> dict[str, Any]:
    grader_kinds = {name: graders.KINDS.load(name).options for name in graders.KINDS.names()}
    gate_kinds = {name: options for name, (options, _) in gates.KINDS.items()}
    agent_kinds = [agents.KINDS.load(name).options for name in agents.KINDS.names()]
    suite = _schema(SuiteOptions)
    suite["properties"] |= {
        "agent": {"anyOf": [_schema(options) for options in agent_kinds]},
        "graders": _mapping(_by_type(grader_kinds)),
        "gates": {"type": "array", "items": _by_type(gate_kinds)},
    }
    project, canary = _schema(ProjectOptions), _schema(CanaryOptions)
    canary["properties"]["gates"] = suite["properties"]["gates"]
    project["properties"] |= {
        "suites": _mapping(suite),
        "tiers": _mapping(_schema(Tier)),
        "models": _mapping(_schema(ModelOptions)),
        "alerts": _schema(ALERTS_SHAPE),
        "canary": canary,
    }
    return project | {"$schema": "http://json-schema.org/draft-07/schema#", "title": "noslip.yaml"}


def _schema(options: Any) -> dict[str, Any]:
    """With references written out, since several kinds name their options alike."""
    whole = msgspec.json.schema(options)

    skipped = "$defs", "discriminator"  # both hold references

    def inline(node: Any) -> Any:
        if isinstance(node, list):
            return [inline(item) for item in node]
        if not isinstance(node, dict):
            return node
        target = whole["$defs"][node["$ref"].rpartition("/")[2]] if "$ref" in node else node
        return {key: inline(value) for key, value in target.items() if key not in skipped}

    return dict(inline(whole))


def _mapping(values: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "additionalProperties": values}


def _by_type(kinds: dict[str, type[Any]]) -> dict[str, Any]:
    return {
        "type": "object",
        "required": ["type"],
        "properties": {"type": {"enum": list(kinds)}},
        "allOf": [
            {"if": {"properties": {"type": {"const": name}}}, "then": _schema(options)}
            for name, options in kinds.items()
        ],
    }
