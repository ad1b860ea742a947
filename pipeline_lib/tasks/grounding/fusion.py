"""Several cameras as one view. Their aligned features lie in one space, so they can be averaged."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pipeline_lib.storage.shards import mapped
from pipeline_lib.training.corpus import Corpus


def fuse(views: Sequence[tuple[int, np.ndarray]], rows: int) -> np.ndarray:
    """Averages views, each given as its first row and its features, to (rows, dim): their mean direction and length.

    A row that no view covers is zero.
    """
    total = np.zeros((rows, views[0][1].shape[1]), np.float32)
    lengths, counts = np.zeros((2, rows, 1), np.float32)
    for first, features in views:
        own = np.asarray(features[: rows - first], np.float32)
        total[first : first + len(own)] += own
        lengths[first : first + len(own)] += np.linalg.norm(own, axis=1, keepdims=True)
        counts[first : first + len(own)] += 1
    return total * lengths / (counts * np.linalg.norm(total, axis=1, keepdims=True)).clip(min=1e-12)


def fused_corpus(corpus: Corpus) -> Corpus:
    """The same takes with all their cameras fused into one view each."""

    def of_take(take: int) -> np.ndarray:
        row_of = corpus.row_of[slice(*corpus.first_moment[take : take + 2])]
        views = [
            (first, corpus.features[row_of[first:stop, n]]) for n, (first, stop) in enumerate(corpus.covered[take])
        ]
        return fuse(views, len(row_of))

    firsts, stops = corpus.covered[..., 0], corpus.covered[..., 1]
    covered = np.column_stack([np.where(stops > firsts, firsts, stops.max()).min(axis=1), stops.max(axis=1)])
    fused = replace(
        corpus,
        cameras=[["+".join(cameras)] for cameras in corpus.cameras],
        shards=[],
        is_ego=np.zeros_like(corpus.is_ego[:, :1]),
        covered=covered[:, None],
        row_of=np.arange(len(corpus.row_of))[:, None],
        rank_of=np.full_like(corpus.rank_of[:, :1], -1),
    )
    vars(fused)["features"] = mapped(map(of_take, range(len(corpus.takes))), corpus.shards[0].parent)
    return fused
