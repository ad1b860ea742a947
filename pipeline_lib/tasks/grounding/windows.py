"""Stretches of one view, with the steps that happen in them as queries."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pipeline_lib.tasks.grounding.settings import WindowSettings
from pipeline_lib.training.corpus import Corpus

_WINDOWS_AT_ONCE = 64


@dataclass(frozen=True)
class Windows:
    """A batch of windows, padded to its longest window and to its most queries."""

    take: np.ndarray
    view: np.ndarray
    start: np.ndarray
    """(batch,) rows of take time."""

    moments: np.ndarray
    rows: np.ndarray
    valid: np.ndarray
    """These three are (batch, rows)."""

    labels: np.ndarray
    """(batch, queries); -1 for padding."""

    spans: np.ndarray
    """(batch, queries, 2) in the window's own rows, cut to it."""

    @property
    def lengths(self) -> np.ndarray:
        return self.valid.sum(axis=1)

    def padded(self, rows: int, queries: int) -> "Windows":
        """Pads the batch further, to so many rows and queries."""
        in_time, in_queries = ([(0, 0), (0, n - a.shape[1])] for n, a in [(rows, self.rows), (queries, self.labels)])
        return replace(
            self,
            moments=np.pad(self.moments, in_time, "edge"),
            rows=np.pad(self.rows, in_time, "edge"),
            valid=np.pad(self.valid, in_time),
            labels=np.pad(self.labels, in_queries, constant_values=-1),
            spans=np.pad(self.spans, [*in_queries, (0, 0)]),
        )

    def resampled(self, positions: int) -> "Windows":
        """Stretches or squeezes each window to so many rows, with the same queries."""
        scale = self.lengths[:, None] / positions
        picks = ((np.arange(positions) + 0.5) * scale).astype(int)
        return replace(
            self,
            moments=np.take_along_axis(self.moments, picks, axis=1),
            rows=np.take_along_axis(self.rows, picks, axis=1),
            valid=np.ones(picks.shape, bool),
            spans=self.spans / scale[..., None],
        )

    def first_occurrences(self) -> np.ndarray:
        """(batch, queries): for each query, the first one of the same name."""
        return (self.labels[:, :, None] == self.labels[:, None]).argmax(axis=2)

    def distinct_labels(self) -> np.ndarray:
        """`labels`, with -1 for each repeat of a name."""
        return np.where(self.first_occurrences() == np.arange(self.labels.shape[1]), self.labels, -1)

    def for_every_query(self, answers: np.ndarray) -> np.ndarray:
        """From (batch, queries, 2) answers to `distinct_labels`, gives each repeat of a name the first one's."""
        return np.take_along_axis(answers, self.first_occurrences()[..., None], axis=1)

    @cached_property
    def inside_steps(self) -> np.ndarray:
        """(batch, queries, rows): whether a row's instant lies in a query's span."""
        instants = np.arange(self.valid.shape[1]) + 0.5
        return (self.spans[..., :1] <= instants) & (instants < self.spans[..., 1:]) & (self.labels >= 0)[..., None]

    @cached_property
    def inside_labels(self) -> np.ndarray:
        """(batch, queries, rows): whether a row lies in any step of a query's name, as a step may happen twice."""
        same_name = self.labels[:, :, None] == self.labels[:, None]
        return same_name.astype(np.float32) @ self.inside_steps.astype(np.float32) > 0


