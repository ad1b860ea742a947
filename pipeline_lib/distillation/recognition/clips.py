"""Clips as a fixed number of evenly spread instants: rows of features, or frames of video."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pipeline_lib.datasets.catalog import StepClass
from pipeline_lib.training.corpus import Corpus

Reader = Callable[[np.ndarray], np.ndarray]
"""From rows of a corpus, (batch, frames), to what an encoder takes."""


@dataclass(frozen=True)
class Clips:
    take: np.ndarray
    view: np.ndarray
    span: np.ndarray
    """(clips, 2) in rows of take time."""

    def __len__(self) -> int:
        return len(self.take)

    def __getitem__(self, chosen: np.ndarray | slice) -> "Clips":
        return Clips(self.take[chosen], self.view[chosen], self.span[chosen])

    def rows(self, corpus: Corpus, frames: int, random: np.random.Generator | None = None) -> np.ndarray:
        """(clips, frames): one row from each equal part of the span, its middle unless `random` is given."""
        within = 0.5 if random is None else random.random((len(self), frames))
        times = self.span[:, :1] + (np.arange(frames) + within) / frames * np.diff(self.span)
        return corpus.row_of[corpus.moments_at(self.take, self.view, times), self.view[:, None]]


def step_clips(corpus: Corpus, *, scored_only: bool) -> tuple[Clips, np.ndarray]:
    """Every step that has a class, in every view that shows it; and those classes."""
    take, view, step = corpus.step_sightings(scored_only=scored_only).T
    classes = corpus.step_class[take, step]
    return Clips(take, view, corpus.step_span[take, step])[classes >= 0], classes[classes >= 0]


def feature_reader(corpus: Corpus) -> Reader:
    return lambda rows: corpus.features[rows]


def class_names(classes: list[StepClass]) -> dict[int, str]:
    """By rising id, and unique: Ego-Exo4D gives one name to steps of several recipes."""
    names, uses = {}, Counter[str]()
    for entry in sorted(classes, key=lambda entry: entry.class_id):
        if entry.class_id not in names:
            uses[entry.label] += 1
            names[entry.class_id] = entry.label if uses[entry.label] == 1 else f"{entry.label} ({uses[entry.label]})"
    return names
