"""Building blocks that several models share."""

import math
from typing import Any

import torch
from torch import nn

_VALUES_FOR_STATISTICS = 2**24


class Standardizer(nn.Module):
    """Gives each input value zero mean and unit variance, by statistics that are saved with the model."""

    mean: torch.Tensor
    spread: torch.Tensor
    """The standard deviation. Saved models hold it under this name."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(dim))
        self.register_buffer("spread", torch.ones(dim))

    def measure(self, features: Any) -> None:
        """Takes the statistics from a sample of (rows, dim) features: an array, or whatever is sliced like one."""
        sample = torch.from_numpy(features[:: max(1, features.size // _VALUES_FOR_STATISTICS)]).float()
        std = sample.std(dim=0, correction=0)
        self.mean.copy_(sample.mean(dim=0))
        self.spread.copy_(std + 0.01 * std.mean() + 1e-6)  # a dead channel must not blow up noise

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return (features.float() - self.mean) / self.spread


class TransformerEncoder(nn.Module):
    """Pre-norm transformer layers."""

    def __init__(self, width: int, heads: int, layers: int, *, mean_of_layers: bool = False) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(width, heads, 4 * width, 0.0, "gelu", batch_first=True, norm_first=True)
            for _ in range(layers)
        )
        self.norm = nn.LayerNorm(width)
        self.mean_of_layers = mean_of_layers

    def forward(self, tokens: torch.Tensor, valid: torch.Tensor | None = None, *, causal: bool = False) -> torch.Tensor:
        """Keeps the shape (batch, n, width). `valid` is (batch, n), false for padding; `causal` hides later tokens."""
        outputs = []
        length = tokens.shape[1]
        later = torch.ones(length, length, dtype=torch.bool, device=tokens.device).triu(1) if causal else None
        for layer in self.layers:
            tokens = layer(tokens, later, None if valid is None else ~valid, is_causal=causal)
            outputs.append(tokens)
        return self.norm(torch.stack(outputs)).mean(dim=0) if self.mean_of_layers else self.norm(tokens)


def decoder_layers(width: int, heads: int, layers: int) -> nn.ModuleList:
    """Pre-norm transformer layers, in which (batch, n, width) queries read (batch, m, width) tokens."""
    return nn.ModuleList(
        nn.TransformerDecoderLayer(width, heads, 4 * width, 0.0, "gelu", batch_first=True, norm_first=True)
        for _ in range(layers)
    )


def mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    """Two linear layers with a GELU between them."""
    return nn.Sequential(nn.Linear(inputs, hidden), nn.GELU(), nn.Linear(hidden, outputs))


def positional_embedding(length: int, width: int) -> nn.Parameter:
    """A learned (length, width) embedding. It starts as waves, as a small data set cannot teach an order from noise."""
    turns = torch.logspace(0, math.log10(max(length / 2, 1)), (width + 1) // 2)
    angles = math.pi * (torch.arange(length)[:, None] + 0.5) / length * turns
    return nn.Parameter(torch.cat([angles.cos(), angles.sin()], dim=1)[:, :width].contiguous())


def masked_mean(values: torch.Tensor, valid: torch.Tensor) -> torch.Tensor:
    """The mean of the valid values.

    It is zero when none is, so that padding neither dilutes a loss nor makes it NaN.
    """
    return torch.where(valid, values, 0).sum() / valid.sum().clamp(min=1)
