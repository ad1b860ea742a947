"""Learning from unlabelled takes: a model labels them, and a new one learns from those labels as well as the true ones.

All views together label a take far better than one does, so each single view has something to learn from them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from pipeline_lib.methods.curriculum import Phase, target_views, teacher_weights
from pipeline_lib.methods.labelling.supervised import Supervised
from pipeline_lib.methods.labelling.takes import TakeFeatures, labels_of

Fit = Callable[[Sequence[TakeFeatures], bool], Supervised]
"""Trains a model on labelled takes. It is told whether that model is the last, as the others may be cheaper."""


@dataclass(frozen=True, kw_only=True)
class Teacher:
    """How unlabelled takes get their labels."""

    views: Literal["all", "own"] = "all"
    """`own` is self-training, in which each view teaches only itself."""

    rounds: int = 1
    rank_decay: float = 0.7
    confidence: bool = False
    curriculum: bool = False
    """Whether each round but the last follows the paper: in round `p`, rank `r` learns from rank `max(0, r - p)`."""

    def label(self, model: Supervised, take: TakeFeatures, phase: Phase) -> list[TakeFeatures]:
        """Gives the take with the teacher's labels: once, or once for each view where the views have other teachers."""
        if self.views == "own":
            alone = [take.seen_from([view]) for view in take.views]
            return [replace(each, labels=labels_of(model.probabilities(each))) for each in alone]
        ranks = take.ranks
        if self.curriculum and not phase.is_last and ranks.max() > 0:
            positives = target_views(ranks, np.array([view.is_ego for view in take.views]), phase)[..., 0]
            count = len(take.views)
            taught = []
            for number, view in enumerate(take.views):
                teacher = np.where(positives[:, number] < 0, number, positives[:, number])
                probabilities = model.probabilities(take, count**0.5 * np.eye(count)[teacher])
                taught.append(replace(take.seen_from([view]), labels=labels_of(probabilities)))
            return taught
        confidences = model.confidences(take) if self.confidence else np.ones(ranks.shape)
        trust = teacher_weights(ranks, confidences, self.rank_decay)
        return [replace(take, labels=labels_of(model.probabilities(take, trust)))]


def distil(
    model: Supervised,
    labelled: Sequence[TakeFeatures],
    unlabelled: Sequence[TakeFeatures],
    fit: Fit,
    teacher: Teacher,
) -> Supervised:
    """Starts from a model of the labelled takes. In each round the latest model teaches the next."""
    for number in range(1, 1 + teacher.rounds * bool(unlabelled)):
        phase = Phase(number, is_last=number == teacher.rounds)
        taught = [each for take in unlabelled for each in teacher.label(model, take, phase)]
        model = fit([*labelled, *taught], phase.is_last)
    return model
