"""Encoding frames as H.264."""

from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from pipeline_lib.storage.files import atomic_path

# Without cpu-independent, x264's bytes depend on what its buffers held before, on CPUs with AVX-512.
_OPTIONS = {"crf": "19", "preset": "veryfast", "threads": "1", "x264-params": "cpu-independent=1"}


def write_video(path: Path, frames: Iterable[np.ndarray], rate: Fraction | int) -> None:
    """Writes uint8 RGB frames of one even size as H.264. It uses one thread, so that equal frames give equal bytes."""
    with atomic_path(path) as partial, av.open(f"file:{partial}", "w", format="mp4") as container:
        stream = container.add_stream("libx264", rate=rate, options=_OPTIONS)
        for index, pixels in enumerate(frames):
            if index == 0:
                stream.codec_context.height, stream.codec_context.width = pixels.shape[:2]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="rgb24")))
        container.mux(stream.encode())
