"""Peak memory of `crossview embed`, with its workers, on a 6-minute and a 60-minute video."""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks import footage
from benchmarks.peaks import CROSSVIEW, peak_bytes

CLIP_SECONDS = 10


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        clip = footage.encode(Path(scratch, "clip.mp4"), footage.drifting_texture(), CLIP_SECONDS)
        for minutes in (6, 60):
            video = footage.repeat(clip, Path(scratch, f"{minutes}.mp4"), minutes * 60 // CLIP_SECONDS)
            peak = peak_bytes([CROSSVIEW, "embed", str(video), "--out", scratch])
            rows = len(np.load(video.with_suffix(".npz"))["features"])
            print(f"{minutes} minutes: {rows} rows, peak {peak / 2**20:.0f} MiB", flush=True)
