"""A take's geometry from its calibration, trajectories and focus track."""

from pathlib import Path

import numpy as np

from pipeline_lib.datasets.catalog import PoseFile, View
from pipeline_lib.datasets.folder.calibration import CalibratedCamera, match_cameras, read_calibration
from pipeline_lib.datasets.folder.conventions import AXES, METRES, guess_track_units, guess_units, guess_up
from pipeline_lib.datasets.folder.motion import read_focus, read_tum
from pipeline_lib.datasets.reader import LoadedScene, SceneRequest
from pipeline_lib.geometry.scene import Scene
from pipeline_lib.geometry.tracks import poses_at
from pipeline_lib.runtime.errors import InputError, Problem

_OWN_CLOCK_SECONDS = 1000


def read_rig(request: SceneRequest) -> LoadedScene:
    """Reads a take's poses, guessing the units and the up axis where the settings leave them open."""
    root, views, files = request.root, request.views, request.files
    instants, settings = request.instants, request.settings
    guesses: list[str] = []
    by_camera = {view.camera: view for view in views}
    tracks = {
        file.camera: _track(root / file.path, by_camera[file.camera], instants, guesses)
        for file in files
        if file.kind == "tum" and file.camera in by_camera
    }
    static = [view.camera for view in views if view.camera not in tracks and not view.is_ego]
    calibrated = _calibration(root, files, "calibration", static)
    calibrated = calibrated or _calibration(root, files, "shared_calibration", static)
    fixed = {name: entry.world_from_camera for name, entry in calibrated.items() if entry.world_from_camera is not None}

    units: str = settings.units
    positions = np.array([pose[:, 3] for pose in fixed.values()] or [np.zeros(3)])
    if units == "auto":
        units = guess_units(positions)
        if fixed:
            guesses.append(f"the calibration's unit is {units}; if not, set poses.units")

    def track_scale(points: np.ndarray) -> float:
        if settings.track_units != "auto":
            return METRES[settings.track_units]
        guess = guess_track_units(points, units, positions * METRES[units])
        guesses.append(f"the unit of tracks is {guess}; if not, set poses.track_units")
        return METRES[guess]

    poses = {name: pose * [1, 1, 1, METRES[units]] for name, pose in fixed.items()}
    poses |= {name: track * [1, 1, 1, track_scale(track[..., 3])] for name, track in tracks.items()}
    focus = next((read_focus(root / file.path, instants) for file in files if file.kind == "focus"), None)
    if focus is not None:
        focus = focus * track_scale(focus)

    up = AXES.get(settings.up, AXES["z"])
    if settings.up == "auto" and fixed:
        upright = [pose for name, pose in fixed.items() if calibrated[name].upright]
        name, up = guess_up(np.array(upright)) if upright else ("z", up)
        guesses.append(f"up is {name}; if not, set poses.up")
    ego = next((poses.pop(view.camera, None) for view in views if view.is_ego), None)
    intrinsics = {name: entry.intrinsics for name, entry in calibrated.items() if entry.intrinsics}
    problems = []
    if unused := [file.path for file in files if not poses and (file.kind != "shared_calibration" or calibrated)]:
        problem = f"no calibration places any of its exo cameras, so nothing is ranked by {', '.join(unused)}"
        remedy = "Give a calibration with each camera's rotation and translation, or rank by pixels."
        problems = [Problem(take=views[0].take, problem=problem, remedy=remedy)] * bool(static)
    return LoadedScene(Scene(exo=poses, ego=ego, focus=focus, up=up, intrinsics=intrinsics), problems, guesses)


def _calibration(root: Path, files: list[PoseFile], kind: str, cameras: list[str]) -> dict[str, CalibratedCamera]:
    """Reads a take's calibration.

    Tools export one calibration in several formats; that is fine as long as they agree.
    """
    chosen: dict[str, CalibratedCamera] = {}
    first = None
    for path in (root / file.path for file in files if file.kind == kind):
        if entries := read_calibration(path):
            matched = match_cameras(path, entries, cameras)
            if first and not _agree(chosen, matched):
                raise InputError(path, f"it disagrees with {first.name} beside it", "Keep one calibration there.")
            first = first or path
            chosen = matched | chosen
    return chosen


def _agree(first: dict[str, CalibratedCamera], second: dict[str, CalibratedCamera]) -> bool:
    """Whether two calibrations put their common cameras in the same places."""
    pairs = [(first[name].world_from_camera, second[name].world_from_camera) for name in first.keys() & second]
    return all(a is None or b is None or np.allclose(a, b, rtol=1e-3, atol=1e-3) for a, b in pairs)


def _track(path: Path, view: View, instants: np.ndarray, guesses: list[str]) -> np.ndarray:
    """Reads a camera's .tum file at these instants of take time: (instants, 3, 4)."""
    times, poses = read_tum(path)
    span = times[-1] - times[0]
    if (times == times.round()).all() and span > 3 * view.seconds + 3:
        cause = f"its times are whole numbers that span {span:g}, but the video lasts {view.seconds:.1f} s"
        raise InputError(path, cause, "Write seconds, not frame numbers or nanoseconds, in the first column.")
    if times[0] > max(view.seconds, _OWN_CLOCK_SECONDS):
        times = times - times[0]
        guesses.append("a .tum file on a clock of its own starts with its video; if not, write the video's time")
    return poses_at(times, poses, instants - view.offset_seconds)
