"""Corpora whose features say where they came from."""

import numpy as np

from pipeline_lib.datasets.catalog import Step
from pipeline_lib.storage.schemas import RANKINGS, SHARDS
from pipeline_lib.storage.shards import write_shard
from pipeline_lib.storage.tables import to_table, write_table
from pipeline_lib.training.corpus import load_corpus


def write_shards(folder, features, offsets=None):
    """`features` is keyed by (take, camera). A camera called `ego` is the ego."""
    rows = []
    for (take, camera), values in features.items():
        write_shard(folder / take / f"{camera}.npz", values)
        offset = (offsets or {}).get(camera, 0)
        view = {"take": take, "camera": camera, "is_ego": camera == "ego", "offset_seconds": offset}
        rows.append(view | {"path": f"{take}/{camera}.npz", "seconds": len(values), "dim": values.shape[1]})
    write_table(folder / "index.parquet", rows, SHARDS)


def ranking_table(orders, take="t", basis="ego_pose"):
    """`orders` lists the cameras, best first, for each second."""
    rows = [
        {"take": take, "second": second, "camera": camera, "rank": rank, "is_ego": camera == "ego", "basis": basis}
        for second, order in enumerate(orders)
        for rank, camera in enumerate(order)
    ]
    return to_table(rows, RANKINGS)


def step_list(spans, take="t"):
    return [Step(take=take, start_seconds=a, end_seconds=b, label=label, class_id=0) for a, b, label in spans]


def tagged_corpus(folder, cameras, seconds, spans=(), orders=None, offsets=None):
    """One take, `t`, in which a row's features are (its view, its own second)."""
    features = {
        ("t", camera): np.column_stack([np.full(seconds, view), np.arange(seconds)])
        for view, camera in enumerate(cameras)
    }
    write_shards(folder, features, offsets)
    return load_corpus(folder, ["t"], step_list(spans), ranking_table(orders or [cameras] * seconds))
