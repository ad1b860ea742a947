"""Ready-made features, resampled by timestamp to the pipeline's rate."""

from pathlib import Path

import numpy as np

from pipeline_lib.datasets.catalog import View
from pipeline_lib.datasets.feature_files import load_matrix
from pipeline_lib.features.settings import FeatureSettings
from pipeline_lib.storage.shards import ShardWriter
from pipeline_lib.video.clock import row_count

_ROWS_AT_ONCE = 256


def resample(path: Path, view: View, settings: FeatureSettings) -> ShardWriter:
    """A row is the mean, over its instants, of the line between the two nearest rows."""
    assert view.rows_per_second and view.first_row_seconds is not None
    matrix, shard = load_matrix(path), ShardWriter()
    times = view.first_row_seconds + np.arange(len(matrix)) / view.rows_per_second
    # A last window that would pass the end of the video was moved back to end with it.
    if len(times) > 1 and times[-2] < (moved := view.seconds - view.first_row_seconds) < times[-1]:
        times[-1] = moved
    count = row_count(view.seconds, settings.rows_per_second) * settings.frames_per_row
    instants = (np.arange(count) + 0.5) / settings.sampled_per_second
    places = np.interp(instants, times, np.arange(len(matrix))).reshape(-1, settings.frames_per_row)
    for start in range(0, len(places), _ROWS_AT_ONCE):
        block = places[start : start + _ROWS_AT_ONCE]
        weight = (block % 1)[..., None]
        before, after = matrix[np.floor(block).astype(int)], matrix[np.ceil(block).astype(int)]
        shard.append(((1 - weight) * before + weight * after).mean(axis=1))
    return shard
