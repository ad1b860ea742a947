"""The `align` and `curriculum` sections of params.yaml."""

from dataclasses import dataclass
from typing import Literal

from pipeline_lib.runtime.bounds import bounded
from pipeline_lib.training.settings import TrainingSettings


@dataclass(frozen=True, kw_only=True)
class AlignSettings:
    enabled: bool
    already_shared: bool
    input: Literal["backbone", "vi_encoder"]
    context: bool
    dim: int = bounded(ge=2)
    separate_ego: bool
    dropout: float = bounded(ge=0, lt=1)
    training: TrainingSettings


@dataclass(frozen=True, kw_only=True)
class CurriculumSettings:
    enabled: bool
    phases: int | Literal["auto"]
    final_share: float = bounded(ge=0, le=1)
    weight: float = bounded(ge=0)
    temperature: float = bounded(gt=0)
    view_negative: bool
    time_negative: bool
    stop_at: Literal["ego", "best_exo"]
    worst_source: Literal["no_negative", "second_worst"]
    step_chosen_by: Literal["source", "ego"]
    lone_step: Literal["no_negative", "outside"]
    repeat_worse_views: bool
    head: Literal["mlp", "linear"]

    def __post_init__(self) -> None:
        if self.phases != "auto" and self.phases < 1:
            raise ValueError("phases must be auto, or 1 or more")
