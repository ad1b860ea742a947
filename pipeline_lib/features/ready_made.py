"""Ready-made features, resampled by timestamp to one row per second."""

from pathlib import Path

import numpy as np

from pipeline_lib.datasets.catalog import View
from pipeline_lib.datasets.feature_files import load_matrix
from pipeline_lib.storage.shards import ShardWriter
from pipeline_lib.video.clock import row_count

_SECONDS_AT_ONCE = 256


def resample(path: Path, view: View, per_second: int) -> ShardWriter:
    """Row `s` is the mean, over its `per_second` instants, of the line between the two nearest rows."""
    assert view.rows_per_second and view.first_row_seconds is not None
    matrix, shard = load_matrix(path), ShardWriter()
    times = view.first_row_seconds + np.arange(len(matrix)) / view.rows_per_second
    # A last window that would pass the end of the video was moved back to end with it.
    if len(times) > 1 and times[-2] < (moved := view.seconds - view.first_row_seconds) < times[-1]:
        times[-1] = moved
    instants = (np.arange(row_count(view.seconds) * per_second) + 0.5) / per_second
    places = np.interp(instants, times, np.arange(len(matrix))).reshape(-1, per_second)
    for start in range(0, len(places), _SECONDS_AT_ONCE):
        block = places[start : start + _SECONDS_AT_ONCE]
        weight = (block % 1)[..., None]
        before, after = matrix[np.floor(block).astype(int)], matrix[np.ceil(block).astype(int)]
        shard.append(((1 - weight) * before + weight * after).mean(axis=1))
    return shard
