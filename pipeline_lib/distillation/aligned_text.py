"""The step names' vectors as `align` leaves them."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pipeline_lib.storage.vectors import TextVectors

STEPS_NAME = "steps.parquet"


@dataclass(frozen=True)
class AlignedText:
    vectors: np.ndarray
    """(labels, dim) unit vectors."""

    shared_space: bool
    """Whether their cosine with a second of video means anything."""

    no_step: np.ndarray | None
    """(1, dim): what seconds outside every step were drawn to, where the space was learned."""


def read_aligned_text(folder: Path, labels: list[str]) -> AlignedText:
    text = TextVectors.read(folder / STEPS_NAME)
    no_step = np.array(text.recipe["no_step"], np.float32) if text.recipe.get("no_step") else None
    return AlignedText(text.of(labels), text.recipe.get("shared_space", False), no_step)
