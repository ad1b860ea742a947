"""Running a backbone over many videos: workers decode while the model runs, and batches span videos."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch

from pipeline_lib.features.backbones.interface import Encoded
from pipeline_lib.features.backbones.loading import load_backbone
from pipeline_lib.features.clips import ClipCutter
from pipeline_lib.features.frames import DecodeJob, Ending, decode
from pipeline_lib.features.motion import MOTION_DIM
from pipeline_lib.features.patches import PatchPooler
from pipeline_lib.features.pooling import Pooler
from pipeline_lib.features.settings import FeatureSettings, PatchSettings
from pipeline_lib.runtime.batches import Batcher
from pipeline_lib.runtime.devices import choose_device, inference_dtype, upload
from pipeline_lib.runtime.hub import ModelFiles, loading
from pipeline_lib.runtime.machine import MachineSettings
from pipeline_lib.runtime.progress import Advance
from pipeline_lib.runtime.workers import Done, Failed, run_in_workers
from pipeline_lib.storage.shards import ShardWriter
from pipeline_lib.video.gpu_decoding import gpu_decoders_help
from pipeline_lib.video.picture import Framing
from pipeline_lib.video.stills import StillsOrder


@dataclass(frozen=True)
class Order:
    """All that is wanted from one pass over a video, besides its features."""

    path: Path
    patches: PatchSettings | None = None
    stills: Sequence[StillsOrder] = ()


@dataclass
class Extracted:
    """One video's features and patch tokens, ready to save."""

    shard: ShardWriter = field(default_factory=ShardWriter)
    patches: ShardWriter = field(default_factory=ShardWriter)
    notes: list[str] = field(default_factory=list)


@dataclass
class _InFlight:
    cutter: ClipCutter
    pooler: Pooler
    patch_pooler: PatchPooler | None
    result: Extracted = field(default_factory=Extracted)
    motion: np.ndarray | None = None
    ending: Done | Failed | None = None
    awaited: int = 1
    """Its clips that are yet to pass the model, plus one until its worker has ended."""

    def keep(self, shard: ShardWriter, rows: np.ndarray | None) -> None:
        try:
            if rows is not None:
                shard.append(rows)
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
        self.framing = Framing(backbone.size, settings.fit, backbone.interpolation, backbone.crop_share)
        self._batcher = Batcher(max(1, machine.batch_size // (backbone.clip_frames or 1)))
        self._crew: list[Callable[[DecodeJob], Iterator[np.ndarray | Ending]]] = []
        # One blank input finds a wrong layer or size now, and tells the width of a row.
        with loading(files, "a backbone with this size, these layers and this pooling"):
            pooler = Pooler(settings.pooling, 1)
            blank = self.encode([np.zeros((backbone.clip_frames or 1, *backbone.size[::-1], 3), np.uint8)])
            rows = pooler.add(blank.maps)
            rows = pooler.finish() if rows is None else rows
        assert rows is not None
        self.dim: int = rows.shape[1] + MOTION_DIM * settings.motion
        self.patch_channels = sum(layer.shape[1] for layer in blank.patches)

    def extract(
        self, orders: Sequence[Order], advance: Advance = lambda seconds: None
    ) -> Iterator[tuple[int, Extracted | Failed]]:
        """Yields each video's position in `orders` and its outcome, as soon as it is complete."""
        settings = self._settings
        rate = settings.sampled_per_second
        jobs = [
            DecodeJob(
                order.path,
                rate,
                self.framing,
                settings.decoder,
                order.stills,
                settings.rows_per_second,
                settings.motion,
            )
            for order in orders
        ]
        videos: dict[int, _InFlight] = {}
        queue: list[tuple[_InFlight, np.ndarray]] = []
        unfinished, crew = len(jobs), self._decoders(orders)
        events = run_in_workers(crew, jobs, workers=len(crew), stall_seconds=self._machine.stall_seconds)
        with closing(events):
            for index, item in events:
                if index not in videos:
                    videos[index] = self._begin(orders[index])
                video, clips = videos[index], []
                if isinstance(item, np.ndarray):
                    clips = video.cutter.add(item)
                    advance(len(item) / rate)
                elif isinstance(item, Ending):
                    clips = video.cutter.finish()
                    video.result.notes, video.motion = item.notes, item.motion
                else:
                    video.ending = video.ending or item
                    unfinished -= 1
                    video.awaited -= 1
                video.awaited += len(clips)
                queue += [(video, clip) for clip in clips]
                if due := len(queue) - (len(queue) % self._batcher.size if unfinished else 0):
                    self._run(queue[:due])
                    del queue[:due]
                for done in [number for number, each in videos.items() if not each.awaited]:
                    yield done, _outcome(videos.pop(done))

    @torch.no_grad()
    def encode(self, clips: Sequence[np.ndarray]) -> Encoded:
        """The model alone. Each clip is uint8 (frames, height, width, 3)."""
        pixels = upload(np.stack(clips), self._device).float()
        inputs = (pixels @ self._colour_map[:3]).add_(self._colour_map[3]).to(self._dtype)
        return self._backbone.encode(inputs.permute(0, 1, 4, 2, 3))

    def _decoders(self, orders: Sequence[Order]) -> list[Callable[[DecodeJob], Iterator[np.ndarray | Ending]]]:
        """All draw from one list of videos, so the faster kind does more."""
        machine, gpu = self._machine, self._device.index or 0
        if not self._crew:
            self._crew = [decode] * machine.worker_count
            extra = machine.gpu_decoders if self._device.type == "cuda" and self._settings.decoder == "pyav" else 0
            worth_trying = extra and len(orders) >= machine.worker_count
            if worth_trying and gpu_decoders_help(orders[0].path, self.framing, gpu, extra, machine.stall_seconds):
                self._crew[:0] = [functools.partial(decode, gpu=gpu)] * extra
        return self._crew

    def _begin(self, order: Order) -> _InFlight:
        per_row, clip_frames = self._settings.frames_per_row, self._backbone.clip_frames
        patch_pooler = PatchPooler(order.patches, self._backbone.size) if order.patches else None
        pooler = Pooler(self._settings.pooling, 1 if clip_frames else per_row)
        return _InFlight(ClipCutter(per_row, clip_frames), pooler, patch_pooler)

    def _run(self, queued: list[tuple[_InFlight, np.ndarray]]) -> None:
        for batch, encoded in self._batcher.map(lambda batch: self.encode([clip for _, clip in batch]), queued):
            start = 0
            for _, members in itertools.groupby(batch, key=lambda member: id(member[0])):
                video, own = batch[start][0], slice(start, start + len(list(members)))
                video.keep(video.result.shard, video.pooler.add([layer[own] for layer in encoded.maps]))
                if video.patch_pooler:
                    video.keep(video.result.patches, video.patch_pooler.add([layer[own] for layer in encoded.patches]))
                video.awaited -= own.stop - start
                start = own.stop


def _outcome(video: _InFlight) -> Extracted | Failed:
    if not isinstance(video.ending, Failed):
        video.keep(video.result.shard, video.pooler.finish())
    if isinstance(video.ending, Failed):
        video.result.shard.discard()
        video.result.patches.discard()
        return video.ending
    if video.motion is not None:
        video.result.shard = video.result.shard.beside(video.motion)
    return video.result
