"""The `ranking` section of params.yaml."""

from dataclasses import dataclass
from typing import Literal

from pipeline_lib.runtime.settings import bounded

Method = Literal["paper", "visibility", "pixels", "combined", "auto", "nearest", "random", "reversed"]


@dataclass(frozen=True, kw_only=True)
class RankingSettings:
    method: Method
    hand_distance: float = bounded(ge=0, le=10)
    smoothing_seconds: float = bounded(ge=0, le=600)
    seed: int = bounded(ge=0)


EVALUATION = RankingSettings(method="paper", hand_distance=0.7, smoothing_seconds=0, seed=0)
"""Defines the best, middle and worst views. It is no parameter, so that every run scores the same items."""
