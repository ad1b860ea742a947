"""What extraction needs from a pretrained model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch


class Encoded(NamedTuple):
    """Each list has one (batch, channels, positions) map per chosen layer."""

    maps: list[torch.Tensor]
    """What features are pooled from. With `pooling: output` there is one map, of one position."""

    patches: list[torch.Tensor]
    """What patch tokens are pooled from: the same, but with `pooling: output` the last layer's map."""


@dataclass(frozen=True, kw_only=True)
class Backbone:
    module: torch.nn.Module
    encode: Callable[[torch.Tensor], Encoded]
    """Takes (batch, frames, 3, height, width)."""

    size: tuple[int, int]
    """(width, height)."""

    interpolation: Literal["BILINEAR", "BICUBIC"]
    crop_share: float
    colour_map: torch.Tensor
    """(4, 3): a pixel's (R, G, B, 1), on the scale of 0 to 255, times this gives the model's input."""

    clip_frames: int | None = None
    """How many frames a video model sees at once. None for an image model."""


def standardizing(mean: Sequence[float], std: Sequence[float]) -> torch.Tensor:
    """The colour map for `(pixel / 255 - mean) / std`."""
    return torch.cat([torch.eye(3) / 255, -torch.tensor([list(mean)])]) / torch.tensor(list(std))


def as_maps(maps: Sequence[torch.Tensor], layers: Sequence[int]) -> Encoded:
    """timm and open_clip pass over a layer that they lack, where they should refuse it."""
    if len(maps) != len(layers):
        raise ValueError(f"it does not have all the layers {list(layers)}")
    flat = [layer.flatten(2) for layer in maps]
    return Encoded(flat, flat)
