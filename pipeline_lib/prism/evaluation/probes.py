"""What a linear probe reads from each stream: the action, the room, and the action in a view it never saw."""

import numpy as np

from pipeline_lib.evaluation.results import Results
from pipeline_lib.evaluation.scores import mean_row
from pipeline_lib.metrics.classes import recognition_metrics
from pipeline_lib.prism.evaluation.embedding import POOLINGS, Embedded
from pipeline_lib.prism.evaluation.linear import class_places


def evaluate_probes(training: Embedded, reported: Embedded, resamples: int) -> Results:
    """The room is asked only where training has it."""
    results, seen_rooms = Results(), reported[np.isin(reported.environment, training.environment)]
    for task, subset, column, known, asked, needs in [
        ("probes", "action", "label", training, reported, "labelled steps"),
        ("probes", "room", "environment", training, seen_rooms, "environments that both splits share"),
        (
            "cross_view_recognition", "exo2ego", "label", training[~training.is_ego], reported[reported.is_ego],
            "labelled steps, exo views to train on and ego views to report",
        ),
    ]:  # fmt: skip
        known, asked = (clips[getattr(clips, column) != ""] for clips in (known, asked))
        if len(np.unique(getattr(known, column))) < 2 or not len(asked):
            results.leave_out(f"PRISM's {subset} probe", f"that needs {needs}", "Nothing needs doing.")
            continue
        sources = {"majority": None, "backbone": _best_pooling(known, column), "prism": "prism"}
        for model, source in (sources | {"prism_variant": "prism_variant"}).items():
            for metric, hits in recognition_metrics(_places(known, asked, column, source)).items():
                results.scores.append(mean_row(task, model, subset, metric, hits, asked.take, resamples))
    return results


def _places(known: Embedded, asked: Embedded, column: str, source: str | None) -> np.ndarray:
    own, theirs = (clips.vectors[source] if source else None for clips in (known, asked))
    return class_places(own, getattr(known, column), theirs, getattr(asked, column))


def _best_pooling(training: Embedded, column: str) -> str:
    if training.held_out.all() or not training.held_out.any():
        return POOLINGS[0]
    known, asked = training[~training.held_out], training[training.held_out]
    return max(POOLINGS, key=lambda pooling: (_places(known, asked, column, pooling) == 1).mean())
