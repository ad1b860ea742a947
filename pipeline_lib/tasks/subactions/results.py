"""What the methods found in each activity, as tables and scores."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from pipeline_lib.datasets.catalog import View
from pipeline_lib.datasets.frame_numbers import TakeSpan, video_frames
from pipeline_lib.methods.segmentation import Recording, Segmenter
from pipeline_lib.metrics.segments import BACKGROUND, runs_of
from pipeline_lib.runtime.errors import Problem
from pipeline_lib.runtime.machine import MachineSettings
from pipeline_lib.storage.schemas import REAL, TEXT, WHOLE
from pipeline_lib.storage.tables import declare
from pipeline_lib.tasks.subactions.data import Activity
from pipeline_lib.tasks.subactions.scoring import ActivityScores, SegmentedVideo, score_activity, subaction_rows

SEGMENTS = declare(
    "segments", 2,
    model=TEXT, activity=TEXT, take=TEXT, camera=TEXT, step=WHOLE, start_frame=WHOLE, end_frame=WHOLE,
    start_seconds=REAL, end_seconds=REAL, matched_label=TEXT, start_video_frame=WHOLE, end_video_frame=WHOLE,
    label=TEXT,
)  # fmt: skip
FRAMES = declare("segment_frames", 1, **{column.name: column.type for column in SEGMENTS})
PER_VIDEO = declare("subaction_predictions", 1, take=TEXT, camera=TEXT, activity=TEXT, frames=WHOLE, mof=REAL)
USAGE = declare(
    "step_usage", 2, model=TEXT, activity=TEXT, step=WHOLE, share=REAL, share_before_decoding=REAL, confidence=REAL
)


@dataclass
class SegmentationResults:
    """Collects segments and scores. Every model is scored on the same items: each exo view of each labelled take."""

    segments: list[dict[str, Any]] = field(default_factory=list)
    usage: list[dict[str, Any]] = field(default_factory=list)
    per_video: defaultdict[str, list[dict[str, Any]]] = field(default_factory=lambda: defaultdict(list))
    _scored: defaultdict[str, dict[str, ActivityScores]] = field(default_factory=lambda: defaultdict(dict))
    _has_background: bool = False

    def add(
        self, model: str, activity: Activity, steps: int, found: list[tuple[Recording, np.ndarray]]
    ) -> np.ndarray | None:
        """Adds one model's segments of an activity. Returns each step's class, where there are labels to match with."""
        mapping = self._score(model, activity, steps, found) if activity.truths else None
        rate = activity.frames_per_second
        named = {"model": model, "activity": activity.name}
        for recording, labels in found:
            runs = runs_of(labels, with_background=False)
            for step, (start, end) in zip(runs.labels.tolist(), runs.spans.tolist(), strict=True):
                matched = (
                    activity.classes[mapping[step]]
                    if mapping is not None and mapping[step] < len(activity.classes)
                    else None
                )
                times = {"start_seconds": start / rate, "end_seconds": end / rate} if rate else {}
                place = {"take": recording.take, "camera": recording.camera, "start_frame": start, "end_frame": end}
                self.segments.append(named | place | times | {"step": step, "matched_label": matched})
        return mapping

    def add_usage(self, model: str, activity: str, steps: int, labels: list[np.ndarray], segmenter: Segmenter) -> None:
        """Adds each step's share of the frames."""
        joined = np.concatenate(labels)
        shares = np.bincount(joined[joined != BACKGROUND], minlength=steps) / len(joined)
        before = segmenter.arrays().get("usage", [None] * steps)
        whole = {"model": model, "activity": activity, "confidence": getattr(segmenter, "confidence", None)}
        self.usage += [
            whole | {"step": step, "share": share, "share_before_decoding": before[step]}
            for step, share in enumerate(shares)
        ]

    def number_frames(
        self, root: Path, views: list[View], machine: MachineSettings
    ) -> tuple[list[dict[str, Any]], list[Problem]]:
        """Gives each segment its videos' frame numbers, if they agree. Returns a row for each segment and camera."""
        timed = [row for row in self.segments if "start_seconds" in row]
        spans = [TakeSpan(row["take"], row["camera"], row["start_seconds"], row["end_seconds"]) for row in timed]
        frames, problems = video_frames(root, views, spans, machine)
        by_camera = [row | each for row, own in zip(timed, frames, strict=True) for each in own]
        for row, own in zip(timed, frames, strict=True):
            if len({(each["start_video_frame"], each["end_video_frame"]) for each in own}) == 1:
                row |= own[0] | {"camera": row["camera"]}
        return by_camera, problems

    def scores(self, resamples: int) -> list[dict[str, Any]]:
        """The rows of the scores table, for every model that was added."""
        rows = [row for model, scored in self._scored.items() for row in subaction_rows(model, scored, resamples)]
        return [row for row in rows if self._has_background or not row["metric"].endswith("_with_background")]

    def _score(
        self, model: str, activity: Activity, steps: int, found: list[tuple[Recording, np.ndarray]]
    ) -> np.ndarray:
        """Scores one model on an activity's labelled exo views, and returns each step's class."""
        of_view = {(recording.take, recording.camera): labels for recording, labels in found}
        of_take = {recording.take: labels for recording, labels in found}
        items = [item for item in activity.seen_as("exo") if item.take in activity.truths]
        videos = []
        for item in items:
            labels = of_view.get((item.take, item.camera), of_take[item.take])
            truth = activity.truths[item.take]
            videos.append(SegmentedVideo(item.take, labels[: len(truth)], truth[: len(labels)]))
        self._has_background |= any((video.true == BACKGROUND).any() for video in videos)
        self._scored[model][activity.name] = scored = score_activity(videos, steps, len(activity.classes))
        for item, (right, frames) in zip(items, scored.parts["mof"][..., 0].tolist(), strict=True):
            place = {"take": item.take, "camera": item.camera, "activity": activity.name}
            self.per_video[model].append(place | {"frames": int(frames), "mof": right / max(1, frames)})
        return scored.mapping
