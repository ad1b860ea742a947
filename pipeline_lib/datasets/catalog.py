"""What every layout's reader gives: the rows of the tables under `data/index/`."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, TypeVar

from pipeline_lib.runtime.errors import Problem

PoseKind = Literal[
    "calibration", "shared_calibration", "tum", "focus", "ranking_table",
    "camera_pose", "gopro_calibs", "trajectory", "capture_trajectory", "timesync", "online_calibration",
]  # fmt: skip


@dataclass(kw_only=True)
class Take:
    take: str
    split: str | None = None
    activity: str | None = None
    environment: str | None = None
    seconds: float = 0.0
    held_out: bool = False
    domain: str | None = None
    best_exo: str | None = None
    proficiency: str | None = None
    fold: int | None = None
    """Of a labelled training take, where they are so few that checkpoints are chosen by cross-validation."""


@dataclass(kw_only=True)
class View:
    take: str
    camera: str
    is_ego: bool
    path: str
    """Relative to the data set's root, unless the user named a place outside it."""

    seconds: float = 0.0
    offset_seconds: float = 0.0
    digest: str = ""
    rows_per_second: float | None = None
    """Set when `path` is a file of ready-made features rather than a video."""

    first_row_seconds: float | None = None


@dataclass(kw_only=True)
class Step:
    take: str
    start_seconds: float
    end_seconds: float
    label: str
    class_id: int | None = None
    description: str | None = None


@dataclass(frozen=True, kw_only=True)
class StepClass:
    class_id: int
    label: str
    source: Literal["label_mapping", "derived", "labels"]


@dataclass(frozen=True, kw_only=True)
class Narration:
    take: str
    time_seconds: float
    text: str
    best_exo: str | None
    ego_visible: bool
    unsure: bool


@dataclass(kw_only=True)
class PoseFile:
    """A file that a take's ranking rests on. In Ego-Exo4D, `camera` is the take's ego camera."""

    take: str | None
    kind: PoseKind
    path: str
    camera: str | None = None
    first_row: int | None = None
    digest: str = ""


@dataclass(kw_only=True)
class Catalog:
    layout: str
    takes: list[Take] = field(default_factory=list)
    views: list[View] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    classes: list[StepClass] = field(default_factory=list)
    narrations: list[Narration] = field(default_factory=list)
    pose_files: list[PoseFile] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    unreadable_views: int = 0

    def report(
        self, problem: str, remedy: str, take: str | None = None, camera: str | None = None, path: str | None = None
    ) -> None:
        self.problems.append(Problem(take=take, camera=camera, path=path, problem=problem, remedy=remedy))

    def keep_takes(self, names: set[str]) -> None:
        self.takes = [take for take in self.takes if take.take in names]
        self.views = [view for view in self.views if view.take in names]
        self.steps = [step for step in self.steps if step.take in names]
        self.narrations = [narration for narration in self.narrations if narration.take in names]
        self.pose_files = [file for file in self.pose_files if file.take is None or file.take in names]


Row = TypeVar("Row", View, Step, PoseFile)


def by_take(rows: Iterable[Row]) -> defaultdict[str, list[Row]]:
    """In their given order. A take with no rows has an empty list; rows that belong to no take are left out."""
    groups = defaultdict(list)
    for row in rows:
        if row.take is not None:
            groups[row.take].append(row)
    return groups
