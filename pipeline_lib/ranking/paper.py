"""The paper's ranking rule, equations 2 to 4, for all seconds and cameras at once."""

import numpy as np

from pipeline_lib.geometry.poses import unit

_ROUNDING = 1e-9


def hand_centre(ego: np.ndarray, hand_distance: float) -> np.ndarray:
    """Equation 2: (seconds, 3), from the ego's world_from_camera (seconds, 3, 4)."""
    return ego[..., 3] + hand_distance * ego[..., 2]


def alignment(exo: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """Equation 3: the cosine between each camera's axis and its way to the hands.

    `exo` is (seconds or 1, cameras, 3, 4); the result is (seconds, cameras).
    """
    return (unit(exo[..., 2]) * unit(centre[:, None] - exo[..., 3])).sum(axis=-1)


def in_front(exo: np.ndarray, ego: np.ndarray, up: np.ndarray) -> np.ndarray:
    """Whether each camera looks against the wearer's gaze, seen from above: (seconds, cameras).

    A right angle counts as in front. So does every camera when the wearer looks straight down.
    """
    gaze = ego[..., 2]
    level_gaze = gaze - (gaze @ up)[:, None] * up
    return (exo[..., 2] * level_gaze[:, None]).sum(axis=-1) <= _ROUNDING


def merit(alignments: np.ndarray, fronts: np.ndarray) -> np.ndarray:
    """Equation 4 as one number to sort by: any front camera beats any back one, as cosines span only 2."""
    return alignments + 4.0 * fronts
