"""The features of a whole data set: each view's shard from the store, made first if it is not there."""

import shutil
from collections import Counter
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from pipeline_lib.datasets.catalog import View
from pipeline_lib.features.making import ShardMaker
from pipeline_lib.features.settings import FeatureSettings
from pipeline_lib.runtime.errors import Problem
from pipeline_lib.runtime.hub import ModelFiles, locate_model
from pipeline_lib.runtime.machine import MachineSettings
from pipeline_lib.runtime.progress import counted, log
from pipeline_lib.storage.files import write_json
from pipeline_lib.storage.schemas import SHARDS
from pipeline_lib.storage.shards import INDEX_NAME, RECIPE_NAME, open_shard, shard_name
from pipeline_lib.storage.store import Store, code_version, key_of
from pipeline_lib.storage.tables import write_table
from pipeline_lib.video.sampling import SAMPLING_CODE

# The modules that decide a feature's value. A change to what they do makes stored shards stale.
_FROM_VIDEO = (
    *SAMPLING_CODE,
    "pipeline_lib.video.decord_sampling",
    *(f"pipeline_lib.features.{name}" for name in ("clips", "extraction", "pooling")),
    *(
        f"pipeline_lib.features.backbones.{name}"
        for name in ("interface", "from_open_clip", "from_timm", "from_transformers")
    ),
)
_FROM_FILES = ("pipeline_lib.features.ready_made", "pipeline_lib.datasets.feature_files")


@dataclass(frozen=True)
class Collected:
    problems: list[Problem]
    failed_views: int


def collect_features(
    root: Path,
    views: list[View],
    out: Path,
    settings: FeatureSettings,
    machine: MachineSettings,
    store: Store,
    models_base: Path,
) -> Collected:
    """Writes `out/<take>/<camera>.npz`, their index, and the recipe that made them."""
    files = None if any(view.rows_per_second for view in views) else locate_model(settings.backbone, models_base)
    recipe = _recipe(files, settings)
    code = code_version(*(_FROM_VIDEO if files else _FROM_FILES))
    keys = [key_of(view.digest, recipe | {"backbone": None}, code, None if files else _timing(view)) for view in views]
    maker, failures = ShardMaker(root, settings, store), {}
    missing = {key: view for key, view in zip(keys, views, strict=True) if not maker.has(key)}
    log.info("Features: %s to make, %d in the store.", counted(len(missing), "view"), len(set(keys)) - len(missing))
    if missing:
        failures = maker.extract(missing, files, machine) if files else maker.resample(missing)
    shapes = {key: open_shard(maker.path(key)).shape for key in keys if key not in failures}
    dims = Counter(dim for _, dim in shapes.values())
    usual_dim = max(dims, key=dims.__getitem__, default=0)

    rows, problems = [], []

    def report(view: View, problem: str, remedy: str) -> None:
        problems.append(Problem(take=view.take, camera=view.camera, path=view.path, problem=problem, remedy=remedy))

    for key, view in zip(keys, views, strict=True):
        if key in failures:
            report(view, failures[key].cause, failures[key].remedy)
            continue
        seconds, dim = shapes[key]
        if dim != usual_dim:
            problem = f"its rows have {dim} values, and most files' have {usual_dim}"
            report(view, problem, "Use one kind of feature, saved as (rows, dim) and not transposed.")
            continue
        for note in maker.notes(key):
            report(view, note, "Check that the file is whole.")
        if files and settings.pooling == "foreground" and seconds == 1:
            problem = "it has one row, and so no background to differ from: its foreground features say little"
            report(view, problem, "For such short videos, choose another features.pooling.")
        name = shard_name(view.take, view.camera)
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(maker.path(key), out / name)
        rows.append(vars(view) | {"path": name, "seconds": seconds, "dim": dim, "key": key})
    write_table(out / INDEX_NAME, rows, SHARDS)
    write_json(out / RECIPE_NAME, recipe | {"dim": usual_dim})
    return Collected(problems, len(views) - len(rows))


def _recipe(files: ModelFiles | None, settings: FeatureSettings) -> dict[str, Any]:
    if files is None:
        return {"format_version": 1, "ready_made": True, "frames_per_second": settings.frames_per_second}
    return {"format_version": 1, "ready_made": False, "revision": files.revision, **asdict(settings)}


def _timing(view: View) -> list[float | None]:
    return [view.rows_per_second, view.first_row_seconds, view.seconds]
