"""The whole demo: which takes there are, and their metadata in the Ego-Exo4D layout."""

import json
from pathlib import Path
from typing import Any

from pipeline_lib.runtime.errors import InputError
from pipeline_lib.runtime.progress import progress
from pipeline_lib.runtime.workers import Failed, run_in_workers
from pipeline_lib.simulation.activities import ACTIVITIES
from pipeline_lib.simulation.filming import EGO, EXO, Footage, Plan, film, video_name
from pipeline_lib.simulation.settings import SimulationSettings
from pipeline_lib.storage.files import write_json

_ROOMS_PER_ACTIVITY = 2
_SEEN_ROOMS = _ROOMS_PER_ACTIVITY * len(ACTIVITIES)
_STEP_IDS = {
    step.name: 100 * (number + 1) + place
    for number, activity in enumerate(ACTIVITIES)
    for place, step in enumerate(activity.steps)
}


def plan_takes(settings: SimulationSettings, root: Path) -> list[Plan]:
    """Plans every take.

    In training, rooms go with activities. Validation cycles through usual, unseen and wrong rooms.
    """
    plans = []
    for split, count in [("train", settings.train_takes), ("val", settings.val_takes)]:
        for number in range(count):
            turn, activity = divmod(number, len(ACTIVITIES))
            kind = "usual" if split == "train" else ("usual", "unseen", "wrong")[turn % 3]
            usual = activity * _ROOMS_PER_ACTIVITY + turn % _ROOMS_PER_ACTIVITY
            room = {
                "usual": usual,
                "unseen": _SEEN_ROOMS + (activity + turn) % 3,
                "wrong": (usual + _ROOMS_PER_ACTIVITY) % _SEEN_ROOMS,
            }[kind]
            name = f"{split}_{number:02}_{ACTIVITIES[activity].name.split()[-1]}"
            folder = root / "takes" / name / "frame_aligned_videos"
            plans.append(
                Plan(
                    name=name,
                    split=split,
                    number=number,
                    activity=activity,
                    room=room,
                    settings=settings,
                    video_folder=folder,
                )
            )
    return plans


def simulate(settings: SimulationSettings, root: Path, workers: int) -> list[dict[str, Any]]:
    """Writes the recordings under `root`, and returns what each camera truly saw at each second."""
    plans = plan_takes(settings, root)
    takes, keysteps, visibility = {}, {}, {}
    with progress("Filming", len(plans)) as advance:
        for index, item in run_in_workers(film, plans, workers=workers, stall_seconds=3600):
            plan = plans[index]
            if isinstance(item, Failed):
                raise InputError(plan.video_folder, item.cause, "Check the free space and the permissions.")
            if isinstance(item, Footage):
                _write_poses(root, plan, item)
                takes[index] = _take_entry(plan, item)
                keysteps[index] = _keystep_entry(plan, item)
                visibility[index] = item.visibility
                advance(1)
    order = range(len(plans))
    write_json(root / "takes.json", [takes[index] for index in order])
    write_json(root / "annotations/splits.json", {"take_uid_to_split": {_uid(p): p.split for p in plans}})
    for split in ("train", "val"):
        entries = {_uid(plans[index]): keysteps[index] for index in order if plans[index].split == split}
        vocabulary = {str(unique_id): name for name, unique_id in _STEP_IDS.items()}
        write_json(root / f"annotations/keystep_{split}.json", {"annotations": entries, "vocabulary": vocabulary})
    _write_label_mapping(root / "annotations/keystep_benchmark/label_mapping.csv")
    return [row for index in order for row in visibility[index]]


def _uid(plan: Plan) -> str:
    return f"simulated-{plan.split}-{plan.number:04}"


def _write_label_mapping(path: Path) -> None:
    lines = [f"{number},{unique_id},{name}\n" for number, (name, unique_id) in enumerate(_STEP_IDS.items())]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("label_id,step_unique_id,step_name\n" + "".join(lines), encoding="utf-8", newline="\n")


def _write_poses(root: Path, plan: Plan, footage: Footage) -> None:
    path = root / "annotations/ego_pose" / plan.split / "camera_pose" / f"{_uid(plan)}.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    metadata = {"take_name": plan.name, "take_uid": _uid(plan)}
    path.write_text(json.dumps({"metadata": metadata, **footage.camera_pose}), encoding="utf-8")


def _take_entry(plan: Plan, footage: Footage) -> dict[str, Any]:
    cameras = [
        {"cam_id": camera, "is_ego": camera == EGO, "device_type": "aria" if camera == EGO else "hero10"}
        for camera in (EGO, *EXO)
    ]
    videos = {
        camera: {
            "rgb" if camera == EGO else "0": {
                "cam_id": camera,
                "relative_path": f"frame_aligned_videos/{video_name(camera)}",
            }
        }
        for camera in (EGO, *EXO)
    }
    return {
        "take_uid": _uid(plan),
        "take_name": plan.name,
        "root_dir": f"takes/{plan.name}",
        "duration_sec": footage.script[-1].end_seconds,
        "task_name": ACTIVITIES[plan.activity].name,
        "parent_task_name": ACTIVITIES[plan.activity].name,
        "physical_setting_uid": plan.room,
        "physical_setting_description": footage.room_description,  # ours: a real download has none
        "best_exo": None,
        "capture": {"capture_name": plan.name, "physical_setting_uid": plan.room, "cameras": cameras},
        "frame_aligned_videos": videos,
    }


def _keystep_entry(plan: Plan, footage: Footage) -> dict[str, Any]:
    segments = [
        {
            "start_time": episode.start_seconds,
            "end_time": episode.end_seconds,
            "step_name": episode.step.name,
            "step_unique_id": _STEP_IDS[episode.step.name],
        }
        for episode in footage.script
        if episode.step
    ]
    scenario = ACTIVITIES[plan.activity].name
    return {"take_uid": _uid(plan), "take_name": plan.name, "scenario": scenario, "segments": segments}
