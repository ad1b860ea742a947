"""What the training loop asks of a model's method."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np
import torch

Terms = dict[str, torch.Tensor]


@dataclass(frozen=True)
class Step:
    """Where training stands, counted in batches, and what the next one should be drawn with."""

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

    def losses(self, step: Step) -> Terms:
        """Draws a batch, runs the model through `ranks.shared`, and returns named, unweighted terms."""


@runtime_checkable
class Capturable(Protocol):
    """An objective whose work on the device can be recorded once, as a CUDA graph, and replayed."""

    def draw(self, step: Step, *, padded: bool) -> dict[str, np.ndarray]:
        """All the host's part. `padded` batches come in only a few shapes."""

    def terms(self, batch: dict[str, torch.Tensor]) -> Terms:
        """All the device's part. It never waits for a value."""


@dataclass(frozen=True, kw_only=True)
class Regime:
    accumulation: int = 1
    """Batches whose gradients make one update."""

    decays: bool = True
    """False holds the learning rate after the warm-up."""

    after_update: Callable[[], None] = lambda: None
    captured: bool = False
    """Whether to replay a `Capturable` objective as a CUDA graph, on a GPU that allows it."""
