"""Rigid poses as (..., 3, 4) arrays `[R | t]`.

Everything past the readers is `world_from_camera` in metres with OpenCV's axes: `t` is where the camera
is, and the third column of `R` is where it looks. An unknown pose is all NaN.
"""

import numpy as np


def invert(poses: np.ndarray) -> np.ndarray:
    """Equation 1: `[R | t]` to `[R^T | -R^T t]`."""
    transposed = poses[..., :3].swapaxes(-1, -2)
    return np.concatenate([transposed, -transposed @ poses[..., 3:]], axis=-1)


def compose(outer: np.ndarray, inner: np.ndarray) -> np.ndarray:
    """`a_from_b` and `b_from_c` give `a_from_c`."""
    composed = outer[..., :3] @ inner
    composed[..., 3] += outer[..., 3]
    return composed


def from_quaternions(xyzw: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Poses from (n, 4) quaternions with the scalar last, and (n, 3) positions. NaN where one is unusable."""
    from scipy.spatial.transform import Rotation

    poses = np.full((len(xyzw), 3, 4), np.nan)
    usable = (np.abs(np.linalg.norm(xyzw, axis=1) - 1) < 0.05) & np.isfinite(positions).all(axis=1)
    if usable.any():
        poses[usable, :, :3] = Rotation.from_quat(xyzw[usable]).as_matrix()
        poses[usable, :, 3] = positions[usable]
    return poses


def is_rigid(poses: np.ndarray) -> np.ndarray:
    """Whether each pose is finite and holds a rotation, to the precision of a text file."""
    finite = np.isfinite(poses).all(axis=(-2, -1))
    rotations = np.nan_to_num(poses[..., :3], posinf=0, neginf=0)
    error = np.abs(rotations @ rotations.swapaxes(-1, -2) - np.eye(3)).max(axis=(-2, -1))
    return finite & (error < 0.03) & (np.linalg.det(rotations) > 0)


def unit(vectors: np.ndarray) -> np.ndarray:
    """Vectors scaled to length one along the last axis; a zero vector stays zero."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


def look_at(positions: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Upright cameras at `positions` (..., 3) that look at `targets`, in a world whose +Z is up."""
    forward = unit(targets - positions)
    right = unit(np.cross(forward, [0.0, 0.0, 1.0]))
    return np.stack([right, np.cross(forward, right), forward, positions], axis=-1)


def meeting_point(poses: np.ndarray) -> np.ndarray:
    """The point nearest to the optical axes of (n, 3, 4) cameras, by least squares."""
    axes, positions = poses[..., 2], poses[..., 3]
    across = np.eye(3) - axes[:, :, None] * axes[:, None, :]
    return np.linalg.lstsq(across.sum(axis=0), (across @ positions[:, :, None]).sum(axis=0)[:, 0])[0]
