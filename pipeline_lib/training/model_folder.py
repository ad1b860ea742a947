"""A trained model on disk: `weights.safetensors` beside a versioned `model.json`. Nothing is pickled."""

import csv
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from pipeline_lib.runtime.errors import InputError
from pipeline_lib.storage.files import LEFT_OUT, atomic_path, write_json
from pipeline_lib.storage.tables import refuse_newer

if TYPE_CHECKING:
    import torch

VERSION = 1

Model = TypeVar("Model", bound="torch.nn.Module")

_DESCRIPTION, _WEIGHTS = "model.json", "weights.safetensors"


def save_model(folder: Path, model: "torch.nn.Module", task: str, description: dict[str, Any]) -> None:
    from safetensors.torch import save

    with atomic_path(folder / _WEIGHTS) as partial:
        partial.write_bytes(save({key: value.cpu().contiguous() for key, value in model.state_dict().items()}))
    write_json(folder / _DESCRIPTION, {"format_version": VERSION, "task": task, **description})


def holds_model(folder: Path) -> bool:
    return (folder / _DESCRIPTION).is_file()


def load_model(folder: Path, task: str, build: Callable[[dict[str, Any]], Model]) -> Model:
    """`build` makes the model from its description. It is returned with its weights, in evaluation mode."""
    from safetensors import SafetensorError
    from safetensors.torch import load_file

    description, remedy = _read_description(folder, task), "Copy the model's whole folder again."
    try:
        model = build(description)
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(folder / _DESCRIPTION, f"it does not describe a model ({error})", remedy) from error
    try:
        model.load_state_dict(load_file(folder / _WEIGHTS))
    except (OSError, RuntimeError, SafetensorError) as error:
        raise InputError(
            folder / _WEIGHTS, f"it is missing or damaged, or does not fit {_DESCRIPTION}", remedy
        ) from error
    return model.eval()


def _read_description(folder: Path, task: str) -> dict[str, Any]:
    remedy = f"Name a model's folder under data/models/{task}, which `dvc repro` writes."
    if (folder / LEFT_OUT).is_file():
        reason = (folder / LEFT_OUT).read_text(encoding="utf-8")
        raise InputError(folder, f"this model was not trained: {reason}", "Choose another, or train it.")
    try:
        description = json.loads((folder / _DESCRIPTION).read_bytes())
        version, found = description["format_version"], description["task"]
    except (OSError, KeyError, TypeError, ValueError) as error:
        raise InputError(folder, f"it has no readable {_DESCRIPTION}", remedy) from error
    refuse_newer(folder, version, VERSION)
    if found != task:
        raise InputError(folder, f"it is a model for {found}, not for {task}", remedy)
    return description


def write_curves(path: Path, curves: Sequence[dict[str, float]]) -> None:
    """For `dvc plots`. A model that was not trained gets one row, as DVC cannot plot an empty file."""
    rows: Sequence[dict[str, Any]] = curves or [{"epoch": 0}]
    columns = list(dict.fromkeys(["epoch", "loss", "held_out", *(key for row in rows for key in row)]))
    with atomic_path(path) as partial, partial.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, columns, lineterminator="\n")
        writer.writeheader()
        writer.writerows({key: f"{value:.6g}" for key, value in row.items()} for row in rows)
