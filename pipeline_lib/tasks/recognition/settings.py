"""The `pretraining` and `recognition` sections of params.yaml."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from pipeline_lib.runtime.settings import bounded
from pipeline_lib.training.settings import TrainingSettings, TransformerSettings

Pairing = Literal["vi_encoder", "ranked"]


@dataclass(frozen=True, kw_only=True)
class PretrainingSettings(TransformerSettings):
    frames: int = bounded(ge=1, le=256)
    shortest_seconds: float = bounded(gt=0)
    longest_seconds: float = bounded(gt=0)
    temperature: float = bounded(gt=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.longest_seconds < self.shortest_seconds:
            raise ValueError("longest_seconds must not be less than shortest_seconds")


@dataclass(frozen=True, kw_only=True)
class RecognitionSettings:
    timesformer: str | None
    train_views: Literal["all", "exo"]
    training: TrainingSettings


@dataclass(frozen=True, kw_only=True)
class RecognitionSwitches:
    plain: bool
    vi_encoder: bool
    ranked: bool
    context: bool


class RecognitionModel(NamedTuple):
    """How a model is pre-trained, if it is, and whether it reads a take's clips together."""

    pairing: Pairing | None = None
    context: bool = False


MODELS = {
    "plain": RecognitionModel(),
    "vi_encoder": RecognitionModel("vi_encoder"),
    "ranked": RecognitionModel("ranked"),
    "context": RecognitionModel(context=True),
}
