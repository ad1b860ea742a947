"""The `grounding` and `curriculum` sections of params.yaml, and the grounding models."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from pipeline_lib.runtime.settings import bounded
from pipeline_lib.training.settings import TransformerSettings


@dataclass(frozen=True, kw_only=True)
class WindowSettings:
    chunk_seconds: int = bounded(ge=4, le=4096)
    hop_seconds: float = bounded(gt=0)
    shortest_crop: float = bounded(gt=0, le=1)
    whole_share: float = bounded(ge=0, le=1)
    stretch: float = bounded(ge=0, le=3)


@dataclass(frozen=True, kw_only=True)
class RegressionSettings(TransformerSettings):
    centre_weight: float = bounded(ge=0)
    duration_weight: float = bounded(ge=0)
    iou_weight: float = bounded(ge=0)
    span_head: Literal["mlp", "linear"]
    encoder_output: Literal["last", "mean"]
    positions: int | None = field(default=None, metadata={"ge": 4, "le": 4096})  # a saved model need not state it
    position_offset: int = bounded(ge=0)


@dataclass(frozen=True, kw_only=True)
class DenseSettings(TransformerSettings):
    absent_steps: int = bounded(ge=0)
    distraction: float = field(default=0.0, metadata={"ge": 0})  # a saved model need not state it


@dataclass(frozen=True, kw_only=True)
class GroundingSettings:
    windows: WindowSettings
    regression: RegressionSettings
    dense: DenseSettings


@dataclass(frozen=True, kw_only=True)
class GroundingSwitches:
    plain: bool
    distilled: bool
    dense: bool
    dense_distilled: bool


class GroundingModel(NamedTuple):
    """`network` names a module of `methods.grounding`, and a section of `GroundingSettings`."""

    network: str
    distils: bool = False


MODELS = {
    "plain": GroundingModel("regression"),
    "distilled": GroundingModel("regression", distils=True),
    "dense": GroundingModel("dense"),
    "dense_distilled": GroundingModel("dense", distils=True),
}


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
