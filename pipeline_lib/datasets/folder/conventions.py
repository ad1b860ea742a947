"""Units and the up axis, which no calibration format states."""

import numpy as np

from pipeline_lib.geometry.poses import unit

METRES = {"m": 1.0, "cm": 0.01, "mm": 0.001}
AXES = {
    "x": (1.0, 0.0, 0.0), "y": (0.0, 1.0, 0.0), "z": (0.0, 0.0, 1.0),
    "-x": (-1.0, 0.0, 0.0), "-y": (0.0, -1.0, 0.0), "-z": (0.0, 0.0, -1.0),
}  # fmt: skip

_ROOM_METRES = 30
_SNAP_DEGREES = 15


def guess_units(positions: np.ndarray) -> str:
    """The unit in which these cameras, (n, 3), would stand between 0.3 and 30 metres apart."""
    spread = np.linalg.norm(np.ptp(positions, axis=0) if len(positions) > 1 else positions[0])
    return "m" if spread < _ROOM_METRES else "cm" if spread < 700 else "mm"


def guess_track_units(points: np.ndarray, calibration_units: str, cameras_metres: np.ndarray) -> str:
    """The calibration's units, unless the track makes sense only in metres, or only in millimetres."""
    points = points[np.isfinite(points).all(axis=1)]
    if not len(points):
        return calibration_units
    if calibration_units != "m":
        return "m" if np.abs(points).max() * METRES[calibration_units] < 0.03 else calibration_units
    away = np.median(np.linalg.norm(points - cameras_metres.mean(axis=0), axis=1))
    return "mm" if away > 10 * _ROOM_METRES else "m"


def guess_up(poses: np.ndarray) -> tuple[str, tuple[float, float, float]]:
    """From upright cameras (n, 3, 4): a name for people, and the vector.

    Cameras are often tilted down but seldom rolled, so up is across their X axes, and against their Y axes.
    """
    rights = poses[:, :, 0]
    against_down = -poses[:, :, 1].mean(axis=0)
    up = unit(np.linalg.solve(rights.T @ rights / len(poses) + 0.02 * np.eye(3), against_down))
    name = max(AXES, key=lambda name: float(up @ AXES[name]))
    if up @ AXES[name] > np.cos(np.radians(_SNAP_DEGREES)):
        return name, AXES[name]
    return f"({up[0]:.2f}, {up[1]:.2f}, {up[2]:.2f})", (up[0], up[1], up[2])
