"""From a score for each bin and step to segments, with what crossfit expects of segments besides their scores.

Every term is per average segment, so one set of weights serves any length, frame rate and number of steps.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from pipeline_lib.methods.crossfit.classifiers import BinnedVideo
from pipeline_lib.methods.segmentation import equal_split, transport
from pipeline_lib.metrics.segments import runs_of

Decoding = Literal["ordered", "free", "transport", "even"]
"""`even` is the equal split, which `auto` falls back on where nothing recurs."""


_EVIDENCE = 6.0  # for a segment whose scores are one standard deviation above their mean
_COHESION = 10.0  # for one over which the video's own features do not change at all
_LOG_LENGTH_SPREAD = 0.5
_IMAGINED_SEGMENTS = 3  # of average length, mixed into each step's own
_SKIP = 0.5
_ORDER = 1.5  # the weight of a transition's log-probability
_DRIFT = 0.3  # from where the equal split has a step, for each video length
_COST_PER_SPREAD = 1 / 3  # brings scores to the range that the transport decoder expects
_LATTICE_CELLS_AT_ONCE = 2**21


@dataclass(frozen=True)
class Lattice:
    """The worth of every possible segment of one video: the sum of three terms."""

    scores: np.ndarray
    """(frames, steps)."""

    durations: np.ndarray
    """(frames, steps): for a segment of 1, 2, ... frames."""

    cohesion: np.ndarray
    """(frames + 1, frames + 1): for one that has this end and this start, whatever its step."""


def best_segments(lattices: Sequence[Lattice], transitions: np.ndarray) -> list[np.ndarray]:
    """The exact semi-Markov decoding of each video, several at a time.

    `transitions` is (steps + 1, steps + 1), from row to column; the last row is the start, and the last column the
    end. Minus infinity forbids one. It takes time in the square of the frames, which callers keep few.
    """
    count = len(lattices)
    longest = max(len(each.scores) for each in lattices)
    steps = len(transitions) - 1
    before, durations = np.zeros((2, count, steps, longest + 1), np.float32)
    cohesion = np.zeros((count, longest + 1, longest + 1), np.float32)
    for video, each in enumerate(lattices):
        frames = len(each.scores)
        before[video, :, 1 : frames + 1] = each.scores.cumsum(axis=0).T
        durations[video, :, longest - frames : longest] = each.durations[::-1].T
        cohesion[video, : frames + 1, : frames + 1] = each.cohesion
    entering, ending = np.zeros((2, count, steps, longest + 1), np.float32)
    starts = np.zeros((count, steps, longest + 1), int)
    moves = transitions[:-1, :-1].astype(np.float32)
    entering[..., 0] = transitions[-1, :-1]
    for end in range(1, longest + 1):
        options = entering[..., :end] + durations[..., longest - end : longest]
        options += cohesion[:, None, end, :end]
        starts[..., end] = options.argmax(axis=2)
        ending[..., end] = np.take_along_axis(options, starts[..., end, None], axis=2)[..., 0] + before[..., end]
        entering[..., end] = (ending[..., end, None] + moves).max(axis=1) - before[..., end]
    decoded = []
    for video, each in enumerate(lattices):
        labels = np.empty(len(each.scores), int)
        end = len(each.scores)
        step = steps
        while end:
            step = int((ending[video, :, end] + transitions[:-1, step]).argmax())
            labels[starts[video, step, end] : end] = step
            end = starts[video, step, end]
        decoded.append(labels)
    return decoded


def usual_lengths(labels: Sequence[np.ndarray], steps: int) -> np.ndarray:
    """(steps,): the mean logarithm of a segment's share of its video."""
    runs = [runs_of(each) for each in labels]
    owners = np.concatenate([each.labels for each in runs])
    shares = np.concatenate([np.diff(each.spans)[:, 0] / each.spans[-1, 1] for each in runs])
    total = np.bincount(owners, np.log(shares), steps) - _IMAGINED_SEGMENTS * np.log(steps)
    return total / (np.bincount(owners, minlength=steps) + _IMAGINED_SEGMENTS)


