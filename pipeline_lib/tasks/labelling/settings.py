"""The `labelling` section of params.yaml."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class LabellingSettings:
    network: bool


@dataclass(frozen=True, kw_only=True)
class LabellingSwitches:
    clock: bool
    linear: bool
    supervised: bool
