"""The job that a decoding worker runs. It imports neither torch nor any model's library."""

import functools
import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pipeline_lib.video.decord_sampling import sample_with_decord
from pipeline_lib.video.picture import Framing
from pipeline_lib.video.sampling import sample_with_pyav
from pipeline_lib.video.stills import StillsOrder

_FRAMES_PER_MESSAGE = 8
_NICENESS = 10
_SIGN_OF_LIFE_SECONDS = 1.0  # a slow 8K video must not be taken for a hanging one


@dataclass(frozen=True)
class DecodeJob:
    path: Path
    frames_per_second: int
    framing: Framing
    decoder: str
    stills: Sequence[StillsOrder] = ()
    """Only PyAV picks these up on its way."""


@functools.cache
def _give_way() -> None:
    """A model's threads wait for each other, so a decoder that pushes one aside stalls them all."""
    if hasattr(os, "nice"):
        os.nice(_NICENESS)


def decode(job: DecodeJob, gpu: int | None = None) -> Iterator[np.ndarray | list[str]]:
    """Yields stacks of frames, (n, height, width, 3), and last the notes on what was wrong with the file."""
    _give_way()
    notes: list[str] = []
    if job.decoder == "decord":
        frames = sample_with_decord(job.path, job.frames_per_second, job.framing)
    else:
        frames = sample_with_pyav(job.path, job.frames_per_second, job.framing, notes, job.stills, gpu)
    stack, sent_at = [], time.monotonic()
    for frame in frames:
        stack.append(frame)
        if len(stack) == _FRAMES_PER_MESSAGE or time.monotonic() > sent_at + _SIGN_OF_LIFE_SECONDS:
            yield np.stack(stack)
            stack, sent_at = [], time.monotonic()
    if stack:
        yield np.stack(stack)
    yield notes
