"""Scores for classification."""

import numpy as np


def recognition_metrics(places: np.ndarray) -> dict[str, np.ndarray]:
    """From where each true class came, counted from 1; NaN, a miss, if the model has no such class."""
    return {f"top{k}": (places <= k).astype(float) for k in (1, 5)}
