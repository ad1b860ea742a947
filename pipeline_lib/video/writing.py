"""Encoding frames as H.264, and their sound as AAC."""

import itertools
from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from pipeline_lib.storage.files import atomic_path

SOUND_RATE = 48_000

# Without cpu-independent, x264's bytes depend on what its buffers held before, on CPUs with AVX-512.
_OPTIONS = {"crf": "19", "preset": "veryfast", "threads": "1", "x264-params": "cpu-independent=1"}


def write_video(
    path: Path, frames: Iterable[np.ndarray], rate: Fraction | int, sound: Iterable[np.ndarray] | None = None
) -> None:
    """Writes uint8 RGB frames of one even size as H.264. It uses one thread, so that equal frames give equal bytes.

    `sound` is float32 (2, samples) chunks at SOUND_RATE. It is cut to the frames' length, or filled with silence.
    """
    with atomic_path(path) as partial, av.open(f"file:{partial}", "w", format="mp4") as container:
        stream = container.add_stream("libx264", rate=rate, options=_OPTIONS)
        track = None if sound is None else container.add_stream("aac", rate=SOUND_RATE, layout="stereo")
        chunks = itertools.chain(sound or (), itertools.repeat(np.zeros((2, SOUND_RATE), np.float32)))
        waiting = np.zeros((2, 0), np.float32)
        for index, pixels in enumerate(frames):
            if index == 0:
                stream.codec_context.height, stream.codec_context.width = pixels.shape[:2]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="rgb24")))
            if track:
                start, stop = (round(number * SOUND_RATE / rate) for number in (index, index + 1))
                while waiting.shape[1] < stop - start:
                    waiting = np.hstack([waiting, next(chunks)])
                samples, waiting = np.hsplit(waiting, [stop - start])
                frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples), "fltp", "stereo")
                frame.sample_rate, frame.pts = SOUND_RATE, start
                container.mux(track.encode(frame))
        container.mux(stream.encode() + (track.encode() if track else []))
