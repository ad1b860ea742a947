"""Training for as long as is best: by the held-out takes, or by cross-validation where there are none to spare."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import torch

from pipeline_lib.runtime.progress import log
from pipeline_lib.training.loop import fit
from pipeline_lib.training.objective import Objective, Regime
from pipeline_lib.training.outcomes import Curves, NotTrainable
from pipeline_lib.training.partition import Partition
from pipeline_lib.training.settings import TrainingSettings

Model = TypeVar("Model", bound=torch.nn.Module)


@dataclass(frozen=True)
class Setup:
    """How one model learns from one partition."""

    objective: Objective
    validate: Callable[[], float] | None
    regime: Regime = Regime()  # noqa: RUF009 (it is frozen)


def fit_partition(
    name: str,
    model: Model,
    data: Partition,
    set_up: Callable[[Model, Partition], Setup],
    settings: TrainingSettings,
    seed: int,
) -> Curves:
    """As `fit`. With folds, a copy trains on each, and `model` on all takes up to their best epoch on average."""
    whole, scores = set_up(model, data), []
    for number, fold in enumerate(data.folds, 1):
        try:
            fold.require_steps()
            trial = set_up(twin := copy.deepcopy(model), fold)
        except NotTrainable:  # all that there is to learn from lies in this fold
            continue
        if trial.validate:
            curves = fit(f"{name}, fold {number}", twin, trial.objective, trial.validate, settings, seed, trial.regime)
            scores.append([row["held_out"] for row in curves])
    if not scores:
        return fit(name, model, whole.objective, whole.validate, settings, seed, whole.regime)
    means = np.mean(scores, axis=0)
    epochs = len(means) - int(means[::-1].argmax())
    log.info("Cross-validation chose epoch %d of %d for %s (score %.3f).", epochs, len(means), name, means.max())
    curves = fit(name, model, whole.objective, None, settings, seed, whole.regime, last_epoch=epochs)
    return [row | {"held_out": float(mean)} for row, mean in zip(curves, means, strict=False)]
