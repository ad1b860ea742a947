"""A copy of a data set with boards drawn over its videos: real footage, with artificial occlusion.

python -m benchmarks.boards ROOT OUT

In each take, one camera after another is covered for two to five seconds, with a second or two in between.
"""

import itertools
import shutil
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from pipeline_lib.video import sample_frames
from pipeline_lib.video.probe import whole_frame_rate
from pipeline_lib.video.writing import write_video

_LONGEST_TAKE_SECONDS = 3600


def covered(video: Path, rate: int, camera: int, cameras: int) -> Iterator[np.ndarray]:
    """The video's frames, with a plain board over the middle 70% of their width during this camera's turns."""
    random = np.random.default_rng(zlib.crc32(video.parent.name.encode()))  # the same for all of a take's cameras
    edges = random.uniform([1, 2], [2, 5], (_LONGEST_TAKE_SECONDS // 3, 2)).cumsum()
    colours, first = random.integers(40, 220, (len(edges), 3)), random.integers(cameras)
    for number, frame in zip(itertools.count(), sample_frames(video, rate)):
        turn, is_covered = divmod(int(np.searchsorted(edges, number / rate)), 2)
        if is_covered and (first + turn) % cameras == camera:
            frame[:, round(0.15 * frame.shape[1]) : round(0.85 * frame.shape[1])] = colours[turn]
        yield frame[: len(frame) // 2 * 2, : frame.shape[1] // 2 * 2]


def draw_boards(root: Path, out: Path) -> None:
    """Writes the copy, with the tables as they are. Videos that are there already stay."""
    for take in sorted({video.parent for video in root.glob("*/*.mp4")}):
        for camera, video in enumerate(videos := sorted(take.glob("*.mp4"))):
            if not (copy := out / video.relative_to(root)).exists():
                write_video(copy, covered(video, rate := whole_frame_rate(video), camera, len(videos)), rate)
    for table in root.glob("*.csv"):
        shutil.copyfile(table, out / table.name)


if __name__ == "__main__":
    draw_boards(*map(Path, sys.argv[1:]))
