"""Things that move: a camera's TUM trajectory, and the track of the action in `focus.csv`."""

import re
from pathlib import Path

import numpy as np

from pipeline_lib.datasets.text_files import read_text
from pipeline_lib.datasets.typed_tables import read_typed_table
from pipeline_lib.geometry.poses import from_quaternions
from pipeline_lib.geometry.tracks import BRIDGED_SECONDS
from pipeline_lib.runtime.errors import InputError


def read_tum(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Sorted times, and world_from_camera in the file's units. Lines where tracking was lost are gaps."""
    rows: list[np.ndarray] = []
    for line, content in enumerate(read_text(path).split("\n"), 1):
        content = content.partition("#")[0].strip()
        cells = re.split(r"[\s;]+", content)
        if len(cells) != 8 or cells[0].endswith(","):
            cells = re.split(r"\s*,\s*", content)
        if not content or (not rows and cells[0].lower().startswith("t")):
            continue
        try:
            rows.append(np.array([cell.replace(",", ".") for cell in cells], float).reshape(8))
        except ValueError as error:
            remedy = "Write one pose a line: time tx ty tz qx qy qz qw."
            raise InputError(path, f"line {line} is not eight numbers", remedy) from error
    table = np.array(rows).reshape(-1, 8)
    poses = from_quaternions(table[:, 4:], table[:, 1:4])
    usable = np.isfinite(table[:, 0]) & np.isfinite(poses).all(axis=(1, 2))
    if not usable.any():
        raise InputError(path, "it holds no pose with a unit quaternion", "Write: time tx ty tz qx qy qz qw.")
    order = np.argsort(table[usable, 0], kind="stable")
    return table[usable, 0][order], poses[usable][order]


def read_focus(path: Path, instants: np.ndarray) -> np.ndarray:
    """The action's position at each instant, in the file's units; NaN well before or after the track.

    Points are joined by straight lines however far apart they are, since people type only a few.
    One point holds for the whole take.
    """
    rows = read_typed_table(path, ["time", "x", "y", "z"]).rows
    tracked = [row for row in rows if any(row[axis].casefold() not in ("", "nan") for axis in "xyz")]
    if not tracked:
        raise InputError(path, "it holds no positions", "Add a line of time, x, y, z, or remove the file.")
    points = np.array(sorted([row.seconds("time"), *map(row.number, "xyz")] for row in tracked))
    focus = np.column_stack([np.interp(instants, points[:, 0], points[:, axis]) for axis in (1, 2, 3)])
    if len(points) > 1:
        focus[(instants < points[0, 0] - BRIDGED_SECONDS) | (instants > points[-1, 0] + BRIDGED_SECONDS)] = np.nan
    return focus
