"""Scoring every grounding model beside the controls, all on the same items."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from pipeline_lib.distillation.aligned_text import read_aligned_text
from pipeline_lib.distillation.grounding import controls, ego_alignment, whole_video
from pipeline_lib.distillation.grounding.fusing import fused_corpus
from pipeline_lib.distillation.grounding.model import Grounder
from pipeline_lib.distillation.grounding.scoring import predict_items
from pipeline_lib.distillation.grounding.windows import Windows, even_windows
from pipeline_lib.evaluation.reported import NOTHING_TO_SCORE, Reported
from pipeline_lib.evaluation.results import Results
from pipeline_lib.evaluation.scores import as_subset, score_rows
from pipeline_lib.metrics.spans import grounding_metrics
from pipeline_lib.runtime.devices import choose_device


def evaluate_grounding(
    reported: Reported, aligned: Path, folders: dict[str, Path], chunk_seconds: int, device: str
) -> Results:
    corpus, settings, results = reported.corpus, reported.settings, Results()
    batches = list(even_windows(corpus, chunk_seconds))
    if not batches:
        return results.leave_out("grounding", *NOTHING_TO_SCORE)
    text = read_aligned_text(aligned, corpus.labels)
    if not text.shared_space:
        remedy = "Enable align, or set align.already_shared if they do."
        results.leave_out("the similarity control", "video and text share no space", remedy)
    models = {name: Grounder.load(folder).to(choose_device(device)) for name, folder in folders.items()}
    prior = controls.prior(reported.training, chunk_seconds)

    def score(seen: Reported, windows: list[Windows], folder: str) -> Iterator[dict[str, Any]]:
        predictors = {"prior": prior}
        if text.shared_space:
            predictors["similarity"] = controls.similarity(seen.corpus, text.vectors, text.no_step)
        predictors |= {name: model.predictor(seen.corpus, text.vectors) for name, model in models.items()}
        for name, predict in predictors.items():
            items = results.keep(folder, name, predict_items(windows, seen, predict))
            metrics = grounding_metrics(np.asarray(items["iou"]), strict=settings.strict_iou)
            yield from score_rows("grounding", name, items, metrics, settings.resamples)

    fused = Reported(fused_corpus(corpus), reported.training, reported.catalog, settings)
    results.scores += score(reported, batches, "predictions/grounding")
    fused_batches = list(even_windows(fused.corpus, chunk_seconds))
    results.scores += as_subset("fused", score(fused, fused_batches, "evaluation/grounding/fused"))

    finders = {"prior": whole_video.prior_finder(reported.training)}
    if text.shared_space:
        finders["similarity"] = whole_video.similarity_finder(text.vectors, text.no_step, corpus.rows_per_second)
    finders |= {name: whole_video.dense_finder(model, text.vectors) for name, model in models.items() if model.is_dense}
    for name, find in finders.items():
        items = results.keep("evaluation/grounding/detection", name, whole_video.find_items(reported, find))
        results.scores += whole_video.detection_scores(name, items, settings.resamples)
        of_fused = whole_video.detection_scores(name, whole_video.find_items(fused, find), settings.resamples)
        results.scores += as_subset("fused", of_fused)

    anchors = {"features": ego_alignment.frozen_anchors(corpus)}
    for name, model in models.items():
        if model.distillation_head:
            anchors[name] = ego_alignment.learned_anchors(model, corpus, text.vectors)
    for name, anchors_of in anchors.items():
        measured = ego_alignment.measure_alignment(reported, text, batches, anchors_of)
        results.keep("evaluation/grounding/ego_alignment", name, measured)
        if name in folders:
            results.keep(
                "evaluation/grounding/ego_alignment_sample",
                name,
                ego_alignment.sample_window(corpus, batches[0], anchors_of),
            )
    return results
