"""Ranking one take, with whatever geometry it has."""

import zlib
from dataclasses import dataclass, replace

import numpy as np

from pipeline_lib.datasets.catalog import View
from pipeline_lib.geometry.poses import meeting_point
from pipeline_lib.geometry.scene import Scene
from pipeline_lib.geometry.tracks import nearest_known
from pipeline_lib.ranking import paper, visibility
from pipeline_lib.ranking.settings import RankingSettings
from pipeline_lib.runtime.errors import Problem
from pipeline_lib.runtime.progress import counted
from pipeline_lib.video.clock import row_count

BASES = ("ego_pose", "focus_track", "held_pose", "fixed_order", "listed_order", "user_table", "random")
EGO_POSE, FOCUS_TRACK, HELD_POSE, FIXED_ORDER, LISTED_ORDER, USER_TABLE, RANDOM = range(len(BASES))


@dataclass(frozen=True)
class Merits:
    """Of a take's exo views, each (seconds, cameras). Higher is better; NaN means unranked or unknown."""

    merit: np.ndarray
    alignment: np.ndarray
    in_front: np.ndarray
    basis: np.ndarray
    """(seconds,) positions in BASES."""


def plain_merits(merit: np.ndarray, basis: int) -> Merits:
    unknown = np.full(merit.shape, np.nan)
    return Merits(merit, unknown, unknown, np.full(len(merit), basis))


def judge_take(
    take: str, cameras: list[str], seconds: int, scene: Scene, settings: RankingSettings
) -> tuple[Merits, list[Problem]]:
    """`cameras` are the exo views, as listed."""
    merits, problems = _from_geometry(take, cameras, seconds, scene, settings)
    if settings.method == "reversed":
        return replace(merits, merit=-merits.merit), problems
    if settings.method == "random":
        random = np.random.default_rng([settings.seed, zlib.crc32(take.encode())])
        drawn = np.where(np.isnan(merits.merit), np.nan, random.random(merits.merit.shape))
        return replace(merits, merit=drawn, basis=np.full(seconds, RANDOM)), problems
    return merits, problems


def ranks_from(merit: np.ndarray, views: list[View]) -> np.ndarray:
    """(seconds, views) ranks from 0, with ties in listed order; -1 where a view is unranked or not recording."""
    own_rows = np.floor(np.arange(len(merit))[:, None] + 0.5 - np.array([view.offset_seconds for view in views]))
    ranked = ~np.isnan(merit) & (own_rows >= 0) & (own_rows < [row_count(view.seconds) for view in views])
    order = np.argsort(np.where(ranked, -merit, np.inf), axis=1, kind="stable")
    return np.where(ranked, np.argsort(order, axis=1), -1)


def _from_geometry(
    take: str, cameras: list[str], seconds: int, scene: Scene, settings: RankingSettings
) -> tuple[Merits, list[Problem]]:
    problems = []

    def report(problem: str, remedy: str, camera: str | None = None) -> None:
        problems.append(Problem(take=take, camera=camera, problem=problem, remedy=remedy))

    placed = [name for name in cameras if name in scene.exo and np.isfinite(scene.exo[name]).any()]
    if not placed:
        return plain_merits(np.tile(-np.arange(len(cameras), dtype=float), (seconds, 1)), LISTED_ORDER), []
    for name in cameras:
        if name not in placed:
            remedy = "It still trains and is scored, but as neither best nor worst. Calibrate it to rank it."
            report("it has no usable calibration, so it is not ranked", remedy, name)

    guessed = np.zeros(seconds, bool)

    def held(track: np.ndarray | None) -> np.ndarray | None:
        """The track with each gap filled from its nearest second; None if it is all gap."""
        known = np.zeros(1, bool) if track is None else np.isfinite(track).reshape(seconds, -1).all(axis=1)
        if track is None or not known.any():
            return None
        guessed[~known] = True
        return track if known.all() else track[nearest_known(known)]

    tracks = [pose[None] if pose.ndim == 2 else held(pose) for pose in map(scene.exo.__getitem__, placed)]
    exo = np.stack(np.broadcast_arrays(*(track for track in tracks if track is not None)), axis=1)
    ego, up = held(scene.ego), np.array(scene.up)
    centre = held(scene.focus) if ego is None else paper.hand_centre(ego, settings.hand_distance)
    if centre is None:
        remedy = "Supply the ego camera's poses over the take's time, or a focus.csv."
        report("nothing says where the action is, so its cameras keep one fixed order", remedy)
        nearness = -np.linalg.norm(exo[0, :, :, 3] - meeting_point(exo[0]), axis=-1)
        merits = plain_merits(np.tile(nearness.round(6), (seconds, 1)), FIXED_ORDER)
    else:
        alignment = paper.alignment(exo, centre)
        front = np.full(alignment.shape, np.nan) if ego is None else paper.in_front(exo, ego, up).astype(float)
        if settings.method == "visibility":
            lenses = np.array([scene.lenses.get(name, visibility.USUAL_LENS) for name in placed])
            merit = visibility.merit(exo, lenses, centre, ego, up, settings.smoothing_seconds)
        elif settings.method == "nearest":
            merit = -np.linalg.norm(exo[..., 3] - centre[:, None], axis=-1)
        else:
            merit = paper.merit(alignment, np.nan_to_num(front))
        merits = Merits(merit, alignment, front, np.where(guessed, HELD_POSE, FOCUS_TRACK if ego is None else EGO_POSE))
        if guessed.any():
            problem = f"its track has a gap for {counted(int(guessed.sum()), 'second')}, ranked from the nearest pose"
            report(problem, "Those rows have the basis held_pose. Check that the track covers the take.")
    return _widened(merits, [cameras.index(name) for name in placed], len(cameras)), problems


def _widened(merits: Merits, columns: list[int], width: int) -> Merits:
    wide = np.full((3, len(merits.basis), width), np.nan)
    wide[:, :, columns] = merits.merit, merits.alignment, merits.in_front
    return Merits(wide[0], wide[1], wide[2], merits.basis)
