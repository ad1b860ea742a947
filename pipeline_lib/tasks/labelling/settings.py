"""The `labelling` section of params.yaml."""

from dataclasses import dataclass
from typing import Literal

from pipeline_lib.runtime.settings import bounded


@dataclass(frozen=True, kw_only=True)
class TeacherSettings:
    """How `distilled` labels the unlabelled takes. `self_trained` has as many rounds."""

    rounds: int = bounded(ge=1, le=20)
    rank_decay: float = bounded(gt=0, le=1)
    confidence: bool
    curriculum: bool

    def __post_init__(self) -> None:
        if self.curriculum and self.rounds < 2:
            raise ValueError("curriculum needs 2 or more rounds, as all views teach in the last")


@dataclass(frozen=True, kw_only=True)
class LabellingSettings:
    network: bool
    teacher: TeacherSettings


@dataclass(frozen=True, kw_only=True)
class LabellingSwitches:
    clock: bool
    linear: bool
    supervised: bool
    self_trained: bool
    distilled: bool


TEACHERS: dict[str, Literal["all", "own"]] = {"self_trained": "own", "distilled": "all"}
"""The models that also learn from unlabelled takes, and the views that label those for them."""
