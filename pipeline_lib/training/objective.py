"""What the training loop asks of a model's method."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np
import torch

LossTerms = dict[str, torch.Tensor]


@dataclass(frozen=True)
class TrainingStep:
    """Where training stands, counted in batches, and what the next one should be drawn with."""

    number: int
    total: int
    batch_size: int
    seed: int

    def random(self, stream: int = 0) -> np.random.Generator:
        """This batch's random numbers. They depend on the seed, the step and the `stream` alone."""
        return np.random.default_rng([self.seed, self.number, stream])


class Objective(Protocol):
    """A model's training data and losses, as the loop needs them."""

    @property
    def examples_per_epoch(self) -> int: ...

    @property
    def weights(self) -> dict[str, float]:
        """The weights of the loss terms. One that is not listed counts once."""

    def losses(self, step: TrainingStep) -> LossTerms:
        """Draws a batch, runs the model through `ranks.shared`, and returns named, unweighted terms."""


@runtime_checkable
class Capturable(Protocol):
    """An objective whose work on the device can be recorded once, as a CUDA graph, and replayed."""

    def draw(self, step: TrainingStep, *, padded: bool) -> Any:
        """Draws a batch on the host, as a named tuple of tensors. With `padded`, batches come in only a few shapes."""

    def terms(self, batch: Any) -> LossTerms:
        """Gives the losses of a batch that is on the device. It never waits for a value."""


@dataclass(frozen=True, kw_only=True)
class LoopOptions:
    """The ways in which one model's training departs from the usual loop."""

    accumulation: int = 1
    """Batches whose gradients make one update."""

    decays: bool = True
    """False holds the learning rate after the warm-up."""

    after_update: Callable[[], None] = lambda: None
    captured: bool = False
    """Whether to replay a `Capturable` objective as a CUDA graph, on a GPU that allows it."""
