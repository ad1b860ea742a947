"""Scoring every grounding model beside the controls, all on the same items."""

from pathlib import Path

import numpy as np

from pipeline_lib.distillation.aligned_text import read_aligned_text
from pipeline_lib.distillation.grounding import controls, ego_alignment, whole_video
from pipeline_lib.distillation.grounding.model import Grounder
from pipeline_lib.distillation.grounding.scoring import predict_items
from pipeline_lib.distillation.grounding.windows import even_windows
from pipeline_lib.evaluation.reported import NOTHING_TO_SCORE, Reported
from pipeline_lib.evaluation.results import Results
from pipeline_lib.evaluation.scores import score_rows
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
    predictors = {"prior": controls.prior(reported.training, chunk_seconds)}
    finders = {"prior": whole_video.prior_finder(reported.training)}
    anchors = {"features": ego_alignment.frozen_anchors(corpus)}
    if text.shared_space:
        predictors["similarity"] = controls.similarity(corpus, text.vectors, text.no_step)
        finders["similarity"] = whole_video.similarity_finder(text.vectors, text.no_step)
    else:
        remedy = "Enable align, or set align.already_shared if they do."
        results.leave_out("the similarity control", "video and text share no space", remedy)
    for name, folder in folders.items():
        model = Grounder.load(folder).to(choose_device(device))
        predictors[name] = model.predictor(corpus, text.vectors)
        if model.is_dense:
            finders[name] = whole_video.dense_finder(model, text.vectors)
        if model.distillation_head:
            anchors[name] = ego_alignment.learned_anchors(model, corpus, text.vectors)

    for name, predict in predictors.items():
        items = results.keep("predictions/grounding", name, predict_items(batches, reported, predict))
        metrics = grounding_metrics(np.asarray(items["iou"]), strict=settings.strict_iou)
        results.scores += score_rows("grounding", name, items, metrics, settings.resamples)
    for name, find in finders.items():
        items = results.keep("evaluation/grounding/detection", name, whole_video.find_items(reported, find))
        results.scores += whole_video.detection_scores(name, items, settings.resamples)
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
