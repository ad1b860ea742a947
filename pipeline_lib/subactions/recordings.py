"""What is segmented: one video, or a take's synchronized views."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

BACKGROUND = -1


@dataclass(frozen=True)
class Track:
    """One view."""

    features: np.ndarray
    """(frames, dim). A row of zeros stands for a frame that is missing."""

    weights: np.ndarray | None = None
    """(frames,): how far to trust it beside the take's other views."""

    is_ego: bool = False
    camera: str | None = None


@dataclass(frozen=True)
class Recording:
    take: str
    """Recordings of one take never score each other."""

    tracks: tuple[Track, ...]

    def __len__(self) -> int:
        return len(self.tracks[0].features)

    @property
    def camera(self) -> str | None:
        return self.tracks[0].camera if len(self.tracks) == 1 else None


class Segmenter(Protocol):
    """A method's model of one activity."""

    def segment(self, recordings: list[Recording]) -> list[np.ndarray]:
        """A step from 0 for each frame, or BACKGROUND."""

    def arrays(self) -> dict[str, np.ndarray]:
        """All that it has learned."""


def standardized(features: np.ndarray) -> np.ndarray:
    """Each value's z-score within its video, as in CTE. Rows of zeros stay out of the statistics, and stay zero."""
    values = np.array(features, np.float32)
    if not (present := values.any(axis=1)).any():
        return values
    real = values[present]
    mean, spread = real.mean(axis=0, dtype=np.float64), real.std(axis=0, dtype=np.float64)
    values -= mean.astype(np.float32)
    values *= (1 / np.where(spread > 1e-6 * np.abs(mean), spread, np.inf)).astype(np.float32)
    values[~present] = 0
    return values


def equal_split(frames: int, steps: int) -> np.ndarray:
    """The control that never looks at the video."""
    return np.arange(frames) * steps // frames


def by_mean_time(labels: list[np.ndarray], steps: int) -> np.ndarray:
    """The steps in the order of their frames' mean relative time. Those with no frame come last."""
    joined, times = np.concatenate(labels), np.concatenate([np.arange(len(each)) / len(each) for each in labels])
    counts, sums = (np.bincount(joined, weights, steps) for weights in (None, times))
    return np.argsort(np.where(counts > 0, sums / np.maximum(counts, 1), np.inf), kind="stable")
