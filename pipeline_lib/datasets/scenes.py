"""Every take's geometry, loaded in worker processes, whatever the layout."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pipeline_lib.datasets.catalog import Catalog, by_take
from pipeline_lib.datasets.layouts import LAYOUTS
from pipeline_lib.datasets.reader import LoadedScene, SceneRequest
from pipeline_lib.datasets.settings import PoseSettings
from pipeline_lib.geometry.scene import Scene
from pipeline_lib.runtime.errors import InputError, Problem
from pipeline_lib.runtime.machine import MachineSettings
from pipeline_lib.runtime.progress import counted, log, progress
from pipeline_lib.runtime.workers import Done, Failed, run_in_workers
from pipeline_lib.storage.row_time import row_count
from pipeline_lib.storage.store import Store

_SLOWER_THAN_A_FRAME = 10  # a trajectory is one long read with no sign of life


@dataclass(frozen=True)
class Scenes:
    """The geometry of every take that has pose files."""

    by_take: dict[str, Scene]
    problems: list[Problem]
    errors: dict[str, InputError]
    """By take: faults in files that the user wrote, and should mend before any ranking is trusted."""

    def refuse_errors(self) -> None:
        """Raises the first fault in a file that the user wrote."""
        for error in self.errors.values():
            raise error


def load_scenes(root: Path, catalog: Catalog, settings: PoseSettings, machine: MachineSettings, store: Store) -> Scenes:
    """Reads every take's poses in worker processes, and logs what was guessed."""
    views, files = by_take(catalog.views), by_take(catalog.pose_files)
    takes = [take for take in catalog.takes if files[take.take]]
    jobs = [
        SceneRequest(
            root, views[take.take], files[take.take], np.arange(row_count(take.seconds)) + 0.5, settings, store
        )
        for take in takes
    ]
    patience = _SLOWER_THAN_A_FRAME * machine.stall_seconds
    loaded: dict[str, LoadedScene] = {}
    with progress("Reading poses", len(jobs)) as advance:
        for index, item in run_in_workers(_load, jobs, workers=machine.worker_count, stall_seconds=patience):
            take = takes[index].take
            if isinstance(item, Failed):
                problem = Problem(take=take, problem=f"its poses are not used: {item.cause}", remedy=item.remedy)
                item = LoadedScene(problems=[problem])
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


def _load(request: SceneRequest) -> Iterator[LoadedScene]:
    """A worker's job: reads one take's poses with the layout that listed its files."""
    try:
        yield next(layout for layout in LAYOUTS if request.files[0].kind in layout.pose_kinds).read_scene(request)
    except InputError as error:
        yield LoadedScene(error=error)
