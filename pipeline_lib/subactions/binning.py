"""A recording as a bounded number of bins, so that all later work costs the same for any length."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pipeline_lib.subactions.recordings import Recording, standardized

_FEWEST_BINS = 256
_BINS_PER_STEP = 16
_MOST_BINS = 1024


@dataclass(frozen=True)
class Binned:
    take: str
    edges: np.ndarray
    """(bins + 1,) frames."""

    features: np.ndarray
    """(views, bins, dim)."""

    weights: np.ndarray
    """(views, bins), summing to one over the views that have a bin."""

    is_ego: np.ndarray

    def __len__(self) -> int:
        return len(self.edges) - 1

    def to_frames(self, labels: np.ndarray) -> np.ndarray:
        return labels.repeat(np.diff(self.edges))

    @cached_property
    def unexplained(self) -> np.ndarray:
        """(end, start): the share of the video's variance that lies within each possible segment."""
        weighted = self.features * np.sqrt(self.weights.mean(axis=1, dtype=np.float64))[:, None, None]
        values = weighted.swapaxes(0, 1).reshape(len(self), -1)
        sums = np.vstack([np.zeros(values.shape[1]), values.cumsum(axis=0)])
        squares, products = np.r_[0, np.square(values).sum(axis=1).cumsum()], sums @ sums.T
        lengths, own = np.subtract.outer(*[np.arange(len(sums))] * 2).clip(min=1), products.diagonal()
        scatter = np.subtract.outer(squares, squares) - (np.add.outer(own, own) - 2 * products) / lengths
        return np.tril(scatter / max(scatter[-1, 0], 1e-6), -1).astype(np.float32)


def binned(recording: Recording, steps: int) -> Binned:
    bins = min(len(recording), max(_FEWEST_BINS, min(_BINS_PER_STEP * steps, _MOST_BINS)))
    edges, features, weights = np.arange(bins + 1) * len(recording) // bins, [], []
    for track in recording.tracks:
        present = track.features.any(axis=1).astype(np.float32)
        counts = np.add.reduceat(present, edges[:-1])
        features.append(np.add.reduceat(standardized(track.features), edges[:-1]) / counts.clip(min=1)[:, None])
        weights.append(np.add.reduceat(present if track.weights is None else present * track.weights, edges[:-1]))
    shares = (np.array(weights) / np.sum(weights, axis=0).clip(min=1e-30)).astype(np.float32)
    return Binned(recording.take, edges, np.array(features), shares, np.array([t.is_ego for t in recording.tracks]))
