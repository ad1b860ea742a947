"""Telling when a text or a video is unlike all that a grounding model was trained on."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from pipeline_lib.geometry.poses import unit
from pipeline_lib.training.corpus import Corpus
from pipeline_lib.training.model_folder import holds_model, load_arrays, save_arrays

UNRELATED_TEXTS = ("The train left late", "Prices rose in winter", "A moon of Saturn", "She signed the treaty")
"""They show how alike an encoder makes any two texts."""

_FOLDER = "familiarity"
_KEPT_ROWS = 512
_LEAST_TEXT_LIKENESS = 0.25
_LEAST_VIDEO_SHARE = 0.75


@dataclass(frozen=True)
class Familiarity:
    """A sample of what a model was trained on."""

    texts: np.ndarray
    """(steps, text_dim) unit vectors."""

    rows: np.ndarray
    """(rows, dim) features."""

    take_of_row: np.ndarray

    @classmethod
    def of(cls, corpus: Corpus, texts: np.ndarray) -> Self:
        """`texts` are the vectors of the corpus's step names."""
        moments, views = np.nonzero(corpus.row_of >= 0)
        drawn = np.random.default_rng(0).permutation(len(moments))[:_KEPT_ROWS]
        rows = corpus.features[corpus.row_of[moments[drawn], views[drawn]]]
        return cls(unit(texts), rows, np.searchsorted(corpus.first_moment, moments[drawn], side="right"))

    def save(self, model: Path) -> None:
        save_arrays(model / _FOLDER, vars(self), _FOLDER, {})

    @classmethod
    def load(cls, model: Path) -> Self | None:
        """None for a model that keeps no sample."""
        if not holds_model(model / _FOLDER):
            return None
        return load_arrays(model / _FOLDER, _FOLDER, lambda _: None, lambda _, arrays: cls(**arrays))

    def knows_texts(self, texts: np.ndarray, unrelated: np.ndarray) -> np.ndarray:
        """Whether each text is at least a quarter of the way from an unrelated one to the nearest step name."""
        floor = (unit(unrelated) @ self.texts.T).mean()
        return (unit(texts) @ self.texts.T).max(axis=1) - floor >= _LEAST_TEXT_LIKENESS * (1 - floor)

    def knows_video(self, features: np.ndarray) -> bool:
        """Whether a view's rows come about as near to the training rows as those of one training take do to the
        others'. One take alone gives no such measure, and every video passes.
        """
        if len(np.unique(self.take_of_row)) < 2:
            return True
        sample = self.rows.astype(np.float32)
        std = sample.std(axis=0)
        own, known = (
            (rows - sample.mean(axis=0)) / (std + 0.01 * std.mean() + 1e-6)
            for rows in (features[:: -(-len(features) // _KEPT_ROWS)], sample)
        )
        usual = np.where(self.take_of_row[:, None] != self.take_of_row, unit(known) @ unit(known).T, -1).max(axis=1)
        return bool(np.median((unit(own) @ unit(known).T).max(axis=1)) >= _LEAST_VIDEO_SHARE * np.median(usual))
