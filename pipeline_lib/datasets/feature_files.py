"""Ready-made features: one matrix per video, as `.npy` or `.pt`. Neither may run code when it is opened."""

from pathlib import Path
from typing import Any

import numpy as np

from pipeline_lib.runtime.errors import InputError
from pipeline_lib.storage.vectors import TextVectors

FEATURE_SUFFIXES = frozenset({".npy", ".pt", ".pth"})
MAX_DIM = 65_536


def load_matrix(path: Path) -> np.ndarray:
    """Loads (rows, dim) features, memory-mapped where the format allows. Extra axes of length one are dropped."""
    remedy = "Save one plain array of shape (rows, dim) with numpy.save or torch.save."
    try:
        matrix = np.load(path, mmap_mode="r") if path.suffix.lower() == ".npy" else _load_tensor(path)
    except Exception as error:  # both libraries raise many types for a damaged or pickled file
        raise InputError(path, f"it is not one plain array ({type(error).__name__})", remedy) from error
    if not isinstance(matrix, np.ndarray) or matrix.dtype.kind not in "fiu":
        raise InputError(path, "it is not one plain array of numbers", remedy)
    while matrix.ndim > 2 and 1 in matrix.shape:
        matrix = matrix.squeeze(matrix.shape.index(1))
    if matrix.ndim != 2 or 0 in matrix.shape or matrix.shape[1] > MAX_DIM:
        raise InputError(path, f"its shape is {matrix.shape}, not (rows, up to {MAX_DIM:,} values)", remedy)
    return matrix


def load_step_text(path: Path, labels: set[str]) -> TextVectors:
    """The vectors of these step names, from an `.npz` or a `.pt` dictionary keyed by name."""
    remedy = "Save one vector per step name: numpy.savez(path, **vectors), or torch.save(vectors, path)."
    try:
        loaded = np.load(path) if path.suffix.lower() == ".npz" else _load_tensor(path)
        by_name = {" ".join(name.split()): np.asarray(loaded[name], np.float32).squeeze() for name in loaded}
    except Exception as error:  # as in load_matrix
        raise InputError(path, f"it is not a set of named vectors ({type(error).__name__})", remedy) from error
    texts = sorted(labels)
    if missing := [text for text in texts if " ".join(text.split()) not in by_name]:
        raise InputError(path, f"it lacks {len(missing)} of the step names, such as {missing[0]!r}", remedy)
    vectors = [by_name[" ".join(text.split())] for text in texts]
    if not all(vector.shape == (vectors[0].size,) and np.isfinite(vector).all() for vector in vectors):
        raise InputError(path, "its vectors differ in length, or are not finite", remedy)
    return TextVectors(texts, np.stack(vectors), {"supplied": True}) if texts else TextVectors.empty()


def _load_tensor(path: Path) -> Any:
    """A tensor, or a dictionary of them, as numpy arrays."""
    import zipfile

    import torch

    def plain(value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        return (value.float() if value.dtype == torch.bfloat16 else value).detach().numpy()

    loaded = torch.load(path, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    return {name: plain(value) for name, value in loaded.items()} if isinstance(loaded, dict) else plain(loaded)
