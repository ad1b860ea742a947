"""Training in several processes. Each draws the same batch, and runs the model on its own part of it.

Outputs are gathered before any loss is taken. So a contrastive loss sees the whole batch, padding is counted
as in one process, and the gradients are one process's too.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from torch import distributed

Outputs = TypeVar("Outputs", torch.Tensor, tuple[torch.Tensor, torch.Tensor])


def count() -> int:
    return distributed.get_world_size() if distributed.is_available() and distributed.is_initialized() else 1


def own() -> int:
    return distributed.get_rank() if count() > 1 else 0


def shared(run: Callable[..., Outputs], *inputs: Any) -> Outputs:
    """`run(*inputs)`, for inputs and outputs that have the batch first, and a `run` that treats examples alone."""
    if count() == 1:
        return run(*inputs)
    size = len(inputs[0])
    part = -(-size // count())
    # Every rank needs a part of one size, so the last example fills the end. Its copies get no gradient.
    rows = torch.arange(own() * part, (own() + 1) * part).clamp(max=size - 1).numpy()
    outputs = run(*(each[rows] for each in inputs))
    if isinstance(outputs, torch.Tensor):
        return _Gather.apply(outputs)[:size]
    return _Gather.apply(outputs[0])[:size], _Gather.apply(outputs[1])[:size]


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, part: torch.Tensor) -> torch.Tensor:
        parts = [torch.empty_like(part, memory_format=torch.contiguous_format) for _ in range(count())]
        distributed.all_gather(parts, part.contiguous())
        return torch.cat(parts)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> torch.Tensor:
        """Summed over the ranks, since what follows a gather may itself be shared out. Averaging then undoes it."""
        total = gradient.contiguous().clone()
        distributed.all_reduce(total)
        return total.chunk(count())[own()]


def average_gradients(parameters: Sequence[torch.Tensor]) -> None:
    gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
    if count() > 1 and gradients:
        flat = torch.cat([gradient.flatten() for gradient in gradients])
        distributed.all_reduce(flat)
        for gradient, total in zip(gradients, flat.split([each.numel() for each in gradients]), strict=True):
            gradient.copy_(total.view(gradient.shape) / count())


@contextmanager
def first_alone() -> Iterator[None]:
    """For work that fills the store: the other ranks wait, and then find it done."""
    if own():
        distributed.barrier()
    yield
    if count() > 1 and not own():
        distributed.barrier()


def from_each(value: Any) -> list[Any]:
    if count() == 1:
        return [value]
    values = [None] * count()
    distributed.all_gather_object(values, value)
    return values
