"""The `features` section of params.yaml."""

from dataclasses import dataclass
from typing import Literal

from pipeline_lib.runtime.bounds import bounded


@dataclass(frozen=True, kw_only=True)
class FeatureSettings:
    backbone: str = bounded(min_length=1)
    size: tuple[int, int] | None
    fit: Literal["stretch", "pad", "crop"]
    layers: tuple[int, ...] = bounded(min_length=1)
    pooling: Literal["output", "mean", "max", "foreground"]
    frames_per_second: int = bounded(ge=1, le=240)
    clip_frames: int | None = bounded(ge=1, le=1024)
    decoder: Literal["pyav", "decord"]

    def __post_init__(self) -> None:
        if self.size and not all(8 <= side <= 4096 for side in self.size):
            raise ValueError("size must be a width and a height from 8 to 4096")
        if self.pooling == "output" and self.layers != (-1,):
            raise ValueError("pooling: output is the model's own last vector, so layers must be [-1]")


@dataclass(frozen=True, kw_only=True)
class PatchSettings:
    grid: tuple[int, int]
    """Columns and rows."""

    foreground: bool
    keep: Literal["all", "train"]

    def __post_init__(self) -> None:
        if not all(1 <= side <= 64 for side in self.grid):
            raise ValueError("grid must be a number of columns and of rows, from 1 to 64")

    @property
    def cells(self) -> int:
        return self.grid[0] * self.grid[1]

    def keeps(self, split: str | None) -> bool:
        return self.keep == "all" or split == "train"
