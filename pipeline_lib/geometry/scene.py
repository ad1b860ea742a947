"""What is known of one take's cameras, second by second."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np


class Intrinsics(NamedTuple):
    """A pinhole camera's intrinsics, as shares of the image's width and height."""

    fx: float
    fy: float
    cx: float
    cy: float


def intrinsics_from(
    fx: float, fy: float, cx: float, cy: float, width: float, height: float, *, fisheye: bool = False
) -> Intrinsics | None:
    """Converts intrinsics from pixels; None if they make no sense. A fisheye becomes the pinhole with its field of
    view.
    """
    if not all(math.isfinite(value) and value > 0 for value in (fx, fy, cx, cy, width, height)):
        return None
    if fisheye:
        fx, fy = (size / 2 / math.tan(min(size / 2 / focal, 1.4)) for size, focal in ((width, fx), (height, fy)))
    return Intrinsics(fx / width, fy / height, cx / width, cy / height)


@dataclass(frozen=True, kw_only=True)
class Scene:
    """The cameras of one take. Row `s` of each track is the instant `s + 0.5` in take time. Unknown poses are NaN."""

    exo: dict[str, np.ndarray] = field(default_factory=dict)
    """world_from_camera by camera: (3, 4) for a static one, (seconds, 3, 4) for a moving one."""

    ego: np.ndarray | None = None
    """world_from_camera of the ego camera, (seconds, 3, 4)."""

    focus: np.ndarray | None = None
    """Where the action is, (seconds, 3), for a rig with no ego camera."""

    up: tuple[float, float, float] = (0.0, 0.0, 1.0)
    intrinsics: dict[str, Intrinsics] = field(default_factory=dict)
