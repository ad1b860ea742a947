"""Spans of take time, in each camera's own frame numbers."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pipeline_lib.datasets.catalog import View
from pipeline_lib.runtime.errors import Problem
from pipeline_lib.runtime.machine import MachineSettings
from pipeline_lib.runtime.workers import Failed, run_in_workers
from pipeline_lib.video.probe import frames_before


class TakeSpan(NamedTuple):
    take: str
    camera: str | None
    """None stands for all of the take's cameras."""

    start_seconds: float
    end_seconds: float


def video_frames(
    root: Path, views: Sequence[View], spans: Sequence[TakeSpan], machine: MachineSettings
) -> tuple[list[list[dict[str, Any]]], list[Problem]]:
    """For each span, the `camera`, `start_video_frame` and `end_video_frame` of each video that has a frame of it.

    Frames count from 0, and the end is the frame after the last. A frame belongs to the span in which it begins.
    """
    numbers_of = defaultdict(list)
    for number, span in enumerate(spans):
        numbers_of[span.take, span.camera].append(number)
    asked = [
        (view, numbers)
        for view in views
        if not view.rows_per_second and (numbers := numbers_of[view.take, view.camera] + numbers_of[view.take, None])
    ]
    jobs = [(root / view.path, np.array([spans[n][2:] for n in own]) - view.offset_seconds) for view, own in asked]
    events = run_in_workers(frames_before, jobs, workers=machine.worker_count, stall_seconds=machine.stall_seconds)
    answers = {index: item for index, item in events if isinstance(item, np.ndarray | Failed)}
    found = [list[dict[str, Any]]() for _ in spans]
    problems = []
    for index, (view, numbers) in enumerate(asked):
        if isinstance(answer := answers[index], Failed):
            problem = f"{answer.cause}, so its frame numbers are not given"
            problems.append(
                Problem(take=view.take, camera=view.camera, path=view.path, problem=problem, remedy=answer.remedy)
            )
            continue
        for number, (start, end) in zip(numbers, answer.tolist(), strict=True):
            if end > start:
                found[number].append({"camera": view.camera, "start_video_frame": start, "end_video_frame": end})
    return found, problems
