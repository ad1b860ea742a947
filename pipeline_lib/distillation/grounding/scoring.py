"""The `grounding` task: one item for each window, exo view and step in it."""

import numpy as np
import pyarrow as pa

from pipeline_lib.distillation.grounding.model import Predictor
from pipeline_lib.distillation.grounding.windows import Windows
from pipeline_lib.evaluation.reported import ITEM_COLUMNS, Reported
from pipeline_lib.metrics.spans import iou
from pipeline_lib.storage.schemas import REAL, TEXT
from pipeline_lib.storage.tables import declare, to_table

PREDICTIONS = declare(
    "grounding_predictions", 1,
    **ITEM_COLUMNS, window_start=REAL, window_end=REAL, label=TEXT,
    start_seconds=REAL, end_seconds=REAL, predicted_start=REAL, predicted_end=REAL, iou=REAL,
)  # fmt: skip


def predict_items(batches: list[Windows], reported: Reported, predict: Predictor) -> pa.Table:
    rows, labels, rate = [], reported.corpus.labels, reported.corpus.rows_per_second
    for windows in batches:
        predicted = predict(windows)
        overlaps = iou(predicted, windows.spans)
        for index, (start, length) in enumerate(zip(windows.start.tolist(), windows.lengths.tolist(), strict=True)):
            window = reported.describe(windows.take[index], windows.view[index], start, start + length)
            window |= {"window_start": start / rate, "window_end": (start + length) / rate}
            for query in np.flatnonzero(windows.labels[index] >= 0):
                times = (start + np.concatenate([windows.spans[index, query], predicted[index, query]])) / rate
                names = ("start_seconds", "end_seconds", "predicted_start", "predicted_end")
                item = {"label": labels[windows.labels[index, query]], "iou": overlaps[index, query]}
                rows.append(window | item | dict(zip(names, times.tolist(), strict=True)))
    return to_table(rows, PREDICTIONS)
