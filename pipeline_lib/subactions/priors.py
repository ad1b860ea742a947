"""What crossfit expects of segments besides their scores, and decoding under those expectations.

Every term is per average segment, so one set of weights serves any length, frame rate and number of steps.
"""

from collections.abc import Sequence

import numpy as np

from pipeline_lib.metrics.segments import runs_of
from pipeline_lib.subactions.binning import Binned
from pipeline_lib.subactions.decoding import Lattice, best_segments, transport
from pipeline_lib.subactions.recordings import equal_split
from pipeline_lib.subactions.settings import Decoding

_EVIDENCE = 3.5  # for a segment whose scores are one spread above their mean
_COHESION = 10.0  # for one over which the video's own features do not change at all
_LOG_LENGTH_SPREAD = 0.5
_IMAGINED_SEGMENTS = 3  # of average length, mixed into each step's own
_SKIP = 0.5
_DRIFT = 0.3  # from where the equal split has a step, for each video length
_COST_PER_SPREAD = 1 / 3  # brings scores to the range that the transport decoder expects
_LATTICE_CELLS_AT_ONCE = 2**21


def usual_lengths(labels: Sequence[np.ndarray], steps: int) -> np.ndarray:
    """(steps,): the mean logarithm of a segment's share of its video."""
    runs = [runs_of(each) for each in labels]
    owners = np.concatenate([each.labels for each in runs])
    shares = np.concatenate([np.diff(each.spans)[:, 0] / each.spans[-1, 1] for each in runs])
    total = np.bincount(owners, np.log(shares), steps) - _IMAGINED_SEGMENTS * np.log(steps)
    return total / (np.bincount(owners, minlength=steps) + _IMAGINED_SEGMENTS)


def transitions(steps: int, *, in_order: bool) -> np.ndarray:
    """For `best_segments`. In order, each step that is passed over costs a little; else any may follow any other."""
    passed = np.arange(steps + 1) - np.append(np.arange(steps), -1)[:, None] - 1
    worth = np.where(passed >= 0, -_SKIP * passed, -np.inf) if in_order else np.full(passed.shape, -_SKIP)
    worth[np.arange(steps), np.arange(steps)] = -np.inf
    return worth


def decode(
    videos: Sequence[Binned], scores: Sequence[np.ndarray], lengths: np.ndarray, decoding: Decoding
) -> list[np.ndarray]:
    if decoding == "even":
        return [equal_split(*each.shape) for each in scores]
    if decoding == "transport":
        return [transport(1 - _COST_PER_SPREAD * each).argmax(axis=1) for each in scores]
    steps, decoded = len(lengths), []
    moves = transitions(steps, in_order=decoding == "ordered")
    count = max(1, _LATTICE_CELLS_AT_ONCE // max(map(len, videos)) ** 2)
    for start in range(0, len(videos), count):
        pairs = zip(videos[start : start + count], scores[start : start + count], strict=True)
        decoded += best_segments([_lattice(*pair, lengths, decoding == "ordered") for pair in pairs], moves)
    return decoded


def cut_at_changes(videos: Sequence[Binned], pieces: int) -> list[np.ndarray]:
    """Each video by itself, into about so many pieces within which it changes least. They are numbered from 0."""
    lengths, moves = np.full(2, -np.log(pieces)), transitions(2, in_order=False) + _SKIP
    lattices = [
        Lattice(np.zeros((len(video), 2)), _durations(len(video), lengths), -_COHESION * pieces * video.unexplained)
        for video in videos
    ]
    return [np.cumsum(np.diff(each, prepend=each[0]) != 0) for each in best_segments(lattices, moves)]


def _lattice(video: Binned, scores: np.ndarray, lengths: np.ndarray, in_order: bool) -> Lattice:
    bins, steps = scores.shape
    if in_order:
        scores = scores - _DRIFT * np.abs((np.arange(bins)[:, None] + 0.5) / bins - (np.arange(steps) + 0.5) / steps)
    return Lattice(scores * _EVIDENCE * steps / bins, _durations(bins, lengths), -_COHESION * steps * video.unexplained)


def _durations(bins: int, lengths: np.ndarray) -> np.ndarray:
    return -np.square((np.log(np.arange(1, bins + 1) / bins)[:, None] - lengths) / _LOG_LENGTH_SPREAD) / 2
