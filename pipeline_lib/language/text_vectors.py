"""Embedding each distinct text once."""

from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from pipeline_lib.language.settings import TextSettings
from pipeline_lib.runtime.errors import InputError
from pipeline_lib.runtime.hub import locate_model, same_model
from pipeline_lib.runtime.machine import MachineSettings
from pipeline_lib.storage.vectors import TextVectors


def embed_texts(
    texts: Iterable[str], settings: TextSettings, machine: MachineSettings, models_base: Path
) -> TextVectors:
    distinct = sorted(set(texts))
    if not distinct:
        return TextVectors.empty()
    from pipeline_lib.language.text_encoder import TextEncoder
    from pipeline_lib.runtime.devices import choose_device

    files = locate_model(settings.encoder, models_base)
    encoder = TextEncoder(files, choose_device(machine.device), settings.max_tokens)
    recipe = asdict(settings) | {"revision": files.revision}
    return TextVectors(distinct, encoder.embed(distinct, machine.batch_size), recipe)


def embed_like(texts: list[str], recipe: dict[str, Any], trained: Path, machine: MachineSettings) -> np.ndarray:
    """New texts, for the model in the folder `trained`, whose own were embedded by `recipe`."""
    from pipeline_lib.language.text_encoder import TextEncoder
    from pipeline_lib.runtime.devices import choose_device

    if "encoder" not in recipe:
        cause = "it was trained on ready-made text vectors, which only their maker can compute"
        raise InputError(trained, cause, "Train it with text.encoder.")
    files = same_model(recipe["encoder"], recipe["revision"], trained)
    return TextEncoder(files, choose_device(machine.device), recipe["max_tokens"]).embed(texts, machine.batch_size)
