"""Choosing a torch device, and moving data to it."""

import numpy as np
import torch

from pipeline_lib.runtime.errors import InputError


def inference_devices(name: str) -> list[str]:
    """All that `machine.device` names: `auto` and `cuda` are every GPU."""
    if name in ("auto", "cuda") and torch.cuda.device_count() > 1:
        return [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    return [str(choose_device(each.strip())) for each in name.split(",")]


def choose_device(name: str) -> torch.device:
    """The first that `machine.device` names."""
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    device = torch.device(name.partition(",")[0])
    missing_gpu = device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count()
    if missing_gpu or (device.type == "mps" and not torch.backends.mps.is_available()):
        raise InputError("machine.device", f"torch finds no device {name}", "Set it to auto or cpu.")
    return device


def inference_dtype(device: torch.device) -> torch.dtype:
    """Half precision on CUDA: bfloat16, which cannot overflow, where the card has it."""
    if device.type != "cuda":
        return torch.float32
    return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16


def mixed_precision(device: torch.device) -> torch.autocast:
    if device.type != "cuda":
        return torch.autocast("cpu", enabled=False)
    return torch.autocast("cuda", dtype=inference_dtype(device), cache_enabled=False)  # a CUDA graph allows no cache


def upload(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """On CUDA the copy goes through pinned memory, so that it overlaps with the work before it."""
    tensor = torch.from_numpy(array)
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)
