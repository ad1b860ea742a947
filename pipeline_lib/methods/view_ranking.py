"""Ranking exo cameras by how well they see the hands: the distillation paper's rule (section 3.1), and ours.

Poses are world_from_camera, as (..., 3, 4) arrays `[R | t]` in metres. The third column of `R` is where a camera
looks. Equation 1, which gives them from extrinsics, is `geometry.poses.invert`.
"""

import numpy as np

from pipeline_lib.geometry.poses import unit
from pipeline_lib.geometry.scene import Intrinsics

_ROUNDING = 1e-9
USUAL_INTRINSICS = Intrinsics(0.6, 0.6 * 16 / 9, 0.5, 0.5)
"""For a camera without intrinsics: 80 degrees across a 16:9 frame."""

# An adult's proportions, in metres.
_HANDS_RADIUS = 0.15
_HANDS_SHORT_OF_GAZE = 0.1  # they are on the near side of what the eyes look at
_BODY_BEHIND_EYES = 0.15
_BODY_RADIUS = 0.3  # with the upper arms
_CROWN_ABOVE_EYES = 0.12
_HIPS_BELOW_EYES = 0.7

_WORKING_DEGREES, _WORKING_DOUBT_DEGREES = 35, 5  # people look down at least this far at what they handle
_NEAREST_METRES = 0.3


def hand_centre(ego: np.ndarray, hand_distance: float = 0.7) -> np.ndarray:
    """Equation 2: `t + d g`, the point that lies `hand_distance` along the ego's gaze. From (seconds, 3, 4) to
    (seconds, 3).
    """
    return ego[..., 3] + hand_distance * ego[..., 2]


def hoi_alignment(exo: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """Equation 3: the cosine between each camera's axis and its way to the hands.

    `exo` is (seconds or 1, cameras, 3, 4); the result is (seconds, cameras).
    """
    return (unit(exo[..., 2]) * unit(centre[:, None] - exo[..., 3])).sum(axis=-1)


def is_in_front(exo: np.ndarray, ego: np.ndarray, up: np.ndarray) -> np.ndarray:
    """Whether each camera looks against the wearer's gaze, seen from above: (seconds, cameras).

    A right angle counts as in front. So does every camera when the wearer looks straight down.
    """
    gaze = ego[..., 2]
    level_gaze = gaze - (gaze @ up)[:, None] * up
    return (exo[..., 2] * level_gaze[:, None]).sum(axis=-1) <= _ROUNDING


def paper_scores(alignments: np.ndarray, fronts: np.ndarray) -> np.ndarray:
    """Equation 4 as one number to sort by: any front camera beats any back one, as cosines span only 2."""
    return alignments + 4.0 * fronts


def ranks_from_scores(scores: np.ndarray) -> np.ndarray:
    """Sorts (..., views) scores into ranks from 0, the highest first and ties as listed. NaN gets -1."""
    ranked = ~np.isnan(scores)
    order = np.argsort(np.where(ranked, -scores, np.inf), axis=-1, kind="stable")
    return np.where(ranked, np.argsort(order, axis=-1), -1)


def visibility_scores(
    exo: np.ndarray,
    intrinsics: np.ndarray,
    centre: np.ndarray,
    ego: np.ndarray | None,
    up: np.ndarray,
    smoothing: float = 0.5,
) -> np.ndarray:
    """Each camera's expected share of all the hand pixels that the rig sees: (seconds, cameras).

    `exo` is (seconds or 1, cameras, 3, 4), `intrinsics` (cameras, 4), and `centre` (seconds, 3) is where the wearer
    looks, or the tracked action. The smoothing is Gaussian, in seconds, so that a glance does not switch views.
    """
    from scipy.ndimage import gaussian_filter1d

    shares = (
        _shares(apparent_area(exo, intrinsics, centre)) if ego is None else _with_body(exo, intrinsics, centre, ego, up)
    )
    return gaussian_filter1d(shares, smoothing, axis=0, mode="nearest") if smoothing else shares


def apparent_area(exo: np.ndarray, intrinsics: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """The share of each image that a ball around the hands fills, less what falls outside the frame."""
    seen = ((centre[:, None] - exo[..., 3])[..., None, :] @ exo[..., :3])[..., 0, :]  # in each camera's frame
    distance = np.maximum(np.linalg.norm(seen, axis=-1), _NEAREST_METRES)
    depth = np.maximum(seen[..., 2:], 1e-3)
    spot = seen[..., :2] / depth * intrinsics[:, :2] + intrinsics[:, 2:]
    metres_inside = np.minimum(spot, 1 - spot) / intrinsics[:, :2] * depth
    framed = _share_beyond(metres_inside).prod(axis=-1) * _share_beyond(seen[..., 2])
    return framed * np.pi * intrinsics[:, 0] * intrinsics[:, 1] * (_HANDS_RADIUS / distance) ** 2


def _with_body(
    exo: np.ndarray, intrinsics: np.ndarray, centre: np.ndarray, ego: np.ndarray, up: np.ndarray
) -> np.ndarray:
    """Each camera's (seconds, cameras) share of the hand pixels, where the wearer's body may block them.

    The hands are at the work when the wearer looks down, and beside the hips when the wearer looks ahead.
    """
    gaze = ego[..., 2]
    facing = unit(_level(ego[..., 2], up))
    work = centre - _HANDS_SHORT_OF_GAZE * gaze
    neck = ego[..., 3] - _BODY_BEHIND_EYES * facing
    to_camera = exo[..., 3] - work[:, None]
    # Arms hide the work from the side, and what lies on a table shows better from above.
    frontal = (unit(_level(to_camera, up)) * facing[:, None]).sum(axis=-1)
    openness = (3 + frontal) / 4 * (1 + unit(to_camera) @ up)
    at_work = apparent_area(exo, intrinsics, work) * _share_past_body(to_camera, (neck - work)[:, None], up) * openness
    at_rest = apparent_area(exo, intrinsics, neck - _HIPS_BELOW_EYES * up)
    degrees_down = np.degrees(np.arcsin((-gaze @ up).clip(-1, 1)))[:, None]
    working = 0.5 + 0.5 * np.tanh((degrees_down - _WORKING_DEGREES) / _WORKING_DOUBT_DEGREES)
    return working * _shares(at_work) + (1 - working) * _shares(at_rest)


def _share_past_body(to_camera: np.ndarray, to_neck: np.ndarray, up: np.ndarray) -> np.ndarray:
    """The share of the hands that each camera sees past the body, which is taken to be an upright cylinder."""
    sight, to_body = _level(to_camera, up), _level(to_neck, up)
    along = ((to_body * sight).sum(axis=-1) / np.maximum((sight**2).sum(axis=-1), 1e-9)).clip(0, 1)
    beside = np.linalg.norm(to_body - along[..., None] * sight, axis=-1) - _BODY_RADIUS
    above = along * (to_camera @ up) - to_neck @ up - _CROWN_ABOVE_EYES
    return _share_beyond(np.maximum(beside, above))


def _share_beyond(metres: np.ndarray) -> np.ndarray:
    """The share of the hands' ball that clears an edge, when its centre clears it by `metres`."""
    return 0.5 + 0.5 * np.tanh(metres / _HANDS_RADIUS)


def _level(vectors: np.ndarray, up: np.ndarray) -> np.ndarray:
    """Takes the upward part out of (..., 3) vectors."""
    return vectors - (vectors @ up)[..., None] * up


def _shares(areas: np.ndarray) -> np.ndarray:
    """Scales (seconds, cameras) areas so that each second's sum to one."""
    return areas / np.maximum(areas.sum(axis=1, keepdims=True), 1e-9)
