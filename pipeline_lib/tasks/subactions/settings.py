"""The `subactions` section of params.yaml."""

from dataclasses import dataclass, field
from typing import Any, Literal

from pipeline_lib.runtime.settings import bounded
from pipeline_lib.training.settings import TrainingSettings

MOST_STEPS = 256


StepCount = int | Literal["auto", "labels"]


@dataclass(frozen=True, kw_only=True)
class CrossfitSettings:
    decoding: Literal["auto", "ordered", "free", "transport"]
    rounds: int = bounded(ge=1, le=100)
    view_decay: float = bounded(gt=0, le=1)
    background: bool = False  # a saved model need not state it


@dataclass(frozen=True, kw_only=True)
class AsotSettings:
    dim: int = bounded(ge=2)
    order_weight: float = bounded(ge=0)
    balance: float = bounded(ge=0)
    training: TrainingSettings


@dataclass(frozen=True, kw_only=True)
class FrameModelSettings:
    """All of CTE's, which UDE has too."""

    dim: int = bounded(ge=2)
    background_percentile: float = bounded(ge=0, lt=100)
    max_epoch_frames: int | None = bounded(ge=1)
    training: TrainingSettings


@dataclass(frozen=True, kw_only=True)
class UdeSettings(FrameModelSettings):
    groups: int = bounded(ge=1)
    position_weight: float = bounded(ge=0)
    reconstruction_weight: float = bounded(ge=0)
    contrast_weight: float = bounded(ge=0)
    skips: bool
    viterbi: bool
    # A saved model need not state these two.
    position_share: float | None = field(default=None, metadata={"gt": 0, "lt": 1})
    skip_dropout: float = field(default=0.0, metadata={"ge": 0, "lt": 1})

    def __post_init__(self) -> None:
        if self.training.batch_size < 2:
            raise ValueError("training.batch_size must be 2 or more, as attention is standardized over the batch")

    @property
    def network_options(self) -> dict[str, Any]:
        """The keywords of `UdeNetwork`."""
        names = ("dim", "groups", "position_weight", "skips", "position_share", "skip_dropout")
        return {name: getattr(self, name) for name in names}


@dataclass(frozen=True, kw_only=True)
class SubactionSettings:
    steps: StepCount
    crossfit: CrossfitSettings
    cte: FrameModelSettings
    ude: UdeSettings
    asot: AsotSettings

    def __post_init__(self) -> None:
        if isinstance(self.steps, int) and not 1 <= self.steps <= MOST_STEPS:
            raise ValueError(f"steps must be auto, labels, or from 1 to {MOST_STEPS}")


@dataclass(frozen=True, kw_only=True)
class SubactionSwitches:
    crossfit: bool
    crossfit_single: bool
    cte: bool
    ude: bool
    asot: bool


METHODS: dict[str, tuple[str, type]] = {
    "crossfit": ("crossfit", CrossfitSettings),
    "crossfit_single": ("crossfit", CrossfitSettings),
    "cte": ("cte", FrameModelSettings),
    "ude": ("ude", UdeSettings),
    "asot": ("asot", AsotSettings),
}
"""Each method's section under `subactions`, and its class. `equal_split` has none."""
