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
from pipeline_lib.storage.vectors import LIBRARY, TextVectors


def embed_texts(
    texts: Iterable[str], settings: TextSettings, machine: MachineSettings, models_base: Path, *, plain: bool = False
) -> TextVectors:
    """Embeds each distinct text. `plain` keeps to transformers alone, as a model that was trained so needs."""
    distinct = sorted(set(texts))
    if not distinct:
        return TextVectors.empty()
    from pipeline_lib.language.text_encoder import TextEncoder
    from pipeline_lib.runtime.devices import choose_device

    files = locate_model(settings.encoder, models_base)
    recipe = asdict(settings) | {"revision": files.revision}
    if (files.folder / "modules.json").is_file() and not plain:
        recipe[LIBRARY] = "sentence-transformers"
    encoder = TextEncoder(files, choose_device(machine.device), settings.max_tokens, plain=LIBRARY not in recipe)
    return TextVectors(distinct, encoder.embed(distinct, machine.batch_size), recipe)


def embed_like(texts: list[str], recipe: dict[str, Any], trained: Path, machine: MachineSettings) -> np.ndarray:
    """Embeds new texts for the model in the folder `trained`, as its own were by `recipe`."""
    from pipeline_lib.language.text_encoder import TextEncoder
    from pipeline_lib.runtime.devices import choose_device

    if "encoder" not in recipe:
        cause = "it was trained on ready-made text vectors, which only their maker can compute"
        raise InputError(trained, cause, "Train it with text.encoder.")
    files = same_model(recipe["encoder"], recipe["revision"], trained)
    encoder = TextEncoder(files, choose_device(machine.device), recipe["max_tokens"], plain=LIBRARY not in recipe)
    return encoder.embed(texts, machine.batch_size)
