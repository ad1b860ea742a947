"""Random features with labels and ranks, in the pipeline's own formats."""

from pathlib import Path

import numpy as np

from pipeline_lib.datasets.catalog import Step
from pipeline_lib.storage.schemas import RANKINGS, SHARDS
from pipeline_lib.storage.shards import INDEX_NAME, write_shard
from pipeline_lib.storage.tables import to_table, write_table
from pipeline_lib.training.corpus import Corpus, load_corpus

CAMERAS = ("ego", "a", "b", "c", "d")
LABELS = 21
STEP_SECONDS = 10


def write_corpus(folder: Path, takes: int, seconds: int, dim: int) -> None:
    rows = []
    features = np.random.default_rng(0).normal(size=(seconds + takes * len(CAMERAS), dim)).astype(np.float16)
    for number, (take, camera) in enumerate((str(take), camera) for take in range(takes) for camera in CAMERAS):
        write_shard(folder / take / f"{camera}.npz", features[number : number + seconds])
        view = {"take": take, "camera": camera, "is_ego": camera == "ego", "offset_seconds": 0}
        rows.append(view | {"path": f"{take}/{camera}.npz", "seconds": seconds, "dim": dim})
    write_table(folder / INDEX_NAME, rows, SHARDS)


def read_corpus(folder: Path, takes: int, seconds: int) -> Corpus:
    names = list(map(str, range(takes)))
    steps = [
        Step(
            take=take, start_seconds=at, end_seconds=at + STEP_SECONDS - 1, label=str(at % LABELS), class_id=at % LABELS
        )
        for take in names
        for at in range(0, seconds - STEP_SECONDS + 1, STEP_SECONDS)
    ]
    ranks = (
        {"take": take, "second": second, "camera": camera, "rank": rank}
        for take in names
        for second in range(seconds)
        for rank, camera in enumerate(CAMERAS)
    )
    return load_corpus(folder, names, steps, to_table(ranks, RANKINGS))
