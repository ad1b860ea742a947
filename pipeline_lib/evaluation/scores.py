"""Rows of the scores table, from one value per scored item."""

from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

import numpy as np
import pyarrow as pa

from pipeline_lib.evaluation.intervals import Estimate, over_takes

QUALITIES = ("best", "middle", "worst")


def subsets_of(items: pa.Table) -> dict[str, np.ndarray]:
    """Masks by subset, from the columns `view_quality` and `seen` where the table has them."""
    subsets = {"all": np.ones(len(items), bool)}
    if "view_quality" in items.column_names:
        subsets |= {name: items["view_quality"].to_numpy() == name for name in QUALITIES}
    if "seen" in items.column_names:
        seen = np.array(items["seen"].to_pylist(), object)
        subsets |= {"seen": np.equal(seen, True), "unseen": np.equal(seen, False)}
    return subsets


def score_rows(
    task: str,
    model: str,
    items: pa.Table,
    metrics: dict[str, np.ndarray],
    resamples: int,
    weights: dict[str, np.ndarray] | None = None,
) -> list[dict[str, Any]]:
    """`metrics` has a value per item, NaN where it does not apply. A subset with no items gets no row."""
    takes, rows = np.unique(items["take"].to_numpy(), return_inverse=True)[1], []
    for subset, members in subsets_of(items).items():
        for metric, values in metrics.items():
            weight = (weights or {}).get(metric, np.ones(len(items)))
            kept = members & ~np.isnan(values) & (weight > 0)
            if kept.any():
                estimate = over_takes(values[kept], weight[kept], takes[kept], resamples)
                rows.append(score_row(task, model, subset, metric, estimate, round(weight[kept].sum())))
    return rows


def as_subset(subset: str, rows: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    """For items that are scored apart from single exo views, such as `fused`: their `all` under that name."""
    return [row | {"subset": subset} for row in rows if row["subset"] == "all"]


def score_row(task: str, model: str, subset: str, metric: str, estimate: Estimate, count: int) -> dict[str, Any]:
    return {"task": task, "model": model, "subset": subset, "metric": metric, **asdict(estimate), "count": count}


def mean_row(
    task: str, model: str, subset: str, metric: str, values: np.ndarray, takes: np.ndarray, resamples: int
) -> dict[str, Any]:
    estimate = over_takes(values.astype(float), np.ones(len(values)), takes, resamples)
    return score_row(task, model, subset, metric, estimate, len(values))
