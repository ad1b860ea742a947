"""Keystep recognition (section 4.2 of the distillation paper): a clip encoder, and its pre-training across views."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn
from torch.nn.functional import cross_entropy, normalize

from pipeline_lib.methods.layers import Standardizer, TransformerEncoder, masked_mean, positional_embedding

_ROWS_AT_ONCE = 1024
_IMAGINED_PAIRS = 5


@dataclass(frozen=True, kw_only=True)
class ClipEncoderConfig:
    """The sizes of a `ClipEncoder`. `dim` is that of its input rows, and `frames` their number in a clip."""

    dim: int
    width: int = 768
    heads: int = 12
    layers: int = 4
    frames: int = 8
    input_dropout: float = 0.2


class ClipEncoder(nn.Module):
    """A temporal transformer over cached features."""

    def __init__(self, config: ClipEncoderConfig) -> None:
        super().__init__()
        self.config = config
        self.width = config.width
        self.frames = config.frames
        self.standardize = Standardizer(config.dim)
        self.entry = nn.Sequential(nn.Dropout(config.input_dropout), nn.Linear(config.dim, config.width))
        self.positions = positional_embedding(config.frames, config.width)
        self.encoder = TransformerEncoder(config.width, config.heads, config.layers)

    def forward(self, clips: torch.Tensor) -> torch.Tensor:
        """From (batch, frames, dim) to (batch, width)."""
        return self.encoder(self.entry(self.standardize(clips)) + self.positions).mean(dim=1)

    def around_each_row(self, features: torch.Tensor, rows_per_second: int = 1) -> torch.Tensor:
        """Encodes the `frames` seconds around each row of a view: from (rows, dim) to (rows, width)."""
        around = torch.arange(len(features))[:, None] + (torch.arange(self.frames) - self.frames // 2) * rows_per_second
        return torch.cat([self(features[part]) for part in around.clamp(0, len(features) - 1).split(_ROWS_AT_ONCE)])


def symmetric_info_nce(
    first: torch.Tensor,
    second: torch.Tensor,
    present: torch.Tensor,
    overlapping: torch.Tensor,
    temperature: float = 0.1,
) -> torch.Tensor:
    """Section 4.2's InfoNCE over a batch, in both directions: row i of `first` belongs with row i of `second`.

    `present` (batch,) marks the pairs that exist. `overlapping` (batch, batch) marks clips that show the
    same moment, which are not each other's negatives.
    """
    with torch.autocast(first.device.type, enabled=False):
        logits = normalize(first.float(), dim=1) @ normalize(second.float(), dim=1).T / temperature
    own = torch.eye(len(first), dtype=torch.bool, device=first.device)
    logits = logits.masked_fill(~own & (overlapping | ~present | ~present[:, None]), -1e9)
    labels = torch.arange(len(first), device=first.device)
    both = cross_entropy(logits, labels, reduction="none") + cross_entropy(logits.T, labels, reduction="none")
    return masked_mean(both / 2, present)


def ranked_pretraining_losses(
    vectors: torch.Tensor, present: torch.Tensor, overlapping: torch.Tensor, temperature: float = 0.1
) -> dict[str, torch.Tensor]:
    """Section 4.2: contrasts the best exo view of each clip with its ego view, and with each of its other exo views.

    `vectors` is (batch, views, dim), with the ego first, then the best exo view, and then the rest. `present` is
    (batch, views). With a random exo view and no others, this is the paper's VI Encoder baseline.
    """
    losses = [
        symmetric_info_nce(vectors[:, 1], vectors[:, view], present[:, 1] & present[:, view], overlapping, temperature)
        for view in range(vectors.shape[1])
        if view != 1
    ]
    return {"ego_exo": losses[0], "exo_exo": sum(losses[1:], torch.zeros((), device=vectors.device))}


def step_transitions(sequences: Sequence[np.ndarray], classes: int) -> np.ndarray:
    """Estimates the (classes, classes) chance of each class after each other, from takes' classes in order of time.

    A pair that was never seen in a row borrows from the classes that share a take, and those from all classes.
    """
    follows, together = np.zeros((2, classes, classes))
    for sequence in sequences:
        np.add.at(follows, (sequence[:-1], sequence[1:]), 1)
        together[np.ix_(np.unique(sequence), np.unique(sequence))] += 1
    together = (together + 0.1 / classes) / (together.sum(axis=1, keepdims=True) + 0.1)
    return (follows + _IMAGINED_PAIRS * together) / (follows.sum(axis=1, keepdims=True) + _IMAGINED_PAIRS)


def context_posteriors(
    probabilities: np.ndarray, transitions: np.ndarray, shares: np.ndarray, error_rate: float
) -> np.ndarray:
    """Ours: each clip's class given all clips of its take, by the forward-backward algorithm. It needs no labels.

    `probabilities` is (clips, classes) in order of time, from a classifier of single clips, and so is the result.
    `shares` are the classes' frequencies in training. The classifier is taken to say nothing in `error_rate` of clips.
    """
    likelihoods = (1 - error_rate) * probabilities / shares + error_rate
    forward, backward = np.ones((2, *likelihoods.shape))
    for clip, likelihood in enumerate(likelihoods):
        forward[clip] = likelihood * (forward[clip - 1] @ transitions if clip else shares)
        forward[clip] /= forward[clip].sum()
    for clip in reversed(range(len(likelihoods) - 1)):
        backward[clip] = transitions @ (likelihoods[clip + 1] * backward[clip + 1])
        backward[clip] /= backward[clip].sum()
    return forward * backward / (forward * backward).sum(axis=1, keepdims=True)
