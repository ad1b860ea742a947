"""Every take's geometry, loaded in worker processes, whatever the layout."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from pipeline_lib.datasets.catalog import Catalog, PoseFile, View, by_take
from pipeline_lib.datasets.egoexo4d.scene import read_take_scene
from pipeline_lib.datasets.folder.scene import read_rig
from pipeline_lib.datasets.settings import PoseSettings
from pipeline_lib.geometry.scene import Scene
from pipeline_lib.runtime.errors import InputError, Problem
from pipeline_lib.runtime.machine import MachineSettings
from pipeline_lib.runtime.progress import counted, log, progress
from pipeline_lib.runtime.workers import Done, Failed, run_in_workers
from pipeline_lib.storage.store import Store
from pipeline_lib.video.clock import row_count

_RIG_KINDS = {"calibration", "shared_calibration", "tum", "focus"}
_SLOWER_THAN_A_FRAME = 10  # a trajectory is one long read with no sign of life


@dataclass(frozen=True)
class _Job:
    root: Path
    views: list[View]
    files: list[PoseFile]
    seconds: float
    settings: PoseSettings
    store: Store


@dataclass(frozen=True)
class _Loaded:
    scene: Scene = field(default_factory=Scene)
    problems: list[Problem] = field(default_factory=list)
    guesses: list[str] = field(default_factory=list)
    error: InputError | None = None


@dataclass(frozen=True)
class Scenes:
    by_take: dict[str, Scene]
    problems: list[Problem]
    errors: dict[str, InputError]
    """By take: faults in files that the user wrote, and should mend before any ranking is trusted."""

    def refuse_errors(self) -> None:
        for error in self.errors.values():
            raise error


def load_scenes(root: Path, catalog: Catalog, settings: PoseSettings, machine: MachineSettings, store: Store) -> Scenes:
    views, files = by_take(catalog.views), by_take(catalog.pose_files)
    takes = [take for take in catalog.takes if files[take.take]]
    jobs = [_Job(root, views[take.take], files[take.take], take.seconds, settings, store) for take in takes]
    patience = _SLOWER_THAN_A_FRAME * machine.stall_seconds
    loaded: dict[str, _Loaded] = {}
    with progress("Reading poses", len(jobs)) as advance:
        for index, item in run_in_workers(_load, jobs, workers=machine.worker_count, stall_seconds=patience):
            take = takes[index].take
            if isinstance(item, Failed):
                problem = Problem(take=take, problem=f"its poses are not used: {item.cause}", remedy=item.remedy)
                item = _Loaded(problems=[problem])
            if not isinstance(item, Done):
                loaded[take] = item
                advance(1)
    loaded = dict(sorted(loaded.items()))
    for guess, count in Counter(guess for item in loaded.values() for guess in dict.fromkeys(item.guesses)).items():
        log.info("Guessed for %s: %s.", counted(count, "take"), guess)
    return Scenes(
        {take: item.scene for take, item in loaded.items()},
        [problem for item in loaded.values() for problem in item.problems],
        {take: item.error for take, item in loaded.items() if item.error},
    )


def _load(job: _Job) -> Iterator[_Loaded]:
    instants = np.arange(row_count(job.seconds)) + 0.5
    if job.files[0].kind not in _RIG_KINDS:
        yield _Loaded(*read_take_scene(job.root, job.files, instants, job.store))
        return
    try:
        scene, guesses = read_rig(job.root, job.views, job.files, instants, job.settings)
    except InputError as error:
        yield _Loaded(error=error)
    else:
        yield _Loaded(scene, guesses=guesses)
