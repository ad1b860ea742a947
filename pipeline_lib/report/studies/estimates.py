"""A study's numbers: each arm, and each paired difference, with seeds and takes both resampled."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from pipeline_lib.evaluation.intervals import Estimate, balanced, over_takes
from pipeline_lib.evaluation.scores import QUALITIES, subsets_of
from pipeline_lib.metrics.similarities import recognition_metrics
from pipeline_lib.metrics.spans import grounding_metrics
from pipeline_lib.report.studies.definitions import Run, Study
from pipeline_lib.runtime.errors import InputError

_ITEM_KEY = ("take", "camera", "window_start", "start_seconds", "label", "view_quality")
_OWN_COLUMNS = (
    "recall@5",
    "recall@1",
    "map@10",
    "tau",
    "mof",
    "accuracy",
    "top1",
    "infonce",
    "ego_cosine",
    "negative_cosine",
)

Fetch = Callable[[Run, str], list[pa.Table]]
"""From a run and a table's path under `data/`, to that table for each seed."""


@dataclass(frozen=True)
class Cell:
    """One number of a study's table."""

    row: str
    is_difference: bool
    subset: str
    metric: str
    estimate: Estimate
    count: int


def estimate_study(study: Study, fetch: Fetch, resamples: int, *, strict_iou: bool) -> list[Cell]:
    """Estimates every arm and every paired difference, for each metric and subset."""
    tables = {arm.label: fetch(arm.run, f"{study.folder}/{arm.model}.parquet") for arm in study.arms}
    items = tables[study.arms[0].label][0]
    key = [name for name in _ITEM_KEY if name in items.column_names]
    for label, by_seed in tables.items():
        if not all(table.select(key).equals(items.select(key)) for table in by_seed):
            raise InputError(label, "it was scored on other items, so it cannot be paired", "Run the study again.")
    values = {}
    for label, by_seed in tables.items():
        metrics = [_metrics(table, strict_iou) for table in by_seed]
        values[label, False] = {name: np.stack([each[name] for each in metrics]) for name in metrics[0]}
    for first, second in study.comparisons:
        pair = values[first, False], values[second, False]
        values[f"{first} \N{MINUS SIGN} {second}", True] = {name: pair[0][name] - pair[1][name] for name in pair[0]}
    takes = items["take"].to_numpy()
    subsets = _subsets(study, items)
    weights = _weights(items)
    return [
        Cell(
            row,
            is_difference,
            subset,
            metric,
            over_takes(value[:, kept], weights[kept], takes[kept], resamples),
            count,
        )
        for (row, is_difference), by_metric in values.items()
        for metric, value in by_metric.items()
        for subset, kept in subsets.items()
        if (count := int(kept.sum()))
    ]


def _metrics(items: pa.Table, strict_iou: bool) -> dict[str, np.ndarray]:
    """Each item's value of each metric that its table allows."""
    if "iou" in items.column_names:
        return grounding_metrics(items["iou"].to_numpy(), strict=strict_iou)
    if own := [name for name in _OWN_COLUMNS if name in items.column_names]:
        return {name: items[name].to_numpy() for name in own}
    if "place" in items.column_names:
        return recognition_metrics(items["place"].to_numpy())
    raise KeyError(f"no metric is known for a table of {items.column_names}")


def _weights(items: pa.Table) -> np.ndarray:
    """Each item's weight: frames count alike in MoF and accuracy, and the two directions in retrieval."""
    if "direction" in items.column_names:
        return balanced(items["direction"].to_numpy())
    length = next((name for name in ("frames", "rows") if name in items.column_names), None)
    return items[length].to_numpy().astype(float) if length else np.ones(len(items))


def _subsets(study: Study, items: pa.Table) -> dict[str, np.ndarray]:
    """A mask of the items for each column of a study's table."""
    subsets = subsets_of(items)

    def each(column: str) -> dict[str, np.ndarray]:
        names = items[column].to_numpy()
        return {name: names == name for name in sorted(set(names) - {None})}

    if study.kind == "steps":
        return each("label")
    if study.kind == "environments":
        activities = {"all": subsets["all"]} | each("activity")
        return {
            f"{place}: {name}": subsets[place] & kept
            for place in ("seen", "unseen")
            for name, kept in activities.items()
        }
    if "subset" in items.column_names:
        return each("subset")
    if "direction" in items.column_names:
        return each("direction") | {"average": subsets["all"]}
    return {name: subsets[name] for name in ("all", *QUALITIES) if name in subsets}
