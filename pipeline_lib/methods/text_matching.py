"""Finding a text in video with a pretrained image-text model, and no training.

Such a model's similarities say much about the room and the wording, and little about the action. So the mean picture
and the mean of some reference texts are taken out first. The references are the same for every query.
"""

import numpy as np

from pipeline_lib.geometry.poses import unit

_MEAN_PICTURE_PRIOR_ROWS = 20  # a short clip keeps most of its mean, which may be the very thing that is asked for
_BEATEN_SHARE = 0.8


def mean_picture(total: np.ndarray, rows: int) -> np.ndarray:
    """What to take out of every frame, from the (dim,) sum of the unit vectors of all that is searched."""
    return total / (rows + _MEAN_PICTURE_PRIOR_ROWS)


def similarities(frames: np.ndarray, picture: np.ndarray, texts: np.ndarray, references: np.ndarray) -> np.ndarray:
    """The (rows, texts) cosines of frames and texts, after each has lost its kind's mean. All are unit vectors."""
    return unit(frames - picture) @ unit(texts - references.mean(axis=0)).T


def of_all_views(curves: np.ndarray) -> np.ndarray:
    """From (views, rows, texts), with NaN where a view is not recording, to (rows, texts).

    It lies halfway between the views' mean and the best of them: views that agree add up, and a blocked one does not
    hide a moment. A row that no view has is minus infinity.
    """
    present = ~np.isnan(curves)
    best = np.where(present, curves, -np.inf).max(axis=0)
    return (best + np.nansum(curves, axis=0) / present.sum(axis=0).clip(min=1)) / 2


def moments(curve: np.ndarray, most: int, least: float = -np.inf) -> list[tuple[int, int, int]]:
    """The `(start, stop, peak)` rows of a (rows,) curve's highest peaks above `least`, the best first.

    A moment lasts while the curve stays above half of its peak. The slopes of a higher peak are no moment.
    """
    found: list[tuple[int, int, int]] = []
    taken = np.zeros(len(curve), bool)
    for peak in np.argsort(-curve, kind="stable").tolist():
        if len(found) == most or curve[peak] <= least:
            break
        if taken[max(0, peak - 1) : peak + 2].any():
            taken[peak] = True
            continue
        ends = np.flatnonzero(np.r_[True, taken | (curve < curve[peak] - abs(curve[peak]) / 2), True]) - 1
        start, stop = int(ends[ends < peak][-1]) + 1, int(ends[ends > peak][0])
        taken[start:stop] = True
        found.append((start, stop, peak))
    return found


def occurrences(curve: np.ndarray, of_references: np.ndarray) -> list[tuple[int, int, float]]:
    """`(start, stop, confidence)` for each moment that shows a text, from its (rows,) curve. There may be none.

    A longer video has higher peaks by chance. The (rows, references) curves say how high: the confidence is the share
    of the references whose best moment is worse than this one.
    """
    chance = of_references.max(axis=0)
    found = moments(curve, len(curve), float(np.quantile(chance, _BEATEN_SHARE)))
    return [(start, stop, float((chance < curve[peak]).mean())) for start, stop, peak in found]
