"""Filming one take from its head camera and its four tripods."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pipeline_lib.geometry.poses import invert
from pipeline_lib.simulation.activities import ACTIVITIES
from pipeline_lib.simulation.person import Figure, Person
from pipeline_lib.simulation.renderer import Canvas, Projector
from pipeline_lib.simulation.rooms import furnish, lay_out, place_cameras
from pipeline_lib.simulation.script import Episode, write_script
from pipeline_lib.simulation.settings import SimulationSettings
from pipeline_lib.simulation.shapes import Shape
from pipeline_lib.video.writing import write_video

EGO = "aria01"
EXO = ("cam01", "cam02", "cam03", "cam04")
POSES_PER_SECOND = 30

_EXO_DEGREES, _EGO_DEGREES = 65, 75
_ROOMS, _TAKES = 0, 1  # separate random streams


@dataclass(frozen=True, kw_only=True)
class Plan:
    """What one simulated take is to show, and where its videos go."""

    name: str
    split: str
    number: int
    """Within its split, so that asking for more takes changes none of the others."""

    activity: int
    room: int
    settings: SimulationSettings
    video_folder: Path


@dataclass(frozen=True)
class Footage:
    script: list[Episode]
    camera_pose: dict[str, Any]
    """As in Ego-Exo4D's `camera_pose` files, less the metadata."""

    visibility: list[dict[str, Any]]
    room_description: str


def video_name(camera: str) -> str:
    return f"{camera}_214-1.mp4" if camera == EGO else f"{camera}.mp4"


def film(plan: Plan) -> Iterator[Footage | None]:
    """Writes the take's videos. Yields None after each, as a sign of life, and then the footage."""
    settings = plan.settings
    activity = ACTIVITIES[plan.activity]
    random = np.random.default_rng([settings.seed, _TAKES, plan.split == "train", plan.number])
    room, description = furnish(np.random.default_rng([settings.seed, _ROOMS, plan.room]))
    room += lay_out(random, activity.props)
    script = write_script(random, activity)
    person = Person(random, script)
    seconds = int(script[-1].end_seconds)
    rate = settings.frames_per_second
    times = np.arange(seconds * rate) / rate
    figures = [person.figure(time) for time in times]

    exo_lens = Projector(settings.exo_height * 16 // 9, settings.exo_height, _EXO_DEGREES)
    ego_lens = Projector(settings.ego_height, settings.ego_height, _EGO_DEGREES)
    tripods = dict(zip(EXO, place_cameras(random, len(EXO)), strict=True))
    visibility = []
    for camera, poses in {EGO: person.head_camera(times), **tripods}.items():
        counts: list[tuple[int, int]] = []
        lens = ego_lens if camera == EGO else exo_lens
        frames = _frames(lens, poses, room, figures, random.uniform(0.85, 1.1), counts)
        write_video(plan.video_folder / video_name(camera), frames, rate)
        for second, (visible, whole) in enumerate(counts[rate // 2 :: rate]):  # on screen at s + 0.5
            seen = {"visible_pixels": visible, "unoccluded_share": visible / max(whole, 1)}
            visibility.append({"take": plan.name, "second": second, "camera": camera, **seen})
        yield None

    # Aria's sensor is mounted sideways: its poses have X down, although its videos are upright.
    head = person.head_camera(np.arange(seconds * POSES_PER_SECOND) / POSES_PER_SECOND)
    sideways = head[..., [1, 0, 2, 3]] * [1, -1, 1, 1]
    camera_pose = {camera: _entry(exo_lens, invert(pose).round(5).tolist()) for camera, pose in tripods.items()}
    by_frame = {str(frame): pose for frame, pose in enumerate(invert(sideways).round(4).tolist())}
    yield Footage(script, camera_pose | {EGO: _entry(ego_lens, by_frame)}, visibility, description)


def _frames(
    lens: Projector,
    poses: np.ndarray,
    room: list[Shape],
    figures: list[Figure],
    exposure: float,
    counts: list[tuple[int, int]],
) -> Iterator[np.ndarray]:
    """Draws one camera's frames, and adds the hands' pixels to `counts`.

    `poses` is one pose for a tripod, whose room is drawn once, or one per figure for the head camera.
    """
    empty_room = None
    if poses.ndim == 2:
        empty_room = Canvas(lens, poses, exposure)
        empty_room.draw(room)
    for index, figure in enumerate(figures):
        canvas = empty_room.copy() if empty_room else Canvas(lens, poses[index], exposure)
        canvas.draw(figure.body + (figure.head if empty_room else room))
        counts.append(canvas.draw_and_measure(figure.action))
        yield canvas.pixels


def _entry(lens: Projector, extrinsics: Any) -> dict[str, Any]:
    """A camera's entry in a `camera_pose` file."""
    focal = round(lens.focal_pixels, 3)
    intrinsics = [[focal, 0, lens.width / 2], [0, focal, lens.height / 2], [0, 0, 1]]
    return {"camera_intrinsics": intrinsics, "camera_extrinsics": extrinsics}
