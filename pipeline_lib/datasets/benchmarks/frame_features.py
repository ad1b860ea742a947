"""Per-frame feature files, as text or arrays, and which way round they are."""

import io
import re
from collections import Counter
from pathlib import Path
from typing import Literal

import numpy as np

from pipeline_lib.datasets.feature_files import load_matrix
from pipeline_lib.datasets.text_files import read_text
from pipeline_lib.runtime.errors import InputError
from pipeline_lib.storage.shards import open_shard

SUFFIXES = (".npz", ".npy", ".pt", ".txt", ".csv")
"""Where a video has several, the first is read."""

Orientation = Literal["auto", "rows", "columns"]


def read_frame_features(path: Path) -> np.ndarray:
    """Reads a feature file as it has them: (frames, dim) or (dim, frames)."""
    if (suffix := path.suffix.lower()) == ".npz":
        try:
            matrix = open_shard(path)
        except InputError as error:
            raise InputError(path, "it is not a file from `crossview embed`", "Save the array as .npy.") from error
    else:
        matrix = _from_text(path) if suffix in (".txt", ".csv") else load_matrix(path)
    with np.errstate(over="ignore"):
        matrix = np.array(matrix, np.float32)
    if not np.isfinite(matrix).all():
        cause = f"row {np.argwhere(~np.isfinite(matrix))[0, 0] + 1} holds NaN or infinity"
        raise InputError(path, cause, "Write zeros for a frame that has no features.")
    return matrix


def frames_first(
    matrices: dict[Path, np.ndarray], label_counts: dict[Path, int], orientation: Orientation
) -> dict[Path, np.ndarray]:
    """Turns every matrix to (frames, dim).

    The features' size is the one that all files share. Where two are, the labels' length decides.
    """
    first = next(iter(matrices))
    if orientation != "auto" or first.suffix.lower() == ".npz":
        dims = {Counter(each.shape[orientation != "columns"] for each in matrices.values()).most_common(1)[0][0]}
    else:
        sizes = Counter(size for each in matrices.values() for size in set(each.shape))
        dims = {size for size, count in sizes.items() if count == max(sizes.values())}
    if len(dims) > 1 and label_counts:
        gaps = {d: sum(abs(sum(matrices[p].shape) - d - n) for p, n in label_counts.items()) for d in dims}
        dims = {dim for dim, gap in gaps.items() if gap == min(gaps.values())}
    if len(dims) > 1:
        cause = f"its shape is {matrices[first].shape}, and nothing tells which axis is time"
        raise InputError(first, cause, "Give --frames-in rows or --frames-in columns.")
    [dim] = dims
    for path, matrix in matrices.items():
        if dim not in matrix.shape:
            cause = f"its shape is {matrix.shape}, and the other files have {dim} values a frame"
            raise InputError(path, cause, "Use one kind of feature.")
    turned = [each.shape[0] == dim for each in matrices.values() if each.shape != (dim, dim)]
    squares_turned = orientation == "columns" or sum(turned) > len(turned) / 2
    for path, matrix in matrices.items():
        if matrix.shape[1] != dim or (matrix.shape[0] == dim and squares_turned):
            matrices[path] = np.ascontiguousarray(matrix.T)
    return matrices


def _from_text(path: Path) -> np.ndarray:
    """Reads rows of numbers, with any usual separator and decimal mark."""
    text = read_text(path).strip()
    if not text:
        raise InputError(path, "the file is empty", "Copy it again, or remove it.")
    head = text[:4096].partition("\n")[0]
    if "." not in head and re.search(r"\d,\d", head) and re.search(r"\d(;\s*|\s+)[-\d]", head):
        text = text.replace(",", ".")  # decimal commas
    for mark in ',;"':
        text = text.replace(mark, " ") if mark in head else text
    try:  # with comments, a row that starts with a spreadsheet's #N/A would vanish
        return np.loadtxt(io.StringIO(text.replace("\N{MINUS SIGN}", "-")), np.float32, comments=None, ndmin=2)
    except ValueError as error:
        cause = f"it is not rows of numbers of one length ({str(error).partition(';')[0]})"
        raise InputError(path, cause, "Give each frame one line of numbers, with no header.") from error
