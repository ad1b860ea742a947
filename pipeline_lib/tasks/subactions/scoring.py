"""The `subactions` task's scores, for each activity and over all."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pipeline_lib.evaluation.intervals import of_sums
from pipeline_lib.evaluation.scores import score_row
from pipeline_lib.metrics import segments

_BOUNDARY_TOLERANCE = 0.01  # of a video's length, and at least one frame


@dataclass(frozen=True)
class SegmentedVideo:
    """One video's found and true labels."""

    take: str
    found: np.ndarray
    true: np.ndarray
    """Both have a label for each frame, and -1 for background. Classes are numbered within the activity."""


@dataclass(frozen=True)
class ActivityScores:
    """One activity's matching of steps to classes, and the parts of its scores."""

    takes: list[str]
    mapping: np.ndarray
    """Each step's class; see `segments.match`."""

    parts: dict[str, np.ndarray]
    """By metric, (videos, 2, n): numerators and denominators. The score is the mean of the ratios of their sums."""


def score_activity(videos: Sequence[SegmentedVideo], steps: int, classes: int) -> ActivityScores:
    """Matches steps to classes and measures each video.

    Each metric comes without the background, and again with it as one more class.
    """
    counts = [segments.confusion(video.found, video.true, steps, classes) for video in videos]
    total = np.sum(counts, axis=0)
    mapping = segments.match(total)
    parts = defaultdict(list)
    for video, own_counts in zip(videos, counts, strict=True):
        for suffix in ("", "_with_background"):
            kept = (video.true >= 0) | bool(suffix)
            found, true = video.found[kept], video.true[kept]
            scored = np.r_[np.ones(classes, bool), bool(suffix)]
            sizes = (classes, steps + bool(suffix))
            shared = _frame_parts(mapping[found], true, *sizes, scored & total.any(axis=0))
            alone = _frame_parts(segments.match(own_counts)[found], true, *sizes, scored & own_counts.any(axis=0))
            ordered = segments.order_parts(mapping[video.found], video.true, with_background=bool(suffix))
            ordered["boundary_f1"] = _boundary_part(mapping[found], true, len(video.true))
            for name, part in (shared | ordered).items():
                parts[name + suffix].append(part)
            for name, part in alone.items():
                parts[f"{name}_per_video{suffix}"].append(_as_one_video(part))
    shaped = {name: np.array(each, float).reshape(len(videos), 2, -1) for name, each in parts.items()}
    return ActivityScores([video.take for video in videos], mapping, shaped)


def subaction_rows(model: str, scored: dict[str, ActivityScores], resamples: int) -> list[dict[str, Any]]:
    """Gives the scores of each activity and of all.

    Over all activities, frames and classes are pooled, and the sampled F1s averaged, as in CTE.
    """
    rows = []
    subsets = {"all": list(scored.values())} | {name: [each] for name, each in scored.items() if name != "all"}
    for subset, activities in subsets.items():
        takes = np.array([take for each in activities for take in each.takes])
        for metric in activities[0].parts:
            own_ratios = metric.removesuffix("_with_background") in ("moc", "miou", "f1", "f1_asot")
            join: Callable[[list[np.ndarray]], np.ndarray] = _side_by_side if own_ratios else np.concatenate
            parts = join([each.parts[metric] for each in activities])
            estimate = of_sums(parts, takes, _mean_ratio, resamples)
            rows.append(score_row("subactions", model, subset, metric, estimate, len(takes)))
    return rows


def _frame_parts(
    found: np.ndarray, true: np.ndarray, classes: int, steps: int, counts_as_class: np.ndarray
) -> dict[str, Any]:
    """Gives the parts of the frame-wise metrics.

    `counts_as_class` marks the classes that occur in the activity, or under per-video matching in the video.
    """
    right, actual, given = segments.class_counts(found, true, classes)
    accuracies = segments.segment_accuracies(found, true)
    return {
        "mof": (right.sum(), len(true)),
        "moc": (right, actual),
        "miou": (right, (actual + given - right) * counts_as_class),
        "f1": (2 * accuracies.sum(), (steps + len(accuracies)) * bool(len(true))),
        "f1_asot": (
            2 * segments.majority_chance(accuracies).sum(),
            (counts_as_class.sum() + len(accuracies)) * bool(len(true)),
        ),
    }


def _boundary_part(found: np.ndarray, true: np.ndarray, frames: int) -> tuple[int, int]:
    """The numerator and the denominator of the boundaries' F1."""
    mine, theirs = (segments.runs_of(labels).spans[1:, 0] for labels in (found, true))
    return 2 * segments.boundary_hits(mine, theirs, max(1, _BOUNDARY_TOLERANCE * frames)), len(mine) + len(theirs)


def _as_one_video(part: Any) -> tuple[float, bool]:
    """Reduces a video's parts to its own score, so that videos can be averaged alike."""
    sums = np.array(part, float).reshape(1, 2, -1)
    return float(_mean_ratio(sums)[0]), bool(sums[:, 1].any())


def _side_by_side(blocks: list[np.ndarray]) -> np.ndarray:
    """Joins activities' parts so that each keeps ratios of its own."""
    from scipy.linalg import block_diag

    return np.stack([block_diag(*(block[:, row] for block in blocks)) for row in range(2)], axis=1)


def _mean_ratio(sums: np.ndarray) -> np.ndarray:
    """From (n, 2, ratios) sums to (n,): the mean of the ratios that have a denominator."""
    counted = sums[:, 1] > 0
    return (sums[:, 0] / np.where(counted, sums[:, 1], 1)).sum(axis=1) / counted.sum(axis=1).clip(min=1)
