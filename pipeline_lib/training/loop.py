"""The training loop that every model goes through."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch

from pipeline_lib.runtime.devices import inference_dtype, mixed_precision
from pipeline_lib.runtime.errors import InputError
from pipeline_lib.runtime.progress import log, progress
from pipeline_lib.training.outcomes import Curves
from pipeline_lib.training.settings import TrainingSettings

_MAX_GRADIENT_NORM = 1.0


@dataclass(frozen=True)
class Step:
    """Where training stands, and what the next batch should be drawn with."""

    number: int
    total: int
    batch_size: int
    seed: int

    def random(self, stream: int = 0) -> np.random.Generator:
        """Depends on the seed and the step alone: models that draw more from one stream see the same in another."""
        return np.random.default_rng([self.seed, self.number, stream])


class Objective(Protocol):
    @property
    def examples_per_epoch(self) -> int: ...

    @property
    def weights(self) -> dict[str, float]:
        """Of the loss terms. One that is not listed counts once."""

    def losses(self, step: Step) -> dict[str, torch.Tensor]:
        """Draws a batch, runs the model, and returns named, unweighted terms."""


def fit(
    name: str,
    model: torch.nn.Module,
    objective: Objective,
    validate: Callable[[], float] | None,
    settings: TrainingSettings,
    seed: int,
) -> Curves:
    """Trains `model` in place, on its device, and leaves it at the epoch that `validate` scored highest.

    Without `validate` the last epoch stays. Returns one row per epoch.
    """
    device = next(model.parameters()).device
    steps_per_epoch = math.ceil(objective.examples_per_epoch / settings.batch_size)
    total = settings.epochs * steps_per_epoch
    optimizer = _adamw(model, settings)
    scaler = torch.amp.GradScaler("cuda", enabled=inference_dtype(device) == torch.float16)
    torch.manual_seed(seed)  # dropout
    curves: Curves = []
    best: tuple[float, int, dict[str, torch.Tensor]] | None = None
    with progress(f"Training {name}", total) as advance:
        for epoch in range(settings.epochs):
            model.train()
            sums: dict[str, torch.Tensor] = defaultdict(lambda: torch.zeros((), device=device))
            for number in range(epoch * steps_per_epoch, (epoch + 1) * steps_per_epoch):
                with mixed_precision(device):
                    terms = objective.losses(Step(number, total, settings.batch_size, seed))
                loss = torch.stack([objective.weights.get(key, 1.0) * term for key, term in terms.items()]).sum()
                if not torch.isfinite(loss):
                    raise _diverged(name, number, terms)
                for group in optimizer.param_groups:
                    group["lr"] = settings.learning_rate * rate_share(number, total, settings.warm_up_share)
                optimizer.zero_grad()
                scaler.scale(loss).backward()
                scaler.unscale_(optimizer)
                torch.nn.utils.clip_grad_norm_(model.parameters(), _MAX_GRADIENT_NORM)
                scaler.step(optimizer)
                scaler.update()
                for key, term in {"loss": loss, **terms}.items():
                    sums[key] += term.detach()
                advance(1)
            model.eval()
            curves.append({"epoch": epoch + 1} | {key: value.item() / steps_per_epoch for key, value in sums.items()})
            if validate:
                with torch.no_grad():
                    curves[-1]["held_out"] = score = validate()
                if best is None or score >= best[0]:
                    best = (score, epoch + 1, {key: value.clone() for key, value in model.state_dict().items()})
    if best:
        model.load_state_dict(best[2])
        log.info("Trained %s; kept epoch %d of %d (held-out score %.3f).", name, best[1], settings.epochs, best[0])
    return curves


def rate_share(step: int, total: int, warm_up_share: float) -> float:
    """A straight rise, and then half a cosine down to zero."""
    warm_up = round(total * warm_up_share)
    if step < warm_up:
        return (step + 1) / warm_up
    return 0.5 + 0.5 * math.cos(math.pi * (step - warm_up) / (total - warm_up))


def _adamw(model: torch.nn.Module, settings: TrainingSettings) -> torch.optim.AdamW:
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    groups = [
        {"params": [parameter for parameter in trained if parameter.ndim > 1], "weight_decay": settings.weight_decay},
        {"params": [parameter for parameter in trained if parameter.ndim <= 1], "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, fused=True)


def _diverged(name: str, step: int, terms: dict[str, torch.Tensor]) -> InputError:
    shown = ", ".join(f"{key} {term.item():.3g}" for key, term in terms.items())
    return InputError(name, f"the loss is not finite at step {step + 1} ({shown})", "Lower its learning_rate.")
