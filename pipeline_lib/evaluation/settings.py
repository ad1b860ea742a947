"""The `evaluate` section of params.yaml."""

from dataclasses import dataclass
from typing import Literal

from pipeline_lib.runtime.settings import bounded


@dataclass(frozen=True, kw_only=True)
class EvaluationSettings:
    splits: tuple[Literal["val", "test"], ...] = bounded(min_length=1)
    resamples: int = bounded(ge=100, le=100_000)
    strict_iou: bool
    gallery_takes: int | None = bounded(ge=2)
