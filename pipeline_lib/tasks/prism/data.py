"""Captioned clips as runs of frames, and batches of them."""

import functools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pipeline_lib.datasets.catalog import View
from pipeline_lib.features.tokens import TokenSource
from pipeline_lib.tasks.prism.settings import ClipSettings
from pipeline_lib.training.distributed import main_process_first

_OPEN_SHARDS = 512  # each map holds a file open
_FRAMES_FOR_STATISTICS = 4096


def frames_within(view: View, start: float, end: float, rate: int, total: int) -> np.ndarray:
    """The view's frames whose instants lie in a span of take time; for a span too short, the frame at its middle."""
    start, end = (start - view.offset_seconds) * rate, (end - view.offset_seconds) * rate
    first = max(0, math.ceil(start - 0.5))
    stop = min(total, math.ceil(end - 0.5))
    return np.arange(first, stop) if first < stop else np.array([int((start + end) / 2)]).clip(0, total - 1)


def usable_captions(
    captions: Iterable[dict[str, Any]], views: Iterable[View], settings: ClipSettings
) -> list[tuple[View, dict[str, Any]]]:
    """Pairs each caption that `settings` allows with its view, among these views."""
    known = {(view.take, view.camera): view for view in views if settings.views == "all" or not view.is_ego}
    return [
        (view, row)
        for row in captions
        if (view := known.get((row["take"], row["camera"])))
        and row["source"] in settings.sources
        and not (settings.skip_leaks and row["leaks"])
    ]


@dataclass(frozen=True)
class Crops:
    """A batch of random parts of clips."""

    clip: np.ndarray
    first: np.ndarray
    length: np.ndarray
    """All are (batch,). `first` is a frame of the clip's view."""


class ClipSet:
    """Captioned clips, whose patch tokens are read from the store as they are needed."""

    def __init__(self, captioned: Sequence[tuple[View, dict[str, Any]]], source: TokenSource, settings: ClipSettings):
        self._settings = settings
        rate = source.frames_per_second
        self._open = functools.lru_cache(_OPEN_SHARDS)(source.open)
        with main_process_first():
            self._shards = source.keep([view for view, _ in captioned])
        self.longest_frames = round(settings.longest_seconds * rate)
        self.invariant, self.variant = ([row[kind] for _, row in captioned] for kind in ("invariant", "variant"))
        runs = [
            frames_within(view, row["start_seconds"], row["end_seconds"], rate, len(self._open(shard)))
            for (view, row), shard in zip(captioned, self._shards, strict=True)
        ]
        self._first, self._length = np.array([(run[0], len(run)) for run in runs], int).reshape(-1, 2).T

    def __len__(self) -> int:
        return len(self._shards)

    def draw(self, count: int, random: np.random.Generator) -> Crops:
        """Draws so many clips, each cropped at random."""
        clip = random.choice(len(self), count, replace=count > len(self))
        whole = self._length[clip]
        shares = random.uniform(self._settings.shortest_crop, 1, count)
        length = np.ceil(np.minimum(whole, self.longest_frames) * shares).astype(int)
        return Crops(clip, self._first[clip] + random.integers(whole - length + 1), length)

    def read(self, clip: np.ndarray, first: np.ndarray, length: np.ndarray, frames: int) -> np.ndarray:
        """Reads crops as (batch, frames, cells, token_dim) float16 tokens, padded with zeros."""
        tokens = np.zeros((len(clip), frames, *self._open(self._shards[0]).shape[1:]), np.float16)
        for row, number, start, count in zip(tokens, clip, first, length, strict=True):
            row[:count] = self._open(self._shards[number])[start : start + count]
        return tokens

    def sample(self) -> np.ndarray:
        """(n, cells, token_dim): the middle frames of evenly spread clips."""
        clip = np.unique(np.linspace(0, len(self) - 1, _FRAMES_FOR_STATISTICS).astype(int))
        return self.read(clip, self._first[clip] + self._length[clip] // 2, np.ones_like(clip), 1)[:, 0]
