"""The AE2 benchmark's videos and per-frame phases."""

import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from pipeline_lib.datasets.names import VIDEO_SUFFIXES, visible_files
from pipeline_lib.datasets.text_files import read_text
from pipeline_lib.runtime.errors import InputError, Problem

_LABELS = "label.pickle"
_PLAIN_DATA = {
    *((f"numpy.{core}.multiarray", name) for core in ("core", "_core") for name in ("_reconstruct", "scalar")),
    *((f"numpy.{core}.numeric", "_frombuffer") for core in ("core", "_core")),
    ("numpy", "ndarray"), ("numpy", "dtype"), ("collections", "OrderedDict"), ("_codecs", "encode"),
}  # fmt: skip

Split = Literal["train", "test"]


@dataclass(frozen=True)
class PhasedVideo:
    path: Path
    split: Split
    is_ego: bool
    phases: np.ndarray
    """One for each frame."""


def read_ae2(root: Path, problems: list[Problem]) -> dict[str, list[PhasedVideo]]:
    """Lists the videos of each set. `root` is one set's folder, or the folder that holds them."""
    folders = [path.parent for pattern in (_LABELS, f"*/{_LABELS}") for path in sorted(root.glob(pattern))]
    if not folders:
        raise InputError(root, f"neither it nor a folder in it has a {_LABELS}", "Name the folder of AE2's sets.")
    return {folder.resolve().name: _read_set(folder, problems) for folder in folders}


def _read_set(folder: Path, problems: list[Problem]) -> list[PhasedVideo]:
    phases = _read_phases(folder / _LABELS)
    videos = []
    split: Split
    for split in ("train", "test"):
        for view in ("ego", "exo"):
            for path in _listed(folder, split, view):
                if path.is_file() and path.stem in phases:
                    videos.append(PhasedVideo(path, split, view == "ego", phases[path.stem]))
                else:
                    lack = f"{_LABELS} has no phases for it" if path.is_file() else "it is listed but not there"
                    problems.append(
                        Problem(path=str(path), problem=f"{lack}, so it is left out", remedy="Copy it again.")
                    )
    if {video.split for video in videos} != {"train", "test"}:
        remedy = "It needs {train,test}/{ego,exo}/*.mp4, or {ego,exo}/{train,test}.csv beside the videos."
        raise InputError(folder, "it lacks labelled training or test videos", remedy)
    return videos


def _listed(folder: Path, split: str, view: str) -> list[Path]:
    """The videos of one split and view, from its folder or from its list."""
    if not (listing := folder / view / f"{split}.csv").is_file():
        return [path for path in visible_files(folder / split / view) if path.suffix.lower() in VIDEO_SUFFIXES]
    names = (line.strip(' \t,;"').replace("\\", "/").rpartition("/")[2] for line in read_text(listing).split("\n"))
    named = (name if Path(name).suffix.lower() in VIDEO_SUFFIXES else f"{name}.mp4" for name in names if name)
    return [folder / view / name for name in sorted(set(named))]


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _PLAIN_DATA:
            raise pickle.UnpicklingError(f"it asks to run {module}.{name}")
        return super().find_class(module.replace("numpy.core", "numpy._core"), name)


def _read_phases(path: Path) -> dict[str, np.ndarray]:
    """Reads each video's phases, without running any code that the pickle names."""
    try:
        with path.open("rb") as file:
            loaded = _PlainUnpickler(file, encoding="latin1").load()
        phases = {str(name): np.asarray(each, np.int64).ravel() for name, each in loaded.items()}
    except Exception as error:  # a damaged pickle can raise anything
        raise InputError(path, f"it is not a plain table of phases ({error})", "Download it again.") from error
    if bad := next(
        (name for name, each in phases.items() if len(each) and not 0 <= each.min() <= each.max() < 1000), None
    ):
        raise InputError(path, f"the phases of {bad} are not numbers from 0 to 999", "Download it again.")
    return {name: each for name, each in phases.items() if len(each)}
