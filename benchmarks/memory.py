"""Peak memory of `crossview embed`, with its workers, on a 6-minute and a 60-minute video."""

import contextlib
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from benchmarks import footage

CLIP_SECONDS = 10


def peak_bytes(command: list[str]) -> int:
    process, peak = psutil.Popen(command), 0
    while process.poll() is None:
        with contextlib.suppress(psutil.NoSuchProcess):
            peak = max(peak, sum(each.memory_info().rss for each in [process, *process.children(recursive=True)]))
        time.sleep(0.05)
    if process.returncode:
        sys.exit(process.returncode)
    return peak


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        clip = footage.encode(Path(scratch, "clip.mp4"), footage.drifting_texture(), CLIP_SECONDS)
        for minutes in (6, 60):
            video = footage.repeat(clip, Path(scratch, f"{minutes}.mp4"), minutes * 60 // CLIP_SECONDS)
            peak = peak_bytes([str(Path(sys.executable).with_name("crossview")), "embed", str(video), "--out", scratch])
            rows = len(np.load(video.with_suffix(".npz"))["features"])
            print(f"{minutes} minutes: {rows} rows, peak {peak / 2**20:.0f} MiB", flush=True)
