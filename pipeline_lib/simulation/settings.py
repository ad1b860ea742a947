"""The `simulate` section of params.yaml."""

from dataclasses import dataclass

from pipeline_lib.runtime.settings import bounded


@dataclass(frozen=True, kw_only=True)
class SimulationSettings:
    seed: int = bounded(ge=0)
    train_takes: int = bounded(ge=1)
    val_takes: int = bounded(ge=1)
    frames_per_second: int = bounded(ge=1, le=30)
    exo_height: int = bounded(ge=18, le=1080, multiple_of=18)  # so that a 16:9 frame has even sides
    ego_height: int = bounded(ge=16, le=1408, multiple_of=2)
