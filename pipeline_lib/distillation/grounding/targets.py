"""Section 3.2: the frozen features that each second of a window is drawn to, and pushed from."""

from dataclasses import dataclass

import numpy as np

from pipeline_lib.distillation.curriculum import Phase, negative_ranks, positive_ranks
from pipeline_lib.distillation.grounding.windows import Windows
from pipeline_lib.distillation.settings import CurriculumSettings
from pipeline_lib.training.corpus import Corpus


@dataclass(frozen=True)
class TargetChooser:
    corpus: Corpus
    text: np.ndarray | None
    """(labels, dim) unit vectors in the features' own space. Without them, the other step is drawn at random."""

    settings: CurriculumSettings

    def rows(self, windows: Windows, phase: Phase, random: np.random.Generator) -> np.ndarray:
        """(batch, seconds, 3) rows of `corpus.features`: positive, view negative, time negative; -1 for none."""
        corpus, settings, moments = self.corpus, self.settings, windows.moments
        rank = corpus.rank_of[moments, windows.view[:, None]]
        view_at = corpus.view_at[moments]
        ranked = (view_at >= 0).sum(axis=2)
        has_ego = corpus.is_ego[windows.take[:, None], view_at[..., 0]] & (ranked > 0)

        def row_at(ranks: np.ndarray) -> np.ndarray:
            view = np.take_along_axis(view_at, ranks.clip(min=0)[..., None], axis=2)[..., 0]
            return np.where(ranks >= 0, corpus.row_of[moments, view], -1)

        positive = positive_ranks(rank, ranked, has_ego, phase, settings)
        rows = np.full((*moments.shape, 3), -1)
        rows[..., 0] = row_at(positive)
        if settings.view_negative:
            rows[..., 1] = row_at(negative_ranks(rank, positive, ranked, settings))
        if settings.time_negative:
            by_ego = has_ego & (settings.step_chosen_by == "ego")
            judges = np.where(by_ego, row_at(np.zeros_like(rank)), windows.rows)
            rows[..., 2] = self._time_negatives(windows, judges, random)
        return np.where(windows.valid[..., None], rows, -1)

    def _time_negatives(self, windows: Windows, judges: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Equation 5: a second of the same view, from the step least like this one, and never its own step."""
        inside = windows.inside_steps()  # (batch, queries, seconds)
        own = windows.inside_namesakes().swapaxes(1, 2)
        allowed = inside.swapaxes(1, 2).any(axis=1, keepdims=True) & ~own
        if self.text is None:
            likeness = random.random(allowed.shape)
        else:  # a second's own length does not change which step is least like it
            likeness = self.corpus.features[judges].astype(np.float32) @ self.text[windows.labels].swapaxes(1, 2)
        step = np.where(allowed, likeness, np.inf).argmin(axis=2)
        candidates = np.take_along_axis(inside, step[..., None], axis=1) & allowed.any(axis=2, keepdims=True)
        if self.settings.lone_step == "outside":
            background = windows.valid & ~inside.any(axis=1)
            candidates |= ~allowed.any(axis=2, keepdims=True) & background[:, None]
        counts = candidates.cumsum(axis=2, dtype=np.int16)
        drawn = (counts > (random.random(step.shape) * counts[..., -1])[..., None]).argmax(axis=2)
        return np.where(counts[..., -1] > 0, np.take_along_axis(windows.rows, drawn, axis=1), -1)
