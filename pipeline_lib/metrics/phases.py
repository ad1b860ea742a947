"""AE2's four measures of how well frame vectors follow the phases of an action, as its own code takes them."""

import numpy as np

_NEIGHBOURS = 10
_QUERIES_AT_ONCE = 512


def _distances(queries: np.ndarray, gallery: np.ndarray) -> np.ndarray:
    """Squared Euclidean distances, (queries, gallery), less each query's own length, which changes no order."""
    gallery = gallery.astype(np.float64)
    return np.square(gallery).sum(axis=1) - 2 * queries @ gallery.T


def frame_precisions(
    queries: np.ndarray, phases: np.ndarray, gallery: np.ndarray, gallery_phases: np.ndarray
) -> np.ndarray:
    """AP@10 of each query. It is divided by the hits among the ten, and is zero without one."""
    precisions = []
    count = min(_NEIGHBOURS, len(gallery))
    for start in range(0, len(queries), _QUERIES_AT_ONCE):
        distances = _distances(queries[start : start + _QUERIES_AT_ONCE], gallery)
        nearest = np.sort(distances.argpartition(count - 1, axis=1)[:, :count], axis=1)
        order = np.take_along_axis(distances, nearest, axis=1).argsort(axis=1, kind="stable")
        hits = gallery_phases[np.take_along_axis(nearest, order, axis=1)] == phases[start : start + len(order), None]
        at_hits = hits * hits.cumsum(axis=1) / np.arange(1, count + 1)
        precisions.append(at_hits.sum(axis=1) / hits.sum(axis=1).clip(min=1))
    return np.concatenate(precisions)


def order_tau(first: np.ndarray, second: np.ndarray) -> float:
    """Kendall's tau-b between the order of the first video's frames and that of their nearest in the second.

    NaN where all frames have one nearest.
    """
    from scipy.stats import kendalltau

    nearest = _distances(first, second).argmin(axis=1)
    return float(kendalltau(np.arange(len(first)), nearest).statistic) if np.ptp(nearest) else np.nan


def weighted_f1(counts: np.ndarray) -> np.ndarray:
    """From (..., 3, classes), as `segments.class_counts` gives them: each class's F1, weighted by its true frames."""
    right, true, given = np.moveaxis(counts, -2, 0)
    return (2 * right / (true + given).clip(min=1) * true).sum(axis=-1) / true.sum(axis=-1).clip(min=1)


def progress_targets(phases: np.ndarray, count: int) -> np.ndarray:
    """(frames, phases): how far each frame is past each phase's last, in video lengths. NaN for an absent phase."""
    frames = np.arange(len(phases))
    last = np.full(count, np.nan)
    for phase in np.unique(phases[phases >= 0]):
        last[phase] = frames[phases == phase][-1]
    return (frames[:, None] - last) / len(phases)


def regression_sums(predicted: np.ndarray, true: np.ndarray) -> np.ndarray:
    """(4, targets): all that R squared needs, in a form that adds up over videos."""
    return np.nansum([~np.isnan(true), true, np.square(true), np.square(predicted - true)], axis=1)


def mean_r_squared(sums: np.ndarray) -> np.ndarray:
    """The mean R squared over the targets that vary, from (..., 4, targets) sums."""
    count, total, squares, errors = np.moveaxis(sums, -2, 0)
    variation = squares - total**2 / count.clip(min=1)
    varies = variation > 1e-12
    return np.where(varies, 1 - errors / variation.clip(min=1e-12), 0).sum(axis=-1) / varies.sum(axis=-1).clip(min=1)