def transitions(steps: int, *, in_order: bool) -> np.ndarray:
    """The transition scores for `best_segments`. In order, each skipped step costs a little; else any may follow any
    other.
    """
    passed = np.arange(steps + 1) - np.append(np.arange(steps), -1)[:, None] - 1
    worth = np.where(passed >= 0, -_SKIP * passed, -np.inf) if in_order else np.full(passed.shape, -_SKIP)
    worth[np.arange(steps), np.arange(steps)] = -np.inf
    return worth


def learned_transitions(labels: Sequence[np.ndarray], steps: int) -> np.ndarray:
    """Transition scores from how often the videos go to the next step, skip one, skip more, or go back.

    Four rates can be learned from a few videos, where one for each pair of steps cannot.
    """
    ahead = np.arange(steps + 1) - np.append(np.arange(steps), -1)[:, None]
    kinds = ahead.clip(0, 3)
    paths = [np.r_[steps, runs_of(each).labels, steps] for each in labels]
    counts = np.bincount(np.concatenate([kinds[path[:-1], path[1:]] for path in paths]), minlength=4)
    rates = ((counts + 0.5) / np.bincount(kinds.ravel(), minlength=4).clip(min=1))[kinds]
    relative = rates / rates.sum(axis=1, keepdims=True) * steps**0.5
    return _ORDER * np.log(relative) + transitions(steps, in_order=False)


@dataclass(frozen=True)
class Decoder:
    """Labels bins from their scores, the steps' usual lengths and order, and the video's own changes."""

    kind: Decoding
    lengths: np.ndarray
    """(steps,), from `usual_lengths`."""

    moves: np.ndarray
    """(steps + 1, steps + 1) transition scores."""

    confidence: float
    """How far the scores count. The equal split counts for the rest."""

    evidence: float
    """The weight of the scores."""

    @classmethod
    def like(cls, labels: Sequence[np.ndarray], steps: int, kind: Decoding, confidence: float = 1.0) -> "Decoder":
        """A decoder that expects segments like these."""
        moves = learned_transitions(labels, steps) if kind == "free" else transitions(steps, in_order=True)
        return cls(kind, usual_lengths(labels, steps), moves, confidence, _EVIDENCE)

    def __call__(self, videos: Sequence[BinnedVideo], scores: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Gives each video's bins a step, from their (bins, steps) scores."""
        if self.kind == "even":
            return [equal_split(*each.shape) for each in scores]
        if self.kind == "transport":
            return [transport(1 - _COST_PER_SPREAD * each).argmax(axis=1) for each in scores]
        decoded = []
        count = max(1, _LATTICE_CELLS_AT_ONCE // max(map(len, videos)) ** 2)
        for start in range(0, len(videos), count):
            lattices = map(self._lattice, videos[start : start + count], scores[start : start + count])
            decoded += best_segments(list(lattices), self.moves)
        return decoded

    def _lattice(self, video: BinnedVideo, scores: np.ndarray) -> Lattice:
        """Weighs a video's scores against the durations and the cohesion of its possible segments."""
        bins, steps = scores.shape
        even = steps**0.5 * np.eye(steps)[equal_split(bins, steps)]  # with a standard deviation of about one
        scores = self.confidence * scores + (1 - self.confidence) * even
        if self.kind == "ordered":
            scores -= _DRIFT * np.abs((np.arange(bins)[:, None] + 0.5) / bins - (np.arange(steps) + 0.5) / steps)
        cohesion = -_COHESION * steps * video.unexplained
        return Lattice(scores * self.evidence * steps / bins, _durations(bins, self.lengths), cohesion)


def _durations(bins: int, lengths: np.ndarray) -> np.ndarray:
    """The log-normal score of a segment of 1, 2, ... bins for each step: (bins, steps)."""
    return -np.square((np.log(np.arange(1, bins + 1) / bins)[:, None] - lengths) / _LOG_LENGTH_SPREAD) / 2
