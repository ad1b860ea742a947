"""The job that fetches the frames of one video's clips, in a worker and in one pass."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from pipeline_lib.video.sampling import sample_frames

FRAMES_PER_SECOND = 2


@dataclass(frozen=True)
class ClipFramesJob:
    path: Path
    spans: list[tuple[float, float]]
    """In the video's own time."""

    frames: int
    longest_side: int


def fetch_clip_frames(job: ClipFramesJob) -> Iterator[tuple[int, list[np.ndarray]] | None]:
    """Yields each span's position and its evenly spread frames, and None between, as a sign of life."""
    shares = (np.arange(job.frames) + 0.5) / job.frames
    wanted = {
        number: sorted({int((start + share * (end - start)) * FRAMES_PER_SECOND) for share in shares})
        for number, (start, end) in enumerate(job.spans)
    }
    needed, kept = {index for indices in wanted.values() for index in indices}, {}
    for index, frame in enumerate(sample_frames(job.path, FRAMES_PER_SECOND)):
        if index in needed:
            kept[index] = _shrunk(frame, job.longest_side)
            for number in [number for number, indices in wanted.items() if indices[-1] == index]:
                yield number, [kept[each] for each in wanted.pop(number)]
            if not wanted:
                return
            kept = {each: kept[each] for indices in wanted.values() for each in indices if each in kept}
        yield None
    for number, indices in wanted.items():  # an instant past the end takes the last frame
        yield number, [kept[each] if each in kept else _shrunk(frame, job.longest_side) for each in indices]


def _shrunk(frame: np.ndarray, longest_side: int) -> np.ndarray:
    image = Image.fromarray(frame)
    image.thumbnail((longest_side, longest_side))
    return np.asarray(image)
