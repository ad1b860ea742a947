"""The features of a whole data set: each view's shard from the store, made first if it is not there."""

import shutil
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from pipeline_lib.datasets.catalog import View
from pipeline_lib.features.ready_made import resample
from pipeline_lib.features.settings import FeatureSettings
from pipeline_lib.runtime.errors import InputError, Problem
from pipeline_lib.runtime.hub import ModelFiles, locate_model
from pipeline_lib.runtime.machine import MachineSettings
from pipeline_lib.runtime.progress import counted, log, progress, sized
from pipeline_lib.runtime.workers import Failed
from pipeline_lib.storage.files import write_json
from pipeline_lib.storage.schemas import SHARDS
from pipeline_lib.storage.shards import INDEX_NAME, RECIPE_NAME, ShardWriter, is_intact, open_shard, shard_name
from pipeline_lib.storage.store import Store, code_version, key_of
from pipeline_lib.storage.tables import write_table

# The modules that decide a feature's value. A change to what they do makes stored shards stale.
_FROM_VIDEO = (
    *(f"pipeline_lib.video.{name}" for name in ("clock", "decoding", "decord_sampling", "picture", "sampling")),
    *(f"pipeline_lib.features.{name}" for name in ("clips", "extraction", "pooling")),
    *(
        f"pipeline_lib.features.backbones.{name}"
        for name in ("interface", "from_open_clip", "from_timm", "from_transformers")
    ),
)
_FROM_FILES = ("pipeline_lib.features.ready_made", "pipeline_lib.datasets.feature_files")
_COPIES = 3  # the store, the output, and DVC's cache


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
    missing = {key: view for key, view in zip(keys, views, strict=True) if not _is_stored(store, key)}
    log.info("Features: %s to make, %d in the store.", counted(len(missing), "view"), len(set(keys)) - len(missing))
    failures: dict[str, Failed] = {}
    if missing:
        made = _extract(root, missing, files, settings, machine, store) if files else _resample(root, missing, settings)
        for key, shard, notes in made:
            if isinstance(shard, Failed):
                failures[key] = shard
                continue
            if notes:
                store.put_json("features", key, notes)
            with store.adding(store.path("features", key, ".npz")) as partial:
                shard.save(partial)

    shapes = {key: open_shard(store.path("features", key, ".npz")).shape for key in keys if key not in failures}
    usual_dim = max(dims := Counter(dim for _, dim in shapes.values()), key=dims.__getitem__, default=0)
    rows, problems = [], []
    for key, view in zip(keys, views, strict=True):
        if key in shapes and shapes[key][1] != usual_dim:
            cause = f"its rows have {shapes[key][1]} values, and most files' have {usual_dim}"
            failures[key] = Failed(cause, "Use one kind of feature, saved as (rows, dim) and not transposed.")
        remarks = [Failed(note, "Check that the file is whole.") for note in store.get_json("features", key) or []]
        if files and settings.pooling == "foreground" and shapes.get(key) == (1, usual_dim):
            cause = "it has one row, and so no background to differ from: its foreground features say little"
            remarks.append(Failed(cause, "For such short videos, choose another features.pooling."))
        for remark in [failures[key]] if key in failures else remarks:
            problems.append(
                Problem(take=view.take, camera=view.camera, path=view.path, problem=remark.cause, remedy=remark.remedy)
            )
        if key not in failures:
            name = shard_name(view.take, view.camera)
            (out / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(store.path("features", key, ".npz"), out / name)
            rows.append(vars(view) | {"path": name, "seconds": shapes[key][0], "dim": usual_dim, "key": key})
    write_table(out / INDEX_NAME, rows, SHARDS)
    write_json(out / RECIPE_NAME, recipe | {"dim": usual_dim})
    return Collected(problems, len(views) - len(rows))


def _recipe(files: ModelFiles | None, settings: FeatureSettings) -> dict[str, Any]:
    if files is None:
        return {"format_version": 1, "ready_made": True, "frames_per_second": settings.frames_per_second}
    return {"format_version": 1, "ready_made": False, "revision": files.revision, **asdict(settings)}


def _timing(view: View) -> list[float | None]:
    return [view.rows_per_second, view.first_row_seconds, view.seconds]


def _is_stored(store: Store, key: str) -> bool:
    path = store.path("features", key, ".npz")
    if path.exists() and not is_intact(path):
        log.warning("%s is damaged, and will be made again.", path)
        path.unlink(missing_ok=True)
    return path.exists()


_Made = Iterator[tuple[str, ShardWriter | Failed, list[str]]]


def _extract(
    root: Path,
    views: dict[str, View],
    files: ModelFiles,
    settings: FeatureSettings,
    machine: MachineSettings,
    store: Store,
) -> _Made:
    from pipeline_lib.features.extraction import Extractor

    extractor, keys = Extractor(files, settings, machine), list(views)
    seconds = sum(view.seconds for view in views.values())
    shard_bytes, free = seconds * extractor.dim * 2, store.free_bytes()
    log.info(
        "%.1f video hours at %d values a second need %s of disk (store, data/ and DVC's cache); %s is free.",
        seconds / 3600, extractor.dim, sized(shard_bytes * _COPIES), sized(free),
    )  # fmt: skip
    if shard_bytes > free:
        cause = f"the features need {sized(shard_bytes)} here, and {sized(free)} is free"
        raise InputError(store.root, cause, "Free some space, or point machine.store at a larger disk.")
    with progress("Extracting features", seconds) as advance:
        for index, outcome in extractor.extract([root / view.path for view in views.values()], advance):
            yield (
                (keys[index], outcome, [])
                if isinstance(outcome, Failed)
                else (keys[index], outcome.shard, outcome.notes)
            )


def _resample(root: Path, views: dict[str, View], settings: FeatureSettings) -> _Made:
    with progress("Resampling features", len(views)) as advance:
        for key, view in views.items():
            try:
                yield key, resample(root / view.path, view, settings.frames_per_second), []
            except InputError as error:
                yield key, Failed(error.cause, error.remedy), []
            except ValueError as error:
                yield key, Failed(str(error), "Extract it again, or scale the values down."), []
            advance(1)
