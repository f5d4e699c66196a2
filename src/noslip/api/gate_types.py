"""The entries of `Suite(gates=[...])`, as types. They are the keys of a gate in noslip.yaml."""

from typing import Literal, Required, TypedDict

from noslip.core.results import Policy


class _CommonKeys(TypedDict, total=False):
    metric: Required[str]
    by: str | None
    tiers: list[str] | None
    on_inconclusive: Policy | None


class _AggregateKeys(_CommonKeys, total=False):
    aggregate: str
    k: int | None


class FloorConfig(_AggregateKeys, total=False):
    type: Required[Literal["floor"]]
    min: Required[float]
    quantile: float | None


class CeilingConfig(_AggregateKeys, total=False):
    type: Required[Literal["ceiling"]]
    max: Required[float]
    quantile: float | None


class RegressionConfig(_AggregateKeys, total=False):
    type: Required[Literal["regression"]]
    min_effect: float
    detect: float | None


class NeverConfig(_CommonKeys, total=False):
    type: Required[Literal["never"]]
    tag: str | None


GateConfig = FloorConfig | CeilingConfig | RegressionConfig | NeverConfig
