"""A table of texts and their vectors, which remembers how they were made."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa

from pipeline_lib.storage.schemas import TEXT_VECTORS
from pipeline_lib.storage.tables import read_table, write_table

LIBRARY = "library"
"""A key of the recipe, which vectors from transformers alone do not have."""

_RECIPE = b"crossview.recipe"


@dataclass(frozen=True)
class TextVectors:
    texts: list[str]
    vectors: np.ndarray
    """(texts, dim) float32."""

    recipe: dict[str, Any]

    @classmethod
    def empty(cls) -> Self:
        return cls([], np.zeros((0, 0), np.float32), {})

    @classmethod
    def read(cls, path: Path) -> Self:
        table = read_table(path, TEXT_VECTORS)
        if not len(table):
            return cls.empty()
        vectors = table["vector"].combine_chunks().flatten().to_numpy().reshape(len(table), -1).copy()
        return cls(table["text"].to_pylist(), vectors, json.loads(table.schema.metadata[_RECIPE]))

    def of(self, texts: list[str]) -> np.ndarray:
        """The (texts, dim) vectors of these texts."""
        rows = {text: row for row, text in enumerate(self.texts)}
        return self.vectors[[rows[text] for text in texts]]

    def write(self, path: Path) -> None:
        offsets = np.arange(len(self.texts) + 1, dtype=np.int32) * self.vectors.shape[1]
        column = pa.ListArray.from_arrays(offsets, self.vectors.astype(np.float32).ravel())
        schema = TEXT_VECTORS.with_metadata(TEXT_VECTORS.metadata | {_RECIPE: json.dumps(self.recipe)})
        write_table(path, pa.table({"text": pa.array(self.texts, pa.string()), "vector": column}), schema)
