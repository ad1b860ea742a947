"""The training loop that every model goes through."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

from pipeline_lib.runtime.errors import InputError
from pipeline_lib.runtime.progress import Advance, log, progress
from pipeline_lib.training import ranks
from pipeline_lib.training.checkpoints import Checkpoint
from pipeline_lib.training.graphs import GraphUpdater, can_capture
from pipeline_lib.training.objective import Objective, Regime, Step, Terms
from pipeline_lib.training.outcomes import Curves
from pipeline_lib.training.settings import TrainingSettings
from pipeline_lib.training.updating import Updater

_UPDATES_BETWEEN_LOOKS = 50  # at the loss, on a GPU
_RANK_SEED_GAP = 1_000_003
_USUAL = Regime()


@dataclass
class _History:
    curves: Curves = field(default_factory=list)
    best_epoch: int = 0
    best_score: float = -math.inf
    best_weights: dict[str, torch.Tensor] = field(default_factory=dict)


def updates_per_epoch(examples: int, settings: TrainingSettings, accumulation: int = 1) -> int:
    """One pass over the examples, or as many more as a small data set needs to reach `min_updates`."""
    return math.ceil(max(examples / (settings.batch_size * accumulation), settings.min_updates / settings.epochs))


def fit(
    name: str,
    model: torch.nn.Module,
    objective: Objective,
    validate: Callable[[], float] | None,
    settings: TrainingSettings,
    seed: int,
    regime: Regime = _USUAL,
    last_epoch: int | None = None,
) -> Curves:
    """Trains `model` in place, on its device, and leaves it at the epoch that `validate` scored highest.

    Without `validate` the last epoch stays. `last_epoch` stops the same schedule early. Returns one row per epoch.
    """
    device = next(model.parameters()).device
    kind = GraphUpdater if regime.captured and can_capture(device) else Updater
    updater, checkpoint = kind(model, objective, settings.weight_decay), Checkpoint(name)
    torch.manual_seed(seed + ranks.own() * _RANK_SEED_GAP)  # dropout
    history = _History()
    if saved := checkpoint.load():
        history = _restore(saved, model, updater)
        log.info("Training %s carries on after epoch %d of %d.", name, len(history.curves), settings.epochs)
    per_epoch = updates_per_epoch(objective.examples_per_epoch, settings, regime.accumulation)
    if (per_epoch - 1) * settings.batch_size * regime.accumulation >= objective.examples_per_epoch and not saved:
        log.info("The data is small, so %s trains for its min_updates (%d).", name, settings.min_updates)
    epochs = range(len(history.curves), last_epoch or settings.epochs)
    with progress(f"Training {name}", len(epochs) * per_epoch) as advance:
        for epoch in epochs:
            model.train()
            numbers = range(epoch * per_epoch, (epoch + 1) * per_epoch)
            row = {"epoch": epoch + 1} | _run_epoch(name, updater, numbers, settings, seed, regime, advance)
            model.eval()
            if validate:
                with torch.no_grad():
                    row["held_out"] = score = ranks.from_each(validate())[0]  # all ranks must choose alike
                if score >= history.best_score:
                    history.best_epoch, history.best_score = epoch + 1, score
                    history.best_weights = {key: value.clone() for key, value in model.state_dict().items()}
            history.curves.append(row)
            state = _state(history, model, updater)
            if ranks.own() == 0:
                checkpoint.save(state)
    model.eval()
    if history.best_weights:
        model.load_state_dict(history.best_weights)
        kept = history.best_epoch, settings.epochs, history.best_score
        log.info("Trained %s; kept epoch %d of %d (held-out score %.3f).", name, *kept)
    return history.curves


def rate_share(step: int, total: int, warm_up_share: float, *, decays: bool = True) -> float:
    """A straight rise, and then half a cosine down to zero."""
    warm_up = round(total * warm_up_share)
    if step < warm_up:
        return (step + 1) / warm_up
    return 0.5 + 0.5 * math.cos(math.pi * (step - warm_up) / (total - warm_up)) if decays else 1.0


def _run_epoch(
    name: str, updater: Updater, numbers: range, settings: TrainingSettings, seed: int, regime: Regime, advance: Advance
) -> dict[str, float]:
    total, parts = settings.epochs * len(numbers), regime.accumulation
    sums: Terms = {}
    for number in numbers:
        steps = [Step(number * parts + part, total * parts, settings.batch_size, seed) for part in range(parts)]
        rate = settings.learning_rate * rate_share(number, total, settings.warm_up_share, decays=regime.decays)
        sums = {key: sums.get(key, 0) + term for key, term in updater.update(steps, rate).items()}
        looks = sums["loss"].is_cpu or number % _UPDATES_BETWEEN_LOOKS == 0 or number == numbers[-1]
        if looks and not sums["loss"].isfinite():
            shown = ", ".join(f"{key} {term.item():.3g}" for key, term in sums.items() if key != "loss")
            raise InputError(name, f"the loss is not finite at step {number + 1} ({shown})", "Lower its learning_rate.")
        regime.after_update()
        advance(1)
    return {key: value.item() / len(numbers) for key, value in sums.items()}


def _state(history: _History, model: torch.nn.Module, updater: Updater) -> dict[str, Any]:
    device = next(model.parameters()).device
    random = [torch.get_rng_state(), *([torch.cuda.get_rng_state(device)] if device.type == "cuda" else [])]
    return {
        "history": vars(history),
        "model": model.state_dict(),
        "moments": updater.optimizer.state_dict()["state"],
        "scaler": updater.scaler.state_dict(),
        "random": ranks.from_each(random),
    }


def _restore(saved: dict[str, Any], model: torch.nn.Module, updater: Updater) -> _History:
    """The device and the number of processes may have changed; then the result is no longer exactly the same."""
    device = next(model.parameters()).device
    model.load_state_dict(saved["model"])
    updater.optimizer.load_state_dict(updater.optimizer.state_dict() | {"state": saved["moments"]})
    if saved["scaler"]:
        updater.scaler.load_state_dict(saved["scaler"])
    if len(saved["random"]) == ranks.count():
        on_cpu, *on_gpu = saved["random"][ranks.own()]
        torch.set_rng_state(on_cpu)
        if on_gpu and device.type == "cuda":
            torch.cuda.set_rng_state(on_gpu[0], device)
    return _History(**saved["history"])
