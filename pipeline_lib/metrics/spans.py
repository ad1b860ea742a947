"""Scores for time spans. A span is (start, end) along the last axis."""

import numpy as np

IOU_THRESHOLDS = (0.1, 0.3, 0.5, 0.7)

_ROUNDING = 1e-9


def iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The intersection over the union of two (..., 2) arrays of spans."""
    shared = (np.minimum(first[..., 1], second[..., 1]) - np.maximum(first[..., 0], second[..., 0])).clip(min=0)
    lengths = (first[..., 1] - first[..., 0]).clip(min=0) + (second[..., 1] - second[..., 0]).clip(min=0)
    return shared / np.maximum(lengths - shared, 1e-12)


def grounding_metrics(ious: np.ndarray, *, strict: bool = False) -> dict[str, np.ndarray]:
    """Each item's share of each metric. `mean_recall` is what the paper calls mIoU; `mean_iou` is the true one."""
    recalls = {
        f"recall@{threshold}": (ious > threshold + _ROUNDING if strict else ious >= threshold - _ROUNDING).astype(float)
        for threshold in IOU_THRESHOLDS
    }
    return recalls | {"mean_recall": np.mean(list(recalls.values()), axis=0), "mean_iou": ious}


def claim_spans(found: np.ndarray, true: np.ndarray, threshold: float) -> np.ndarray:
    """For each found span, the most confident first: the true span that it claims, or -1. Each is claimed once."""
    overlaps = iou(found[:, None], true[None])
    claims = np.full(len(found), -1)
    for index, row in enumerate(overlaps):
        if len(true) and row.max() >= threshold - _ROUNDING:
            claims[index] = row.argmax()
            overlaps[:, claims[index]] = -1
    return claims


def average_precision(hits: np.ndarray, confidences: np.ndarray, true_count: int) -> float:
    """The mean, over true spans, of the precision at which each is found; zero for one that is never found."""
    ordered = hits[np.argsort(-confidences, kind="stable")]
    return float((np.cumsum(ordered) / np.arange(1, len(ordered) + 1))[ordered].sum() / true_count)