def cut_windows(
    corpus: Corpus, take: np.ndarray, view: np.ndarray, start: np.ndarray, length: np.ndarray, speed: np.ndarray
) -> Windows:
    """Windows of `length` own rows from `start`, each of which stands for `speed` rows of the take.

    A step is a query if a second of it, or half of it, is in the window. A sliver could not be found.
    """
    own = np.arange(length.max())
    moments = corpus.moments_at(take, view, start[:, None] + (own + 0.5) * speed[:, None])
    whole = (corpus.step_span[take] - start[:, None, None]) / speed[:, None, None]
    spans = whole.clip(0, length[:, None, None])
    enough = np.minimum(corpus.rows_per_second, (whole[..., 1] - whole[..., 0]) / 2) - 1e-9
    asked = (corpus.step_label[take] >= 0) & (spans[..., 1] - spans[..., 0] >= np.minimum(enough, length[:, None] / 2))
    order = np.argsort(~asked, axis=1, kind="stable")[:, : max(1, asked.sum(axis=1).max())]
    return Windows(
        take=take,
        view=view,
        start=start,
        moments=moments,
        rows=corpus.row_of[moments, view[:, None]],
        valid=own < length[:, None],
        labels=np.take_along_axis(np.where(asked, corpus.step_label[take], -1), order, axis=1),
        spans=np.take_along_axis(spans, order[..., None], axis=1),
    )


def even_windows(corpus: Corpus, chunk_seconds: int, *, scored_only: bool = True) -> Iterator[Windows]:
    """Cuts each view into the fewest equal windows that fit a chunk, and yields batches of those that hold a step."""
    views = np.argwhere(corpus.is_scored if scored_only else corpus.covered[..., 1] > corpus.covered[..., 0])
    bounds = []
    chunk_rows = chunk_seconds * corpus.rows_per_second
    for take, view in views:
        first, stop = corpus.covered[take, view]
        edges = np.linspace(first, stop, math.ceil((stop - first) / chunk_rows) + 1).round().astype(int)
        bounds += [(take, view, start, end - start) for start, end in itertools.pairwise(edges)]
    for index in range(0, len(bounds), _WINDOWS_AT_ONCE):
        part = np.array(bounds[index : index + _WINDOWS_AT_ONCE])
        if len(part := part[(_unstretched(corpus, part).labels >= 0).any(axis=1)]):
            yield _unstretched(corpus, part)


def _unstretched(corpus: Corpus, bounds: np.ndarray) -> Windows:
    """The windows with these (n, 4) rows of take, view, start and length."""
    take, view, start, length = bounds.T
    return cut_windows(corpus, take, view, start, length, np.ones(len(bounds)))


class WindowSampler:
    """Draws random crops around a random step of a random view, stretched in time."""

    def __init__(self, corpus: Corpus, settings: WindowSettings, *, repeat_worse_views: bool = False) -> None:
        self._corpus, self._settings = corpus, settings
        self._visible_steps = corpus.visible_steps()
        take, view, _ = self._visible_steps.T
        self._chances = np.cumsum(_repeats(corpus)[take, view] if repeat_worse_views else np.ones(len(take)))
        labelled = np.unique(self._visible_steps[:, :2], axis=0)
        self.per_epoch = math.ceil(
            np.diff(corpus.covered[*labelled.T]).sum() / corpus.rows_per_second / settings.hop_seconds
        )

    def draw(self, count: int, random: np.random.Generator) -> Windows:
        corpus, settings = self._corpus, self._settings
        take, view, step = self._visible_steps[
            np.searchsorted(self._chances, random.random(count) * self._chances[-1])
        ].T
        first, stop = corpus.covered[take, view].T
        speed = (1 + settings.stretch) ** random.uniform(-1, 1, count)
        longest = np.minimum(settings.chunk_seconds * corpus.rows_per_second, (stop - first) / speed)
        crop = random.uniform(settings.shortest_crop, 1, count)
        crop[: round(settings.whole_share * count)] = 1
        length = np.maximum(1, longest * crop).astype(int)
        middle = corpus.step_span[take, step].mean(axis=1)
        start = (middle - random.random(count) * length * speed).clip(first, np.maximum(first, stop - length * speed))
        return cut_windows(corpus, take, view, start, length, speed)


def _repeats(corpus: Corpus) -> np.ndarray:
    """(takes, views): the authors' loader has a row per pair of views, so the n-th best exo view comes n times."""
    ranks = (
        np.add.reduceat(corpus.rank_of.clip(min=0), corpus.first_moment[:-1]) / np.diff(corpus.first_moment)[:, None]
    )
    return ranks.clip(min=1)
