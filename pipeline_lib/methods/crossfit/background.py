"""Finding the pauses between steps, as one more class that may come anywhere and last any time."""

import numpy as np
from scipy.ndimage import gaussian_filter1d

from pipeline_lib.methods.crossfit.classifiers import CrossFitter
from pipeline_lib.metrics.segments import BACKGROUND

_FIRST_SHARE = 0.2  # of the bins; self-training then grows or shrinks it
_SMOOTHING = 0.05  # of an average step


def find_background(
    fitter: CrossFitter, labels: list[np.ndarray], steps: int, rounds: int
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Starts from the bins that look least like their own step, and learns what those have in common.

    Returns the (dim, steps + 1) weights of a classifier with the background last, and the labels with it marked.
    """
    fits = [_own_scores(scores, own) for scores, own in zip(fitter.scores(labels, steps), labels, strict=True)]
    least = np.quantile(np.concatenate(fits), _FIRST_SHARE)
    marked = [np.where(fit < least, BACKGROUND, own) for fit, own in zip(fits, labels, strict=True)]
    for _ in range(rounds):
        scores = fitter.scores([each % (steps + 1) for each in marked], steps + 1)
        marked = list(map(mark_background, scores, labels))
    return fitter.weights([each % (steps + 1) for each in marked], steps + 1), marked


def mark_background(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Marks the bins whose last score, of (bins, steps + 1), is above that of their own step."""
    return np.where(_own_scores(scores[:, :-1] - scores[:, -1:], labels) < 0, BACKGROUND, labels)


def _own_scores(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each bin's score for its own step, smoothed over time."""
    bins, steps = scores.shape
    return gaussian_filter1d(scores[np.arange(bins), labels], _SMOOTHING * bins / steps)
