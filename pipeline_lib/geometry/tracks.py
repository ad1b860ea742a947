"""Reading a recorded track at the instants that rows stand for."""

import numpy as np

NEAREST_SECONDS = 0.5
"""With no sample on one side, or across a gap, a sample stands for the instants this near to it."""

BRIDGED_SECONDS = 2.0
"""Samples at most this far apart are interpolated. Anything longer is a gap."""


def neighbours(
    times: np.ndarray, instants: np.ndarray, bridged_seconds: float = BRIDGED_SECONDS
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each instant: the sample before, the sample after, and the weight of the latter (NaN in a gap).

    `times` is sorted and not empty.
    """
    after = np.searchsorted(times, instants).clip(max=len(times) - 1)
    before = (after - 1).clip(min=0)
    since = instants - times[before]
    until = times[after] - instants
    span = times[after] - times[before]
    bridged = (since >= 0) & (until >= 0) & (span > 0) & (span <= bridged_seconds)
    nearest = np.where(np.abs(until) <= np.abs(since), 1.0, 0.0)
    nearest[~(np.minimum(np.abs(since), np.abs(until)) <= NEAREST_SECONDS)] = np.nan
    return before, after, np.where(bridged, since / np.where(bridged, span, 1), nearest)


def blend_poses(before: np.ndarray, after: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Interpolates between two (n, 3, 4) poses: along a straight line, and along the shortest turn."""
    from scipy.spatial.transform import Rotation

    poses = np.full(before.shape, np.nan)
    known = np.isfinite(weight) & np.isfinite(before + after).all(axis=(1, 2))
    if known.any():
        first, second, share = before[known], after[known], weight[known, None]
        start = Rotation.from_matrix(first[..., :3])
        turn = (start.inv() * Rotation.from_matrix(second[..., :3])).as_rotvec()
        poses[known, :, :3] = (start * Rotation.from_rotvec(share * turn)).as_matrix()
        poses[known, :, 3] = (1 - share) * first[..., 3] + share * second[..., 3]
    return poses


def poses_at(times: np.ndarray, poses: np.ndarray, instants: np.ndarray) -> np.ndarray:
    """A track of (n, 3, 4) poses at sorted `times`, read at `instants`; NaN in its gaps."""
    if not len(times):
        return np.full((len(instants), 3, 4), np.nan)
    before, after, weight = neighbours(times, instants)
    return blend_poses(poses[before], poses[after], weight)


def nearest_known(known: np.ndarray) -> np.ndarray:
    """For each position, the index of the nearest true entry of `known`, which has at least one."""
    indices = np.flatnonzero(known)
    positions = np.arange(len(known))
    return indices[np.searchsorted((indices[:-1] + indices[1:]) / 2, positions)]
