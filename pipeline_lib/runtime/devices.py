"""Choosing a torch device, and giving it no more data than fits."""

import functools
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch

from pipeline_lib.runtime.errors import InputError
from pipeline_lib.runtime.progress import log, sized

Item = TypeVar("Item")
Result = TypeVar("Result")
_SHARE_OF_FREE_MEMORY = 0.5


def inference_devices(name: str) -> list[str]:
    """Lists the devices that `machine.device` names. `auto` and `cuda` are every GPU."""
    if name in ("auto", "cuda") and torch.cuda.device_count() > 1:
        return [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    return [str(choose_device(each.strip())) for each in name.split(",")]


def choose_device(name: str) -> torch.device:
    """The first device that `machine.device` names."""
    if name == "auto":
        if torch.cuda.is_available():
            return torch.device("cuda")
        _warn_of_an_unused_gpu()
        return torch.device("cpu")
    device = torch.device(name.partition(",")[0])
    missing_gpu = device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count()
    if missing_gpu or (device.type == "mps" and not torch.backends.mps.is_available()):
        raise InputError("machine.device", f"torch finds no device {name}", "Set it to auto or cpu.")
    return device


@functools.cache
def _warn_of_an_unused_gpu() -> None:
    """Says once that `auto` falls to the CPU on a machine that has NVIDIA's driver, unless its GPUs were hidden."""
    if shutil.which("nvidia-smi") is None or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return
    needs = f"needs a driver for CUDA {torch.version.cuda}" if torch.version.cuda else "was built without CUDA"
    log.warning(
        "This machine has an NVIDIA driver, but torch finds no GPU, so the CPU is used. This torch %s. Update the "
        "driver, or install the torch that pytorch.org lists for the CUDA version that `nvidia-smi` shows. Setting "
        "machine.device to cpu ends this warning.",
        needs,
    )


def inference_dtype(device: torch.device) -> torch.dtype:
    """Half precision on CUDA: bfloat16, which cannot overflow, where the card has it."""
    if device.type != "cuda":
        return torch.float32
    return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16


def mixed_precision(device: torch.device) -> torch.autocast:
    """A context with half precision on CUDA, which does nothing elsewhere."""
    if device.type != "cuda":
        return torch.autocast("cpu", enabled=False)
    return torch.autocast("cuda", dtype=inference_dtype(device), cache_enabled=False)  # a CUDA graph allows no cache


def to_device(array: np.ndarray | torch.Tensor, device: torch.device) -> torch.Tensor:
    """Moves an array to a device. On CUDA it goes through pinned memory, so that it overlaps with earlier work."""
    tensor = torch.as_tensor(array)
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def batch_to_device(batch: Any, device: torch.device) -> Any:
    """Moves a named tuple of tensors, which may also hold None and further such tuples."""
    if isinstance(batch, tuple):
        return type(batch)(*(batch_to_device(part, device) for part in batch))
    return None if batch is None else to_device(batch, device)


def batch_tensors(batch: Any) -> list[torch.Tensor]:
    """Lists the tensors of such a tuple, in a fixed order."""
    if isinstance(batch, tuple):
        return [tensor for part in batch for tensor in batch_tensors(part)]
    return [] if batch is None else [batch]


@dataclass
class Batcher:
    """Runs a function over batches, which shrink when the device runs out of memory."""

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


def keep_on_device(features: np.ndarray, device: torch.device) -> torch.Tensor:
    """Puts (rows, dim) features on a GPU if they fit there with room to train, and else leaves them on the disk."""
    tensor = torch.from_numpy(features)
    if device.type != "cuda":
        return tensor
    if features.nbytes > _SHARE_OF_FREE_MEMORY * torch.cuda.mem_get_info(device)[0]:
        log.info("The features (%s) do not fit on the GPU, so each batch is copied there.", sized(features.nbytes))
        return tensor
    return tensor.to(device)
