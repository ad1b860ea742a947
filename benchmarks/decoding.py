"""One frame a second on one core: `sample_frames` beside decord and a full decode.

python -m benchmarks.decoding [FOOTAGE...]    re-encodes the footage first; with none, a generated scene
"""

import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import av
import decord
import numpy as np

from benchmarks import footage
from pipeline_lib.video import sample_frames

SECONDS, REPEATS = 20, 7
WANTED = range(footage.RATE // 2, SECONDS * footage.RATE, footage.RATE)


def full_decode(path: Path) -> np.ndarray:
    with av.open(str(path)) as container:
        container.streams.video[0].codec_context.thread_count = 1
        frames = enumerate(container.decode(video=0))
        return np.stack([frame.to_ndarray(format="rgb24", threads=1) for number, frame in frames if number in WANTED])


READERS: dict[str, Callable[[Path], np.ndarray]] = {
    "sample_frames": lambda path: np.stack(list(sample_frames(path))),
    "decord": lambda path: decord.VideoReader(str(path), num_threads=1).get_batch(list(WANTED)).asnumpy(),
    "full decode": full_decode,
}


def compare(name: str, path: Path) -> None:
    times = {reader: list[float]() for reader in READERS}
    frames = {}
    for _ in range(REPEATS):
        for reader, read in READERS.items():
            started = time.process_time()
            frames[reader] = read(path)
            times[reader].append(time.process_time() - started)
    np.testing.assert_array_equal(frames["sample_frames"], frames["full decode"])
    np.testing.assert_array_less(np.abs(frames["decord"].astype(int) - frames["full decode"]).mean(), 1)
    rates = {reader: SECONDS / np.median(spent) for reader, spent in times.items()}
    shown = ", ".join(f"{reader} {rate:.0f}" for reader, rate in rates.items())
    print(f"{name}: {shown} video seconds per CPU second; {rates['sample_frames'] / rates['decord']:.2f} times decord")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for source in sys.argv[1:] or ["generated"]:
            pictures = footage.back_and_forth(Path(source)) if sys.argv[1:] else footage.drifting_texture()
            compare(source, footage.encode(Path(scratch, "clip.mp4"), pictures, SECONDS))
