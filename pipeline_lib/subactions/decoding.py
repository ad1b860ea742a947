"""From a score for each frame and step, to segments."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_TRANSPORT_ITERATIONS = 25


def viterbi(scores: np.ndarray) -> np.ndarray:
    """The best path through (frames, steps) that visits every step in order, as in CTE and UDE.

    A video with fewer frames than steps cannot visit them all, and gets the best path that never goes back.
    """
    frames, steps = scores.shape
    before = np.vstack([np.zeros(steps), scores.cumsum(axis=0, dtype=np.float64)])
    shortest = int(frames >= steps)
    best, entries = np.r_[0.0, np.full(frames, -np.inf)], []  # by the number of frames that are behind
    for step in range(steps):
        entries.append(best - before[:, step])
        entered = np.maximum.accumulate(entries[-1])
        best = before[:, step] + np.r_[[-np.inf] * shortest, entered[: frames + 1 - shortest]]
    labels, end = np.empty(frames, int), frames
    for step in reversed(range(steps)):
        start = int(entries[step][: end + 1 - shortest].argmax())
        labels[start:end], end = step, start
    return labels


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
    count, longest, steps = len(lattices), max(len(each.scores) for each in lattices), len(transitions) - 1
    before, durations = np.zeros((2, count, steps, longest + 1), np.float32)
    cohesion = np.zeros((count, longest + 1, longest + 1), np.float32)
    for video, each in enumerate(lattices):
        frames = len(each.scores)
        before[video, :, 1 : frames + 1] = each.scores.cumsum(axis=0).T
        durations[video, :, longest - frames : longest] = each.durations[::-1].T
        cohesion[video, : frames + 1, : frames + 1] = each.cohesion
    entering, ending = np.zeros((2, count, steps, longest + 1), np.float32)
    starts, moves = np.zeros((count, steps, longest + 1), int), transitions[:-1, :-1].astype(np.float32)
    entering[..., 0] = transitions[-1, :-1]
    for end in range(1, longest + 1):
        options = entering[..., :end] + durations[..., longest - end : longest]
        options += cohesion[:, None, end, :end]
        starts[..., end] = options.argmax(axis=2)
        ending[..., end] = np.take_along_axis(options, starts[..., end, None], axis=2)[..., 0] + before[..., end]
        entering[..., end] = (ending[..., end, None] + moves).max(axis=1) - before[..., end]
    decoded = []
    for video, each in enumerate(lattices):
        labels, end, step = np.empty(len(each.scores), int), len(each.scores), steps
        while end:
            step = int((ending[video, :, end] + transitions[:-1, step]).argmax())
            labels[starts[video, step, end] : end], end = step, starts[video, step, end]
        decoded.append(labels)
    return decoded


def transport(
    cost: np.ndarray, *, entropy: float = 0.01, smoothness: float = 0.6, radius: float = 0.04, balance: float = 0.06
) -> np.ndarray:
    """ASOT's unbalanced Gromov-Wasserstein decoder: (frames, steps) shares, for costs from about 0 to 2.

    Steps may repeat, change places or be absent. The defaults are its authors' for Breakfast.
    """
    frames, steps = cost.shape
    plan, reach, index = np.full(cost.shape, 1 / cost.size), int(frames * radius), np.arange(frames)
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
