"""PRISM's encoder (equation 1) and predictor (equations 2 and 5).

Clips are padded at their ends. Everything over time is causal, so padding needs no mask.
"""

from dataclasses import dataclass

import torch
from torch import nn

from pipeline_lib.prism.settings import NetworkSettings
from pipeline_lib.training.layers import Encoder, Standardizer, position_codes

INVARIANT, VARIANT = 0, -1
"""Along the axis of streams. The unified baseline has one stream, which is both."""


@dataclass(frozen=True, kw_only=True)
class PrismShape:
    cells: int
    token_dim: int
    text_dim: int
    longest_frames: int


class Splitter(nn.Module):
    """The query transformer: one learned query for each stream reads a frame's patches."""

    def __init__(self, shape: PrismShape, settings: NetworkSettings) -> None:
        super().__init__()
        width = settings.width
        self.standardize = Standardizer(shape.token_dim)
        self.entry = nn.Sequential(
            nn.Dropout(settings.input_dropout), nn.Linear(shape.token_dim, width), nn.GELU(), nn.LayerNorm(width)
        )
        self.places = nn.Parameter(0.02 * torch.randn(shape.cells, width)) if settings.patch_positions else None
        self.queries = nn.Parameter(0.02 * torch.randn(1 + settings.decomposed, width))
        self.peaks = None
        if settings.peak_queries:
            self.peaks = nn.Sequential(
                nn.LayerNorm(shape.token_dim),
                nn.Dropout(settings.input_dropout),
                nn.Linear(shape.token_dim, self.queries.numel()),
            )
        self.layers = nn.ModuleList(
            nn.TransformerDecoderLayer(width, settings.heads, 4 * width, 0.0, "gelu", batch_first=True, norm_first=True)
            for _ in range(settings.query_layers)
        )
        self.norm = nn.LayerNorm(width)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        """From (frames, cells, token_dim) to (frames, streams, width)."""
        tokens = self.standardize(tokens)
        patches = self.entry(tokens) if self.places is None else self.entry(tokens) + self.places
        latents = self.queries.expand(len(tokens), -1, -1)
        if self.peaks:  # a small data set cannot teach attention to find a hand in one patch of many
            latents = latents + self.peaks(tokens.amax(dim=1)).view(latents.shape)
        for layer in self.layers:
            latents = layer(latents, patches)
        return self.norm(latents)


class Timeline(nn.Module):
    """A causal transformer."""

    def __init__(self, longest_frames: int, width: int, heads: int, layers: int) -> None:
        super().__init__()
        self.positions, self.encoder = position_codes(longest_frames, width), Encoder(width, heads, layers)
        self.positions.data *= 0.1  # what a frame shows should count for more, at first, than when it comes

    def forward(self, frames: torch.Tensor) -> torch.Tensor:
        """Keeps the shape (clips, frames, width)."""
        return self.encoder(frames + self.positions[: frames.shape[1]], causal=True)


class Decomposer(nn.Module):
    """Theta."""

    def __init__(self, shape: PrismShape, settings: NetworkSettings) -> None:
        super().__init__()
        self.split = Splitter(shape, settings)
        sizes = (shape.longest_frames, settings.width, settings.heads, settings.temporal_layers)
        self.timelines = nn.ModuleList(Timeline(*sizes) for _ in range(1 + settings.decomposed))

    def forward(self, tokens: torch.Tensor, valid: torch.Tensor) -> torch.Tensor:
        """From (clips, frames, cells, token_dim) and (clips, frames) to (clips, frames, streams, width)."""
        real = self.split(tokens[valid])
        return self.carry(real.new_zeros(*valid.shape, *real.shape[1:]).index_put((valid,), real))

    def carry(self, latents: torch.Tensor) -> torch.Tensor:
        """Each stream through time, on its own. Keeps the shape (clips, frames, streams, width)."""
        return torch.stack([timeline(latents[:, :, n]) for n, timeline in enumerate(self.timelines)], dim=2)


class Predictor(nn.Module):
    """Phi."""

    def __init__(self, shape: PrismShape, settings: NetworkSettings) -> None:
        super().__init__()
        width, joined = settings.width, (1 + settings.decomposed) * settings.width
        self.entry = nn.Linear(joined, width)
        self.timeline = Timeline(shape.longest_frames, width, settings.heads, settings.predictor_layers)
        self.to_text, self.to_next = nn.Linear(width, shape.text_dim), nn.Linear(width, joined)

    def compose(self, latents: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
        """From (clips, frames, streams, width) to (clips, text_dim), read at each clip's last frame."""
        states = self.timeline(self.entry(latents.flatten(2)))
        return self.to_text(states[torch.arange(len(states), device=states.device), lengths - 1])

    def forecast(self, latents: torch.Tensor) -> torch.Tensor:
        """At each frame, the latents of the next. Keeps the shape."""
        return self.to_next(self.timeline(self.entry(latents.flatten(2)))).view(latents.shape)


def cross_compose(
    latents: torch.Tensor, lengths: torch.Tensor, first: torch.Tensor, second: torch.Tensor
) -> torch.Tensor:
    """The invariant stream of each `first` clip beside the variant one of its `second`, resampled to its length."""
    shares = (torch.arange(latents.shape[1], device=latents.device) + 0.5) / lengths[first, None]
    frames = torch.minimum((shares * lengths[second, None]).long(), lengths[second, None] - 1)
    # index_select, because the gradient of plain indexing is summed in no fixed order on a CPU.
    rows = (second[:, None] * latents.shape[1] + frames).flatten()
    variant = latents[:, :, VARIANT].flatten(0, 1).index_select(0, rows).unflatten(0, frames.shape)
    return torch.stack([latents[:, :, INVARIANT].index_select(0, first), variant], dim=2)
