"""Each task's headline score: its controls, and its items, on which two models or two runs are paired."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from pipeline_lib.evaluation.intervals import Estimate, balanced, of_sums, ratio
from pipeline_lib.metrics.spans import grounding_metrics

Weighted = tuple[np.ndarray, np.ndarray]
"""Each item's value and its weight."""


@dataclass(frozen=True)
class Headline:
    """The one score by which a task's models are judged."""

    task: str
    subset: str
    metric: str
    controls: tuple[str, ...]
    title: str
    folder: str
    """Under `data/`, with a table of items for each model."""

    weigh: Callable[[pa.Table, bool], Weighted]
    """From such a table, and `evaluate.strict_iou`."""

    def rows(self, scores: list[dict[str, Any]]) -> dict[str, dict[str, Any]]:
        """Its row of the scores table, by model."""
        key = self.task, self.subset, self.metric
        return {row["model"]: row for row in scores if (row["task"], row["subset"], row["metric"]) == key}

    def parts(self, items: pa.Table, *, strict_iou: bool) -> tuple[np.ndarray, np.ndarray]:
        """Each item's take, and its (items, 2) numerator and denominator of the score."""
        values, weights = self.weigh(items, strict_iou)
        kept = weights > 0
        return items["take"].to_numpy()[kept], np.column_stack([values * weights, weights])[kept]


def _column(name: str, weight: Callable[[pa.Table], np.ndarray]) -> Callable[[pa.Table, bool], Weighted]:
    return lambda items, _: (items[name].to_numpy(), weight(items).astype(float))


def _where(column: str, value: str) -> Callable[[pa.Table], np.ndarray]:
    return lambda items: items[column].to_numpy() == value


def _recalled(items: pa.Table, strict_iou: bool) -> Weighted:
    return grounding_metrics(items["iou"].to_numpy(), strict=strict_iou)["mean_recall"], np.ones(len(items))


def _detected(items: pa.Table, _: bool) -> Weighted:
    found = items["found"].to_pylist()
    spans = items["true_spans"].to_numpy() + np.array(list(map(len, found)))
    return 2 * np.array([sum(span["hit"] for span in each) for each in found]) / spans.clip(min=1), spans


_SEGMENTS = _column("f1@0.5", lambda items: items["segments"].to_numpy())
_LABELLERS, _GROUNDERS, _RETRIEVERS = ("clock", "linear"), ("prior", "similarity"), ("chance", "backbone")

HEADLINES = (
    Headline(
        "labelling",
        "fused",
        "f1@0.5",
        _LABELLERS,
        "Labelling from all cameras",
        "evaluation/labelling/fused",
        _SEGMENTS,
    ),
    Headline(
        "grounding",
        "all",
        "mean_recall",
        _GROUNDERS,
        "Finding when a named step happens",
        "predictions/grounding",
        _recalled,
    ),
    Headline(
        "recognition",
        "all",
        "top1",
        ("majority",),
        "Naming the step in a clip",
        "predictions/recognition",
        lambda items, _: (np.asarray(items["place"]) == 1, np.ones(len(items))),
    ),
    Headline(
        "retrieval",
        "average",
        "recall@5",
        _RETRIEVERS,
        "Finding the same moment in another view",
        "predictions/retrieval",
        _column("recall@5", lambda items: balanced(items["direction"].to_numpy())),
    ),
    Headline(
        "step_retrieval",
        "other_take",
        "top1",
        _RETRIEVERS,
        "Finding the same step in another take",
        "evaluation/retrieval/steps",
        _column("top1", _where("subset", "other_take")),
    ),
    Headline(
        "subactions",
        "all",
        "mof",
        ("equal_split",),
        "Finding steps without labels",
        "predictions/subactions",
        _column("mof", lambda items: items["frames"].to_numpy()),
    ),
    Headline(
        "detection",
        "all",
        "f1@0.5",
        _GROUNDERS,
        "Finding every step in a whole video",
        "evaluation/grounding/detection",
        _detected,
    ),
    *(
        Headline(
            "ranking",
            "all",
            metric,
            ("random",),
            title,
            "predictions/ranking",
            _column("value", _where("metric", metric)),
        )
        for metric, title in [
            ("most_pixels", "Choosing the view that shows the most"),
            ("best_exo", "Choosing the view that people chose"),
        ]
    ),
)
ONE_VIEW_LABELLING = Headline(
    "labelling", "all", "f1@0.5", _LABELLERS, "Labelling from one camera", "predictions/labelling", _SEGMENTS
)
"""No headline, but the score that distillation is meant to move."""

CONTESTS = (HEADLINES[0], ONE_VIEW_LABELLING, *HEADLINES[1:])
"""The scores that verdicts and comparisons cover, in the order in which they are shown."""


def paired_difference(
    first: tuple[np.ndarray, np.ndarray], second: tuple[np.ndarray, np.ndarray], resamples: int
) -> Estimate | None:
    """One score less another, from `Headline.parts`, with the same takes drawn for both. None if their takes differ."""
    if set(first[0]) != set(second[0]):
        return None
    parts = np.vstack([np.pad(first[1], [(0, 0), (0, 2)]), np.pad(second[1], [(0, 0), (2, 0)])])
    takes = np.concatenate([first[0], second[0]])
    return of_sums(parts, takes, lambda sums: ratio(sums[:, :2]) - ratio(sums[:, 2:]), resamples)
