"""`crossview recognize`: which step a clip shows."""

from pathlib import Path

import numpy as np
import polars as pl
import torch

from pipeline_lib.api.defaults import Defaults
from pipeline_lib.api.videos import VideoReader, loose_view, span_within
from pipeline_lib.distillation.recognition.encoders import PixelEncoder
from pipeline_lib.distillation.recognition.model import Recognizer
from pipeline_lib.runtime.devices import choose_device
from pipeline_lib.storage.store import scratch_store
from pipeline_lib.video import sample_frames


def recognize(
    video: Path | str,
    model: Path | str,
    *,
    start_seconds: float | None = None,
    end_seconds: float | None = None,
    top: int = 5,
    device: str | None = None,
) -> pl.DataFrame:
    """The likeliest of the model's steps for the whole video, or for a part of it."""
    path, folder, machine = Path(video), Path(model), Defaults().machine(device)
    start, end = span_within(loose_view(path, machine), start_seconds, end_seconds)
    recognizer = Recognizer.load(folder).to(choose_device(machine.device))
    encoder = recognizer.encoder
    seconds = (start + (np.arange(encoder.frames) + 0.5) / encoder.frames * (end - start)).astype(int)
    if isinstance(encoder, PixelEncoder):
        kept = {}
        for second, frame in zip(range(seconds[-1] + 1), sample_frames(path, 1, (encoder.side,) * 2), strict=False):
            kept[int(seconds[np.searchsorted(seconds, second)])] = frame
        clip = np.stack([kept.get(second, frame) for second in seconds.tolist()])
    else:
        with scratch_store() as store:
            reader = VideoReader.like(recognizer.recipes["features"], folder, machine, store)
            clip = reader.rows(reader.one(path)).take(seconds, axis=0, mode="clip")
    with torch.no_grad():
        shares = recognizer(clip[None])[0].softmax(dim=0).double().cpu().numpy().round(4)
    found = pl.DataFrame({"label": recognizer.classes, "probability": shares})
    span = {"start_seconds": pl.lit(float(start)), "end_seconds": pl.lit(round(float(end), 3))}
    return found.sort("probability", descending=True, maintain_order=True).head(top).with_columns(**span)
