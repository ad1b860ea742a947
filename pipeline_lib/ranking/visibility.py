"""How much of the hands each camera should see, from geometry alone."""

import numpy as np

from pipeline_lib.geometry.poses import unit
from pipeline_lib.geometry.scene import Lens

USUAL_LENS = Lens(0.6, 0.6 * 16 / 9, 0.5, 0.5)
"""For a camera without intrinsics: 80 degrees across a 16:9 frame."""

# An adult's proportions, in metres.
_HANDS_RADIUS = 0.15
_BODY_BEHIND_EYES = 0.15
_BODY_RADIUS = 0.25
_CROWN_ABOVE_EYES = 0.12

_NEAREST_METRES = 0.3


def expected_area(
    exo: np.ndarray, lenses: np.ndarray, centre: np.ndarray, ego: np.ndarray | None, up: np.ndarray
) -> np.ndarray:
    """The share of each image that the visible part of the hands' region fills: (seconds, cameras).

    `exo` is (seconds or 1, cameras, 3, 4), `lenses` (cameras, 4) and `centre` (seconds, 3).
    """
    to_hands = centre[:, None] - exo[..., 3]
    seen = (to_hands[..., None, :] @ exo[..., :3])[..., 0, :]  # in each camera's frame
    distance = np.maximum(np.linalg.norm(seen, axis=-1), _NEAREST_METRES)
    depth = np.maximum(seen[..., 2:], 1e-3)
    spot = seen[..., :2] / depth * lenses[:, :2] + lenses[:, 2:]
    metres_inside = np.minimum(spot, 1 - spot) / lenses[:, :2] * depth
    share = _share_beyond(metres_inside).prod(axis=-1) * _share_beyond(seen[..., 2])
    if ego is not None:
        share = share * _share_past_body(-to_hands, centre, ego, up)
    return share * np.pi * lenses[:, 0] * lenses[:, 1] * (_HANDS_RADIUS / distance) ** 2


def smooth(areas: np.ndarray, seconds: float) -> np.ndarray:
    """A Gaussian over time, so that a glance does not switch the best view."""
    from scipy.ndimage import gaussian_filter1d

    return gaussian_filter1d(areas, seconds, axis=0, mode="nearest") if seconds else areas


def _share_past_body(to_camera: np.ndarray, centre: np.ndarray, ego: np.ndarray, up: np.ndarray) -> np.ndarray:
    """The body is an upright cylinder behind the eyes. Seen from above, how far does the sight line miss it?"""

    def level(vectors: np.ndarray) -> np.ndarray:
        return vectors - (vectors @ up)[..., None] * up

    to_body = (ego[..., 3] - _BODY_BEHIND_EYES * unit(level(ego[..., 2])) - centre)[:, None]
    sight = level(to_camera)
    along = ((level(to_body) * sight).sum(axis=-1) / np.maximum((sight**2).sum(axis=-1), 1e-9)).clip(0, 1)
    beside = np.linalg.norm(level(to_body) - along[..., None] * sight, axis=-1) - _BODY_RADIUS
    above = along * (to_camera @ up) - to_body @ up - _CROWN_ABOVE_EYES
    return _share_beyond(np.maximum(beside, above))


def _share_beyond(metres: np.ndarray) -> np.ndarray:
    """The share of the hands' region that clears an edge, when its centre clears it by `metres`."""
    return 0.5 + 0.5 * np.tanh(metres / _HANDS_RADIUS)
