"""A ranking table of the user's own: `take, camera, rank`, and optionally `second`."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pipeline_lib.datasets.catalog import Catalog, by_take
from pipeline_lib.datasets.names import NameFinder
from pipeline_lib.datasets.typed_tables import read_typed_table
from pipeline_lib.runtime.errors import InputError, Problem
from pipeline_lib.runtime.progress import counted
from pipeline_lib.storage.row_time import row_count

_REQUIRED = ["take", "camera", "rank"]


def read_supplied(root: Path, catalog: Catalog) -> tuple[dict[str, np.ndarray], list[Problem]]:
    """Reads the user's ranking as scores.

    They are by take, (seconds, exo views). A second's order holds until the next second that is listed.
    """
    name = next((file.path for file in catalog.pose_files if file.kind == "ranking_table"), None)
    if name is None:
        return {}, []
    path = root / name
    takes = {take.take: take for take in catalog.takes}
    views = by_take(catalog.views)
    finder = NameFinder(takes)
    scores = {}
    unused = []
    problems = []
    for written, (cameras, seconds, ranks) in _by_take(_read(path)).items():
        take = finder.find(written, path)
        if take is None:
            unused.append(written)
            continue
        exo = [view.camera for view in views[take] if not view.is_ego]
        known = NameFinder(view.camera for view in views[take])
        changes, change = np.unique(seconds, return_inverse=True)
        listed = np.full((len(changes), len(exo)), np.nan)
        for camera in np.unique(cameras):
            found = known.find(camera, path)
            rows = cameras == camera
            if found is None:
                unused.append(f"{take}/{camera}")
            elif found in exo:
                if len(set(change[rows])) < rows.sum() or np.isfinite(listed[change[rows], exo.index(found)]).any():
                    raise InputError(path, f"{take}/{found} is ranked twice at one second", "Keep one line.")
                listed[change[rows], exo.index(found)] = -ranks[rows]
        for camera in np.array(exo)[np.isnan(listed).any(axis=0)].tolist():
            problem = "the table leaves it out at some seconds, where it is not ranked"
            remedy = "List every exo camera at each second where the order changes."
            problems.append(Problem(take=take, camera=camera, path=name, problem=problem, remedy=remedy))
        current = np.searchsorted(changes, np.arange(row_count(takes[take].seconds)), side="right") - 1
        scores[take] = listed[current.clip(min=0)]
    if unused:
        problem = f"{counted(len(unused), 'name')} in it, such as {unused[0]}, matched nothing in the data set"
        problems.append(Problem(path=name, problem=problem, remedy="Correct the names."))
    if missing := sorted(takes.keys() - scores.keys()):
        problem = f"it lacks {counted(len(missing), 'take')}, such as {missing[0]}, which the rule ranks instead"
        problems.append(Problem(path=name, problem=problem, remedy="Add them if you want your own order there."))
    return scores, problems


def _read(path: Path) -> pa.Table:
    """Reads the ranking table from CSV or Parquet."""
    schema = pa.schema({"take": pa.string(), "camera": pa.string(), "rank": pa.float64(), "second": pa.float64()})
    if path.suffix.lower() != ".parquet":
        rows: list[dict[str, Any]] = [
            {"take": row["take"], "camera": row["camera"], "rank": row.number("rank")}
            | {"second": row.seconds("second") if row["second"] else 0.0}
            for row in read_typed_table(path, _REQUIRED, ["second"]).rows
        ]
        return pa.Table.from_pylist(rows, schema)
    try:
        table = pq.read_table(path)
        if "second" not in table.column_names:
            table = table.append_column("second", pa.repeat(0, len(table)))
        table = table.select(schema.names).cast(schema)
        if any(column.null_count for column in table.columns):
            raise ValueError("it has empty cells")
    except (OSError, KeyError, ValueError, pa.ArrowException) as error:
        remedy = "Give it the columns take, camera, rank and, if the order changes, second."
        raise InputError(path, f"it is not a ranking table ({error})", remedy) from error
    return table


def _by_take(table: pa.Table) -> dict[str, tuple[np.ndarray, ...]]:
    """Each take's columns of cameras, seconds and ranks."""
    columns = ("camera", "second", "rank")
    groups = table.group_by("take", use_threads=False).aggregate([(column, "list") for column in columns])
    return {
        take: tuple(groups[f"{column}_list"][row].values.to_numpy(zero_copy_only=False) for column in columns)
        for row, take in enumerate(groups["take"].to_pylist())
    }
