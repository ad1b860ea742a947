"""A video's length, rate and frame times, read from its headers and packets without decoding it."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from av.container import InputContainer
from av.video.stream import VideoStream

from pipeline_lib.runtime.errors import InputError
from pipeline_lib.video.container import COPY_AGAIN, open_video, refuse_too_long

_ROUNDING_SECONDS = 0.001  # Matroska stores milliseconds
_PACKETS_PER_SIGN_OF_LIFE = 500


def estimate_seconds(path: Path) -> float:
    """A video's length: from the header where the file's own index bears it out, and else from the packets."""
    with open_video(path) as (container, stream):
        seconds = _confirmed_header_seconds(stream) or _scanned_seconds(path, container, stream)
    refuse_too_long(path, seconds)
    return seconds


def length_of(path: Path) -> Iterator[float]:
    """`estimate_seconds`, as a worker's job."""
    yield estimate_seconds(path)


def whole_frame_rate(path: Path) -> int:
    """A video's frames per second, rounded."""
    with open_video(path) as (_, stream):
        return max(1, round(float(stream.average_rate or stream.guessed_rate or 30)))


def _confirmed_header_seconds(stream: VideoStream) -> float | None:
    """The header's length, if the file's index agrees with it."""
    entries = stream.index_entries
    if not (stream.duration and stream.time_base and stream.frames and len(entries) == stream.frames):
        return None
    claimed = float(stream.duration * stream.time_base)
    indexed = float((entries[-1].timestamp - entries[0].timestamp) * stream.time_base)
    return claimed if abs(claimed - indexed) <= 0.25 else None


def _scanned_seconds(path: Path, container: InputContainer, stream: VideoStream) -> float:
    """The length by the timestamps of all packets."""
    first = last = None
    end = ticks = 0
    for packet in container.demux(stream):
        if not packet.size or packet.is_discard:
            continue
        stamp = next((stamp for stamp in (packet.pts, packet.dts) if stamp is not None), end)
        ticks = packet.duration or (stamp - last if last is not None and stamp > last else ticks)
        first = stamp if first is None else min(first, stamp)
        last = stamp
        end = max(end, stamp + ticks)
    if first is None or not stream.time_base:
        raise InputError(path, "it holds no frames", COPY_AGAIN)
    return float((end - first) * stream.time_base)


def frames_before(job: tuple[Path, np.ndarray]) -> Iterator[np.ndarray | None]:
    """A worker's job. Its last item says how many of the video's frames begin before each of these times."""
    path, seconds = job
    stamps: list[int] = []
    with open_video(path) as (container, stream):
        tick = float(stream.time_base or 0)
        following = 0
        for packet in container.demux(stream):
            if packet.size and not packet.is_discard:
                stamp = packet.dts if container.format.name == "avi" else packet.pts  # AVI stores no display times
                stamps.append(following if stamp is None else stamp)
                following = stamps[-1] + (packet.duration or 0)
                if len(stamps) % _PACKETS_PER_SIGN_OF_LIFE == 0:
                    yield None
    yield np.searchsorted((np.sort(stamps) - min(stamps, default=0)) * tick, seconds - _ROUNDING_SECONDS)
