"""The features of a whole data set: each view's shard from the store, made first if it is not there."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from pipeline_lib.datasets.catalog import View
from pipeline_lib.features.making import Wanted, make_shards
from pipeline_lib.features.settings import FeatureSettings
from pipeline_lib.features.shelf import Shelf
from pipeline_lib.runtime.errors import Problem
from pipeline_lib.runtime.hub import locate_model
from pipeline_lib.runtime.machine import MachineSettings
from pipeline_lib.runtime.progress import counted, log
from pipeline_lib.storage.files import link_or_copy, write_json
from pipeline_lib.storage.schemas import SHARDS
from pipeline_lib.storage.shards import INDEX_NAME, RECIPE_NAME, extent, open_shard, shard_name
from pipeline_lib.storage.store import Store
from pipeline_lib.storage.tables import write_table


@dataclass(frozen=True)
class Collected:
    problems: list[Problem]
    failed_views: int


def shelf_for(root: Path, views: list[View], settings: FeatureSettings, store: Store, models_base: Path) -> Shelf:
    ready_made = any(view.rows_per_second for view in views)
    return Shelf(root, store, settings, None if ready_made else locate_model(settings.backbone, models_base))


def collect_features(
    shelf: Shelf, views: list[View], out: Path, machine: MachineSettings, wanted_of: Callable[[View], Wanted] = Wanted
) -> Collected:
    """Writes `out/<take>/<camera>.npz`, their index, and the recipe that made them."""
    distinct = {shelf.key(view): view for view in views}
    missing = [view for view in distinct.values() if not shelf.store.holds(shelf.features(view))]
    log.info("Features: %s to make, %d in the store.", counted(len(missing), "view"), len(distinct) - len(missing))
    failures = make_shards(shelf, list(map(wanted_of, missing)), machine)
    shapes = {key: open_shard(shelf.features(view)).shape for key, view in distinct.items() if key not in failures}
    dims = Counter(dim for _, dim in shapes.values())
    usual_dim = max(dims, key=dims.__getitem__, default=0)

    rows, problems = [], []

    def report(view: View, problem: str, remedy: str) -> None:
        problems.append(Problem(take=view.take, camera=view.camera, path=view.path, problem=problem, remedy=remedy))

    for view in views:
        if (key := shelf.key(view)) in failures:
            report(view, failures[key].cause, failures[key].remedy)
            continue
        (length, dim), notes = shapes[key], shelf.notes(view)
        if dim != usual_dim:
            problem = f"its rows have {dim} values, and most files' have {usual_dim}"
            report(view, problem, "Use one kind of feature, saved as (rows, dim) and not transposed.")
            continue
        for note in notes:
            report(view, note, "Check that the file is whole.")
        if shelf.files and shelf.settings.pooling == "foreground" and length == 1:
            problem = "it has one row, and so no background to differ from: its foreground features say little"
            report(view, problem, "For such short videos, choose another features.pooling.")
        name = shard_name(view.take, view.camera)
        link_or_copy(shelf.features(view), out / name, link=machine.link_outputs)
        rows.append(
            vars(view)
            | extent(length, shelf.settings.rows_per_second)
            | {"path": name, "dim": dim, "key": key, "notes": notes}
        )
    write_table(out / INDEX_NAME, rows, SHARDS)
    write_json(out / RECIPE_NAME, shelf.recipe | {"dim": usual_dim})
    return Collected(problems, len(views) - len(rows))
