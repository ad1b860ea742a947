"""What the reader of a data layout provides."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from pipeline_lib.datasets.catalog import Catalog, PoseFile, View
from pipeline_lib.datasets.settings import DatasetSettings, PoseSettings
from pipeline_lib.geometry.scene import Scene
from pipeline_lib.runtime.errors import InputError, Problem
from pipeline_lib.storage.store import Store


@dataclass(frozen=True)
class SceneRequest:
    """One take, whose camera poses are wanted."""

    root: Path
    views: list[View]
    files: list[PoseFile]
    instants: np.ndarray
    """The middle of each of its seconds."""

    settings: PoseSettings
    store: Store


@dataclass(frozen=True)
class LoadedScene:
    """One take's geometry, with what went wrong in reading it and a sentence for each guess."""

    scene: Scene = field(default_factory=Scene)
    problems: list[Problem] = field(default_factory=list)
    guesses: list[str] = field(default_factory=list)
    error: InputError | None = None


@dataclass(frozen=True)
class Layout:
    """A reader of one way to lay a data set out. `layouts.LAYOUTS` lists them."""

    matches: Callable[[Path], bool]
    """Whether a folder has this layout."""

    read_catalog: Callable[[Path, DatasetSettings], Catalog]
    """Lists its takes, views, steps and pose files, without reading any video."""

    pose_kinds: tuple[str, ...] = ()
    """The kinds of `PoseFile` that it lists, and that no other layout has."""

    read_scene: Callable[[SceneRequest], LoadedScene] = lambda request: LoadedScene()
