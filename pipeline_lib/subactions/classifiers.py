"""Ridge classifiers of bins, each fitted without the videos that it scores."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from pipeline_lib.subactions.binning import Binned

_MOST_FOLDS = 10
_RIDGE = 1.0  # times the features' mean variance
_BALANCE = 0.75  # 1 would give every step's scores the same spread, however rare or faint the step


def _inputs(video: Binned, with_ego: bool) -> np.ndarray:
    """(bins, dim): the weighted sum of the exo views, and beside it the ego, which looks too unlike them to share."""
    weighted = video.features * video.weights[..., None]
    if not with_ego:
        return weighted.sum(axis=0)
    return np.hstack([weighted[video.is_ego == kind].sum(axis=0) for kind in (False, True)])


def score_bins(video: Binned, weights: np.ndarray) -> np.ndarray:
    """(bins, steps), by the weights that `CrossFitter.weights` gave."""
    return _inputs(video, with_ego=len(weights) > video.features.shape[2]) @ weights


class CrossFitter:
    """A classifier that had seen a video would hand its labels back unchanged. Held out, only what recurs counts."""

    def __init__(self, videos: Sequence[Binned]) -> None:
        self.videos = videos
        self._with_ego = len({bool(kind) for video in videos for kind in video.is_ego}) > 1
        self.inputs = [_inputs(video, self._with_ego) for video in videos]
        takes = {take: place % _MOST_FOLDS for place, take in enumerate(dict.fromkeys(v.take for v in videos))}
        self._fold, self._folds = [takes[video.take] for video in videos], min(len(takes), _MOST_FOLDS)
        grams = np.zeros((self._folds, *[self.inputs[0].shape[1]] * 2), np.float32)
        for fold, video in zip(self._fold, videos, strict=True):
            grams[fold] += self._gram(video)
        total = grams.sum(axis=0)
        self._whole = _factor(total)
        self._without = [_factor(total - gram) for gram in grams] if self._folds > 1 else [self._whole]

    def scores(self, labels: Sequence[np.ndarray], steps: int) -> list[np.ndarray]:
        """(bins, steps) for each video. A lone take has no other to be scored by, and scores itself."""
        held_out = self._held_out(labels, steps)
        scale = _scale(held_out)
        return [each * scale for each in held_out]

    def weights(self, labels: Sequence[np.ndarray], steps: int) -> np.ndarray:
        """Of one classifier from all the videos, for new ones."""
        return cho_solve(self._whole, self._moments(labels, steps).sum(axis=0)) * _scale(self._held_out(labels, steps))

    def recurrence(self, labels: Sequence[np.ndarray], steps: int) -> np.ndarray:
        """(steps,): the correlation between where each step is, and where the other videos say that it is."""
        scores, marks = np.concatenate(self._held_out(labels, steps)), np.eye(steps)[np.concatenate(labels)]
        covariance = (scores * (marks - marks.mean(axis=0))).mean(axis=0)
        return covariance / (scores.std(axis=0) * marks.std(axis=0) + 1e-12)

    def _gram(self, video: Binned) -> np.ndarray:
        """Of each view by itself, so that the classifier also serves a video with one view."""
        dim = video.features.shape[2]
        gram = np.zeros([dim * (1 + self._with_ego)] * 2, np.float32)
        for features, weights, is_ego in zip(video.features, video.weights, video.is_ego, strict=True):
            own = slice(dim, None) if is_ego and self._with_ego else slice(dim)
            gram[own, own] += (features * weights[:, None]).T @ features / len(video)
        return gram

    def _moments(self, labels: Sequence[np.ndarray], steps: int) -> np.ndarray:
        moments = np.zeros((self._folds, self.inputs[0].shape[1], steps), np.float32)
        for fold, inputs, own in zip(self._fold, self.inputs, labels, strict=True):
            moments[fold] += inputs.T @ np.eye(steps, dtype=np.float32)[own] / len(own)
        return moments

    def _held_out(self, labels: Sequence[np.ndarray], steps: int) -> list[np.ndarray]:
        moments = self._moments(labels, steps)
        others = moments.sum(axis=0) - moments if self._folds > 1 else moments
        weights = [
            cho_solve(factor, own, check_finite=False) for factor, own in zip(self._without, others, strict=True)
        ]
        return [inputs @ weights[fold] for fold, inputs in zip(self._fold, self.inputs, strict=True)]


def _factor(gram: np.ndarray) -> tuple[np.ndarray, bool]:
    ridge = max(_RIDGE * np.trace(gram) / len(gram), 1e-6)
    return cho_factor(gram + ridge * np.eye(len(gram), dtype=np.float32))


def _scale(scores: list[np.ndarray]) -> np.ndarray:
    spread = np.concatenate(scores).std(axis=0) + 1e-9
    return (spread**-_BALANCE / np.mean(spread ** (1 - _BALANCE))).astype(np.float32)
