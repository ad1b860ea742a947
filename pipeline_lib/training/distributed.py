"""Training in several processes. Each draws the same batch, and runs the model on its own part of it.

Outputs are gathered before any loss is taken. So a contrastive loss sees the whole batch, padding is counted
as in one process, and the gradients are one process's too.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from torch import distributed as dist

Outputs = TypeVar("Outputs", torch.Tensor, tuple[torch.Tensor, torch.Tensor])


def world_size() -> int:
    """The number of processes that train together."""
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def rank() -> int:
    """This process's number among them, from 0."""
    return dist.get_rank() if world_size() > 1 else 0


def gather_forward(run: Callable[..., Outputs], *inputs: Any) -> Outputs:
    """Gives `run(*inputs)`, with each process running its own part of the batch.

    Inputs and outputs have the batch first, and `run` must treat each example alone.
    """
    if world_size() == 1:
        return run(*inputs)
    size = len(inputs[0])
    part = -(-size // world_size())
    # Every rank needs a part of one size, so the last example fills the end. Its copies get no gradient.
    rows = torch.arange(rank() * part, (rank() + 1) * part).clamp(max=size - 1).numpy()
    outputs = run(*(each[rows] for each in inputs))
    if isinstance(outputs, torch.Tensor):
        return _Gather.apply(outputs)[:size]
    return _Gather.apply(outputs[0])[:size], _Gather.apply(outputs[1])[:size]


class _Gather(torch.autograd.Function):
    """An all-gather along the batch that gradients flow back through."""

    @staticmethod
    def forward(context: Any, part: torch.Tensor) -> torch.Tensor:
        parts = [torch.empty_like(part, memory_format=torch.contiguous_format) for _ in range(world_size())]
        dist.all_gather(parts, part.contiguous())
        return torch.cat(parts)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> torch.Tensor:
        """Summed over the ranks, since what follows a gather may itself be shared out. Averaging then undoes it."""
        total = gradient.contiguous().clone()
        dist.all_reduce(total)
        return total.chunk(world_size())[rank()]


def average_gradients(parameters: Sequence[torch.Tensor]) -> None:
    """Replaces each gradient by its mean over the processes."""
    gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
    if world_size() > 1 and gradients:
        flat = torch.cat([gradient.flatten() for gradient in gradients])
        dist.all_reduce(flat)
        for gradient, total in zip(gradients, flat.split([each.numel() for each in gradients]), strict=True):
            gradient.copy_(total.view(gradient.shape) / world_size())


@contextmanager
def main_process_first() -> Iterator[None]:
    """Runs the block in the first process before the others, which then find its work in the store."""
    if rank():
        dist.barrier()
    yield
    if world_size() > 1 and not rank():
        dist.barrier()


def all_gather_object(value: Any) -> list[Any]:
    """Every process's `value`, in their order."""
    if world_size() == 1:
        return [value]
    values = [None] * world_size()
    dist.all_gather_object(values, value)
    return values
