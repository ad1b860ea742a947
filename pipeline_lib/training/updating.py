"""One update of a model's weights."""

from collections.abc import Callable, Sequence
from functools import partial

import torch

from pipeline_lib.runtime.devices import inference_dtype, mixed_precision
from pipeline_lib.training import ranks
from pipeline_lib.training.objective import Objective, Step, Terms

_MAX_GRADIENT_NORM = 1.0


class Updater:
    def __init__(self, model: torch.nn.Module, objective: Objective, weight_decay: float) -> None:
        self._objective, self._device = objective, next(model.parameters()).device
        self._trained = trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
        groups = [
            {"params": [parameter for parameter in trained if parameter.ndim > 1], "weight_decay": weight_decay},
            {"params": [parameter for parameter in trained if parameter.ndim <= 1], "weight_decay": 0.0},
        ]
        self.optimizer = torch.optim.AdamW(groups, fused=True)
        self.scaler = torch.amp.GradScaler("cuda", enabled=inference_dtype(self._device) == torch.float16)

    def update(self, steps: Sequence[Step], learning_rate: float) -> Terms:
        """Returns the terms and their weighted sum, `loss`, as means over the batches."""
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate
        self.optimizer.zero_grad()
        parts = [self._backward(partial(self._objective.losses, step), len(steps)) for step in steps]
        terms = parts[0] if len(parts) == 1 else {key: torch.stack([p[key] for p in parts]).mean() for key in parts[0]}
        # On a GPU, asking would stall the queue. There the loop looks at its running sums.
        if self._device.type != "cpu" or terms["loss"].isfinite():
            self._descend()
        return terms

    def _backward(self, losses: Callable[[], Terms], batches: int) -> Terms:
        with mixed_precision(self._device):
            terms = losses()
        loss = torch.stack([self._objective.weights.get(key, 1.0) * term for key, term in terms.items()]).sum()
        self.scaler.scale(loss / batches).backward()
        return {key: term.detach() for key, term in {"loss": loss, **terms}.items()}

    def _descend(self) -> None:
        ranks.average_gradients(self._trained)
        self.scaler.unscale_(self.optimizer)
        torch.nn.utils.clip_grad_norm_(self._trained, _MAX_GRADIENT_NORM)
        self.scaler.step(self.optimizer)
        self.scaler.update()
