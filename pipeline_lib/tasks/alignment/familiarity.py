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
_KEPT_VIEWS, _DIRECTIONS = 150, 20
_LEAST_TEXT_LIKENESS = 0.25
_STRANGER = 1.5  # times what nine in ten training views leave unexplained


@dataclass(frozen=True)
class Familiarity:
    """A sample of what a model was trained on."""

    texts: np.ndarray
    """(steps, text_dim) unit vectors."""

    views: np.ndarray
    """(views, dim): each view's mean features."""

    take_of_view: np.ndarray
    std: np.ndarray
    """(dim,): of the rows."""

    @classmethod
    def of(cls, corpus: Corpus, texts: np.ndarray) -> Self:
        """`texts` are the vectors of the corpus's step names."""
        takes, views = np.nonzero(corpus.covered[..., 1] > corpus.covered[..., 0])
        drawn = np.random.default_rng(0).permutation(len(takes))[:_KEPT_VIEWS]
        moments = []
        for take, view in zip(takes[drawn], views[drawn], strict=True):
            rows = corpus.row_of[slice(*corpus.first_moment[take : take + 2]), view]
            own = corpus.features[rows[rows >= 0]].astype(np.float32)
            moments.append([own.mean(axis=0), own.var(axis=0)])
        means, variances = np.swapaxes(moments, 0, 1)
        return cls(unit(texts), means, takes[drawn], np.sqrt(means.var(axis=0) + variances.mean(axis=0)))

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
        """Whether the ways in which the training views differ explain this view's mean about as well as they explain
        each other's. One take alone gives no such measure, and every video passes.
        """
        folds = np.unique(self.take_of_view, return_inverse=True)[1] % 10
        if not folds.any():
            return True
        scale = self.std + 0.01 * self.std.mean() + 1e-6
        known = self.views / scale
        usual = np.concatenate([_unexplained(known[folds == fold], known[folds != fold]) for fold in np.unique(folds)])
        return bool(
            _unexplained(features.mean(axis=0, dtype=np.float32) / scale, known) <= _STRANGER * np.quantile(usual, 0.9)
        )


def _unexplained(vectors: np.ndarray, known: np.ndarray) -> np.ndarray:
    """The length of what is left of each vector beyond the principal directions of the known ones."""
    centre = known.mean(axis=0)
    directions = np.linalg.svd(known - centre, full_matrices=False)[2][: min(_DIRECTIONS, min(known.shape) // 2)]
    return np.linalg.norm(vectors - centre - (vectors - centre) @ directions.T @ directions, axis=-1)
