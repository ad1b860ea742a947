"""Inference in batches that shrink when the device runs out of memory."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import torch

from pipeline_lib.runtime.errors import InputError
from pipeline_lib.runtime.progress import log

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass
class Batcher:
    size: int
    """It stays small once it has shrunk."""

    def map(
        self, run: Callable[[Sequence[Item]], Result], items: Sequence[Item]
    ) -> Iterator[tuple[Sequence[Item], Result]]:
        """Yields each batch with its result. `run` must have no effect when it fails, as it is tried again."""
        start = 0
        while start < len(items):
            batch = items[start : start + self.size]
            try:
                result = run(batch)
            except torch.OutOfMemoryError:
                pass  # until this block ends, the error holds on to the tensors that filled the device
            else:
                start += len(batch)
                yield batch, result
                continue
            if len(batch) == 1:
                remedy = "Free the GPU, choose a smaller model or input size, or set it to cpu."
                raise InputError("machine.device", "it runs out of memory on a single input", remedy)
            torch.cuda.empty_cache()
            self.size = len(batch) // 2
            log.warning("The device ran out of memory, so batches now hold %d.", self.size)
