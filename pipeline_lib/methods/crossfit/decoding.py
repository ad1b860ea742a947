"""From a score for each bin and step to segments, with what crossfit expects of segments besides their scores.

Every term is per average segment, so one set of weights serves any length, frame rate and number of steps.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from pipeline_lib.methods.crossfit.classifiers import BinnedVideo
from pipeline_lib.methods.segmentation import equal_split
from pipeline_lib.metrics.segments import runs_of

Decoding = Literal["ordered", "free", "transport", "even"]
"""`even` is the equal split, which `auto` falls back on where nothing recurs."""


_TRANSPORT_ITERATIONS = 25
_EVIDENCE = 3.5  # for a segment whose scores are one spread above their mean
_COHESION = 10.0  # for one over which the video's own features do not change at all
_LOG_LENGTH_SPREAD = 0.5
_IMAGINED_SEGMENTS = 3  # of average length, mixed into each step's own
_SKIP = 0.5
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


def transport(
    cost: np.ndarray, *, entropy: float = 0.01, smoothness: float = 0.6, radius: float = 0.04, balance: float = 0.06
) -> np.ndarray:
    """ASOT's unbalanced Gromov-Wasserstein decoder: (frames, steps) shares, for costs from about 0 to 2.

    Steps may repeat, change places or be absent. The defaults are its authors' for Breakfast.
    """
    frames, steps = cost.shape
    plan = np.full(cost.shape, 1 / cost.size)
    reach = int(frames * radius)
    index = np.arange(frames)
    pace = 0.0
    for _ in range(_TRANSPORT_ITERATIONS):
        elsewhere = plan.sum(axis=1, keepdims=True) - plan
        running = np.vstack([np.zeros(steps), elsewhere.cumsum(axis=0)])
        around = running[np.minimum(index + reach + 1, frames)] - running[np.maximum(index - reach, 0)] - elsewhere
        gradient = smoothness * around / radius + (1 - smoothness) * cost + entropy * np.log(plan + 1e-12)
        gradient += balance * (np.log(steps * plan.sum(axis=0) + 1e-12) + 1)
        pace = pace or 4 / (gradient.max() if gradient.max() > 0 else max(-gradient.min(), 1e-6))
        plan = plan * np.exp(-pace * (gradient - gradient.min(axis=1, keepdims=True))) + 1e-300
        plan /= frames * plan.sum(axis=1, keepdims=True)
    return plan * frames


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


def decode(
    videos: Sequence[BinnedVideo], scores: Sequence[np.ndarray], lengths: np.ndarray, decoding: Decoding
) -> list[np.ndarray]:
    """Labels each video's bins from their (bins, steps) scores, the steps' usual `lengths`, and the video's own
    changes.
    """
    if decoding == "even":
        return [equal_split(*each.shape) for each in scores]
    if decoding == "transport":
        return [transport(1 - _COST_PER_SPREAD * each).argmax(axis=1) for each in scores]
    steps = len(lengths)
    decoded = []
    moves = transitions(steps, in_order=decoding == "ordered")
    count = max(1, _LATTICE_CELLS_AT_ONCE // max(map(len, videos)) ** 2)
    for start in range(0, len(videos), count):
        pairs = zip(videos[start : start + count], scores[start : start + count], strict=True)
        decoded += best_segments([_lattice(*pair, lengths, decoding == "ordered") for pair in pairs], moves)
    return decoded


def cut_at_changes(videos: Sequence[BinnedVideo], pieces: int) -> list[np.ndarray]:
    """Cuts each video by itself into about so many pieces, within which it changes least. They are numbered from 0."""
    lengths = np.full(2, -np.log(pieces))
    moves = transitions(2, in_order=False) + _SKIP
    lattices = [
        Lattice(np.zeros((len(video), 2)), _durations(len(video), lengths), -_COHESION * pieces * video.unexplained)
        for video in videos
    ]
    return [np.cumsum(np.diff(each, prepend=each[0]) != 0) for each in best_segments(lattices, moves)]


def _lattice(video: BinnedVideo, scores: np.ndarray, lengths: np.ndarray, in_order: bool) -> Lattice:
    """Weighs a video's scores against the durations and the cohesion of its possible segments."""
    bins, steps = scores.shape
    if in_order:
        scores = scores - _DRIFT * np.abs((np.arange(bins)[:, None] + 0.5) / bins - (np.arange(steps) + 0.5) / steps)
    return Lattice(scores * _EVIDENCE * steps / bins, _durations(bins, lengths), -_COHESION * steps * video.unexplained)


def _durations(bins: int, lengths: np.ndarray) -> np.ndarray:
    """The log-normal score of a segment of 1, 2, ... bins for each step: (bins, steps)."""
    return -np.square((np.log(np.arange(1, bins + 1) / bins)[:, None] - lengths) / _LOG_LENGTH_SPREAD) / 2
