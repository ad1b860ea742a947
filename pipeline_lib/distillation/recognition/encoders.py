"""Encoders that turn a clip of a fixed number of frames into one vector."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from pipeline_lib.training.layers import Encoder, Standardizer, position_codes

_ROWS_AT_ONCE = 1024


@dataclass(frozen=True, kw_only=True)
class EncoderShape:
    dim: int
    width: int
    heads: int
    layers: int
    frames: int
    input_dropout: float


class ClipEncoder(nn.Module):
    """A temporal transformer over cached features."""

    def __init__(self, shape: EncoderShape) -> None:
        super().__init__()
        self.shape, self.width, self.frames = shape, shape.width, shape.frames
        self.standardize = Standardizer(shape.dim)
        self.entry = nn.Sequential(nn.Dropout(shape.input_dropout), nn.Linear(shape.dim, shape.width))
        self.positions = position_codes(shape.frames, shape.width)
        self.encoder = Encoder(shape.width, shape.heads, shape.layers)

    def forward(self, clips: torch.Tensor) -> torch.Tensor:
        """From (batch, frames, dim) to (batch, width)."""
        return self.encoder(self.entry(self.standardize(clips)) + self.positions).mean(dim=1)

    def around_each_row(self, features: torch.Tensor, rows_per_second: int = 1) -> torch.Tensor:
        """From a view's (rows, dim) to (rows, width): each row encodes the `frames` seconds around it."""
        around = torch.arange(len(features))[:, None] + (torch.arange(self.frames) - self.frames // 2) * rows_per_second
        return torch.cat([self(features[part]) for part in around.clamp(0, len(features) - 1).split(_ROWS_AT_ONCE)])


class PixelEncoder(nn.Module):
    """The paper's TimeSformer, from its configuration as transformers saves it."""

    colour_map: torch.Tensor

    def __init__(self, config: dict[str, Any]) -> None:
        from transformers import TimesformerConfig, TimesformerModel

        super().__init__()
        self.config, self.timesformer = config, TimesformerModel(TimesformerConfig.from_dict(config))
        own = self.timesformer.config
        self.width, self.frames, self.side = own.hidden_size, own.num_frames, own.image_size
        self.register_buffer("colour_map", torch.zeros(4, 3))

    def forward(self, clips: torch.Tensor) -> torch.Tensor:
        """From uint8 (batch, frames, side, side, 3) to its class token, (batch, width)."""
        pixels = clips.float() @ self.colour_map[:3] + self.colour_map[3]
        return self.timesformer(pixels.permute(0, 1, 4, 2, 3)).last_hidden_state[:, 0]
