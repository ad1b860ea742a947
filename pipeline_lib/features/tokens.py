"""Patch tokens of whole views, from the store."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from pipeline_lib.datasets.catalog import View
from pipeline_lib.features.cache import FeatureCache
from pipeline_lib.features.extract import ExtractionRequest, extract
from pipeline_lib.features.settings import PatchSettings
from pipeline_lib.runtime.errors import InputError
from pipeline_lib.runtime.machine import MachineSettings
from pipeline_lib.runtime.progress import counted, log
from pipeline_lib.storage.shards import open_shard
from pipeline_lib.storage.store import Store

PASSING_VIEWS_PER_WORKER = 16


@dataclass(frozen=True)
class TokenSource:
    """Gives views' patch tokens.

    A video model and ready-made files have no grid: there, each row of features is a frame's one token.
    """

    cache: FeatureCache
    settings: PatchSettings
    machine: MachineSettings

    @property
    def frames_per_second(self) -> int:
        return self.cache.settings.sampled_per_second if self.cache.gives_patches else self.rows_per_second

    @property
    def rows_per_second(self) -> int:
        return self.cache.settings.rows_per_second

    @property
    def grid(self) -> tuple[int, int]:
        return self.settings.grid if self.cache.gives_patches else (1, 1)

    def keep(self, views: Sequence[View]) -> list[Path]:
        """The path of each view's tokens, which are made first if the store lacks them."""
        patches = self.settings if self.cache.gives_patches else None
        paths = list(map(self._path, views))
        distinct = dict(zip(paths, views, strict=True))
        if missing := [view for path, view in distinct.items() if not self.cache.store.holds(path)]:
            log.info("Patch tokens: %s to make.", counted(len(missing), "view"))
        failures = extract(self.cache, [ExtractionRequest(view, patches) for view in missing], self.machine)
        for view in missing:
            if failure := failures.get(self.cache.key(view)):
                raise InputError(self.cache.root / view.path, failure.cause, failure.remedy)
        return paths

    def each(self, views: Sequence[View]) -> Iterator[tuple[View, np.ndarray]]:
        """Yields every view with its tokens, in no set order. With `keep: train`, missing ones are not stored."""
        passing = [view for view in views if self.settings.keep == "train" and not self._path(view).exists()]
        kept = [view for view in views if self.settings.keep == "all" or self._path(view).exists()]
        yield from zip(kept, map(self.open, self.keep(kept)), strict=True)
        count = PASSING_VIEWS_PER_WORKER * self.machine.worker_count
        for group in (passing[start : start + count] for start in range(0, len(passing), count)):
            with tempfile.TemporaryDirectory(".partial", ".", self.cache.store.made_root()) as scratch:
                source = replace(self, cache=replace(self.cache, store=Store(Path(scratch))))
                for view, path in zip(group, source.keep(group), strict=True):
                    yield view, np.array(self.open(path))  # NFS and Windows cannot remove a file that is still mapped

    def open(self, path: Path) -> np.ndarray:
        """Maps a shard as (frames, cells, values) float16 tokens."""
        tokens = open_shard(path)
        return tokens.reshape(len(tokens), self.grid[0] * self.grid[1], -1)

    def _path(self, view: View) -> Path:
        return self.cache.patches(view, self.settings) if self.cache.gives_patches else self.cache.features(view)
