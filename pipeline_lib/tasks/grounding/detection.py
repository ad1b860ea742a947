"""The `detection` task: every span of every step over a whole video, where a step may repeat or never happen."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from pipeline_lib.evaluation.eval_set import ITEM_COLUMNS, EvalSet
from pipeline_lib.evaluation.scores import score_rows
from pipeline_lib.methods.grounding.decoding import all_spans
from pipeline_lib.metrics.spans import average_precision, claim_spans
from pipeline_lib.storage.schemas import FLAG, REAL, TEXT, WHOLE
from pipeline_lib.storage.tables import declare, to_table
from pipeline_lib.tasks.grounding.controls import similarity_curves, usual_spans
from pipeline_lib.tasks.grounding.model import Grounder
from pipeline_lib.training.corpus import Corpus

_FOUND = pa.struct({"start_seconds": REAL, "end_seconds": REAL, "confidence": REAL, "hit": FLAG})
PREDICTIONS = declare("detection_predictions", 1, **ITEM_COLUMNS, label=TEXT, true_spans=WHOLE, found=pa.list_(_FOUND))

_IOU = 0.5
_NO_CHUNKS = 10**9

Finder = Callable[[np.ndarray, np.ndarray], list[list[tuple[float, float, float]]]]
"""From a view's features and some labels, to each label's spans as (start, end, confidence), in rows."""


def dense_finder(model: Grounder, text: np.ndarray) -> Finder:
    """Finds spans with a model that scores every row."""
    rate = model.config.rows_per_second
    return lambda video, labels: [list(all_spans(curve, rate)) for curve in model.probabilities(video, text[labels])]


def similarity_finder(text: np.ndarray, no_step: np.ndarray | None, rate: int) -> Finder:
    """Finds spans from the aligned features alone."""
    return lambda video, labels: [
        list(all_spans(np.exp(curve), rate)) for curve in similarity_curves(video, text[labels], no_step, rate)
    ]


def prior_finder(training: Corpus) -> Finder:
    """Finds every step once, where in a take it usually is."""
    spans = usual_spans(training, _NO_CHUNKS)
    return lambda video, labels: [[(start, end, 0.5)] for start, end in (spans[labels] * len(video)).tolist()]


def find_items(reported: EvalSet, find: Finder) -> pa.Table:
    """Asks each exo view of a labelled take about every step of its activity. Gives a row for each question."""
    corpus, catalog = reported.corpus, reported.catalog
    activities = {take.take: take.activity for take in catalog.takes}
    steps_of = defaultdict(set)
    for step in catalog.steps:
        steps_of[activities[step.take]].add(step.label)
    rows = []
    for take, view in np.unique(corpus.visible_steps(scored_only=True)[:, :2], axis=0):
        first, stop = corpus.covered[take, view].tolist()
        video = corpus.features[corpus.row_of[corpus.first_moment[take] + np.arange(first, stop), view]]
        labels = np.flatnonzero(np.isin(corpus.labels, list(steps_of[activities[corpus.takes[take]]])))
        spans = corpus.step_span[take].clip(first, stop)
        item = reported.describe(take, view, first, stop)
        for label, found in zip(labels, find(video, labels), strict=True):
            true = spans[(corpus.step_label[take] == label) & (spans[:, 1] > spans[:, 0])]
            ordered = np.array(sorted(found, key=lambda span: -span[2])).reshape(-1, 3) + np.array([first, first, 0.0])
            hits = claim_spans(ordered[:, :2], true, _IOU) >= 0
            ordered[:, :2] /= corpus.rows_per_second
            listed = [(*span, hit) for span, hit in zip(ordered.tolist(), hits.tolist(), strict=True)]
            rows.append(item | {"label": corpus.labels[label], "true_spans": len(true), "found": listed})
    return to_table(rows, PREDICTIONS)


def detection_scores(model: str, items: pa.Table, resamples: int) -> list[dict[str, Any]]:
    """The rows of the scores table, from the items of `find_items`."""
    spans = items["found"].to_pylist()
    true = items["true_spans"].to_numpy().astype(float)
    found = np.array([len(each) for each in spans], float)
    hits = np.array([sum(span["hit"] for span in each) for each in spans], float)
    ratios = {
        "precision@0.5": (hits, found),
        "recall@0.5": (hits, true),
        "f1@0.5": (2 * hits, found + true),
        "repeat_recall@0.5": (hits, true * (true > 1)),
        "absent_rejected": (found == 0, (true == 0).astype(float)),
    }
    metrics = {name: part / np.maximum(whole, 1) for name, (part, whole) in ratios.items()}

    videos = defaultdict(list)
    for index, video in enumerate(zip(items["take"].to_pylist(), items["camera"].to_pylist(), strict=True)):
        videos[video].append(index)
    metrics["average_precision@0.5"] = precisions = np.full(len(items), np.nan)  # once a video, on its first item
    for members in videos.values():
        pooled = np.array([(span["hit"], span["confidence"]) for index in members for span in spans[index]]).reshape(
            -1, 2
        )
        precisions[members[0]] = average_precision(pooled[:, 0] == 1, pooled[:, 1], int(true[members].sum()))
    return score_rows(
        "detection", model, items, metrics, resamples, {name: whole for name, (_, whole) in ratios.items()}
    )
