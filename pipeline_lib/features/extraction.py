"""Running a backbone over many videos: workers decode while the model runs, and batches span videos."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch

from pipeline_lib.features.backbones.loading import load_backbone
from pipeline_lib.features.clips import ClipCutter
from pipeline_lib.features.frames import DecodeJob, decode
from pipeline_lib.features.pooling import Pooler
from pipeline_lib.features.settings import FeatureSettings
from pipeline_lib.runtime.devices import choose_device, inference_dtype, upload
from pipeline_lib.runtime.hub import ModelFiles, loading
from pipeline_lib.runtime.machine import MachineSettings
from pipeline_lib.runtime.workers import Done, Failed, run_in_workers
from pipeline_lib.storage.shards import ShardWriter
from pipeline_lib.video.picture import Framing


@dataclass
class Extracted:
    """One video's features, ready to save."""

    shard: ShardWriter = field(default_factory=ShardWriter)
    notes: list[str] = field(default_factory=list)


@dataclass
class _InFlight:
    cutter: ClipCutter
    pooler: Pooler
    result: Extracted = field(default_factory=Extracted)
    ending: Done | Failed | None = None
    awaited: int = 1
    """Its clips that are yet to pass the model, plus one until its worker has ended."""

    def keep(self, rows: np.ndarray | None) -> None:
        try:
            if rows is not None:
                self.result.shard.append(rows)
        except ValueError as error:
            self.ending = Failed(str(error), "Choose another layer or pooling, or run on the CPU.")


class Extractor:
    def __init__(self, files: ModelFiles, settings: FeatureSettings, machine: MachineSettings) -> None:
        self._settings, self._machine = settings, machine
        self._device = choose_device(machine.device)
        self._dtype = inference_dtype(self._device)
        self._backbone = backbone = load_backbone(files, settings)
        backbone.module.to(self._device, self._dtype)
        self._colour_map = backbone.colour_map.to(self._device)
        self._framing = Framing(backbone.size, settings.fit, backbone.interpolation, backbone.crop_share)
        self._batch_inputs = max(1, machine.batch_size // (backbone.clip_frames or 1))
        # One blank input finds a wrong layer or size now, and tells the width of a row.
        with loading(files, "a backbone with this size, these layers and this pooling"):
            pooler = Pooler(settings.pooling, 1)
            blank = np.zeros((backbone.clip_frames or 1, *backbone.size[::-1], 3), np.uint8)
            rows = pooler.add(self._encode([blank]))
            rows = pooler.finish() if rows is None else rows
        assert rows is not None
        self.dim: int = rows.shape[1]

    def extract(
        self, paths: Sequence[Path], advance: Callable[[float], None] = lambda seconds: None
    ) -> Iterator[tuple[int, Extracted | Failed]]:
        """Yields each video's position in `paths` and its outcome, as soon as it is complete."""
        settings, machine, clip_frames = self._settings, self._machine, self._backbone.clip_frames
        rate = settings.frames_per_second
        jobs = [DecodeJob(path, rate, self._framing, settings.decoder) for path in paths]
        videos: dict[int, _InFlight] = {}
        queue: list[tuple[_InFlight, np.ndarray]] = []
        unfinished = len(jobs)
        events = run_in_workers(decode, jobs, workers=machine.worker_count, stall_seconds=machine.stall_seconds)
        with closing(events):
            for index, item in events:
                if index not in videos:
                    pooler = Pooler(settings.pooling, 1 if clip_frames else rate)
                    videos[index] = _InFlight(ClipCutter(rate, clip_frames), pooler)
                video, clips = videos[index], []
                if isinstance(item, np.ndarray):
                    clips = video.cutter.add(item)
                    advance(len(item) / rate)
                elif isinstance(item, list):
                    clips, video.result.notes = video.cutter.finish(), item
                else:
                    video.ending = video.ending or item
                    unfinished -= 1
                    video.awaited -= 1
                video.awaited += len(clips)
                queue += [(video, clip) for clip in clips]
                while len(queue) >= self._batch_inputs or (queue and not unfinished):
                    self._run_batch(queue[: self._batch_inputs])
                    del queue[: self._batch_inputs]
                for done in [number for number, each in videos.items() if not each.awaited]:
                    yield done, _outcome(videos.pop(done))

    def _run_batch(self, batch: list[tuple[_InFlight, np.ndarray]]) -> None:
        maps, start = self._encode([clip for _, clip in batch]), 0
        for _, members in itertools.groupby(batch, key=lambda member: id(member[0])):
            video, count = batch[start][0], len(list(members))
            video.keep(video.pooler.add([layer[start : start + count] for layer in maps]))
            video.awaited -= count
            start += count

    @torch.no_grad()
    def _encode(self, clips: list[np.ndarray]) -> list[torch.Tensor]:
        pixels = upload(np.stack(clips), self._device).float()
        inputs = (pixels @ self._colour_map[:3]).add_(self._colour_map[3]).to(self._dtype)
        return self._backbone.encode(inputs.permute(0, 1, 4, 2, 3))


def _outcome(video: _InFlight) -> Extracted | Failed:
    if not isinstance(video.ending, Failed):
        video.keep(video.pooler.finish())
    if isinstance(video.ending, Failed):
        video.result.shard.discard()
        return video.ending
    return video.result
