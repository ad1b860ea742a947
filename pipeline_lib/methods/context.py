"""Temporal context: each row of features, with what happens around it."""

import numpy as np

_WIDE = 3.0  # the second scale, as a multiple of the first


def standardize(features: np.ndarray) -> np.ndarray:
    """Each column's z-score over these (rows, dim) features. For one view, that takes out its room and its light."""
    values = np.asarray(features, np.float32)
    std = values.std(axis=0)
    return (values - values.mean(axis=0)) / (std + 0.01 * std.mean() + 1e-6)  # a dead column must not blow up noise


def context_scale(step_rows: np.ndarray) -> float:
    """The scale for `with_context`, in rows: a quarter of a short step, from the labelled steps' durations."""
    return 0.25 * float(np.percentile(step_rows, 25))


def with_context(features: np.ndarray, scale_rows: float) -> np.ndarray:
    """From (rows, dim) to (rows, 5 dim): the row, and its Gaussian mean and slope at 1 and 3 times `scale_rows`.

    A slope is given per its scale, so that all five parts are of a like size at any rate.
    """
    from scipy.ndimage import gaussian_filter1d

    columns = np.ascontiguousarray(np.transpose(features), np.float32)
    parts = [columns]
    for sigma in (max(scale_rows, 0.5), max(_WIDE * scale_rows, 1.0)):
        parts.append(gaussian_filter1d(columns, sigma, mode="nearest", truncate=3))
        parts.append(gaussian_filter1d(columns, sigma, order=1, mode="nearest", truncate=3) * np.float32(2 * sigma))
    return np.ascontiguousarray(np.concatenate(parts).T)
