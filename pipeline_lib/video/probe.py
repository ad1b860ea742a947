"""A video's length, rate and frame times, read from its headers and packets without decoding it."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from av.stream import Disposition
from av.video.stream import VideoStream

from pipeline_lib.runtime.digests import quick_digest
from pipeline_lib.runtime.errors import InputError
from pipeline_lib.storage.media_paths import media_of
from pipeline_lib.storage.store import key_of
from pipeline_lib.video.container import COPY_AGAIN, cropped_margins, open_video, refuse_too_long
from pipeline_lib.video.timeline import LATE_SECONDS, Timeline

_ROUNDING_SECONDS = 0.001  # Matroska stores milliseconds
_PACKETS_PER_SIGN_OF_LIFE = 500


@dataclass(frozen=True)
class Probed:
    seconds: float
    digest: str
    """Of what is shown: the files, the span, and whether plain decoding would have shown something else."""

    is_mended: bool
    notes: list[str]


def probe(path: Path) -> Probed:
    """A view's length: from the header where the file's own index bears it out, and else from the packets."""
    files, span = media_of(path)
    seconds, is_mended, notes = 0.0, False, []
    for file in files:
        with open_video(file) as (container, stream):
            timeline = Timeline(container, stream)
            if confirmed := _confirmed_header_seconds(stream):
                next(iter(timeline), None)
                seconds += confirmed + float(((stream.start_time or 0) - timeline.start) * timeline.tick)
            else:
                seconds += _scanned_seconds(file, timeline)
            notes += timeline.mends
            tracks = [each for each in container.streams.video if not each.disposition & Disposition.attached_pic]
            if len(tracks) > 1:
                notes.append(f"of its {len(tracks)} picture tracks, the one of {stream.width}x{stream.height} is used")
            best = container.streams.best("video")
            is_other = best in tracks and best is not stream
            is_mended |= bool(timeline.mends or is_other or cropped_margins(container, stream))
    refuse_too_long(path, seconds)
    digests = [quick_digest(file) for file in files]
    if span:
        if span[0] >= seconds:
            raise InputError(files[0], f"it ends at {seconds:.1f} s, before the span starts", "Correct the span.")
        if span[1] > seconds + LATE_SECONDS:
            notes.append(f"its file ends at {seconds:.1f} s, before the span does")
        seconds = round(min(seconds, span[1]) - span[0], 6)
    is_plain = len(files) == 1 and not span and not is_mended
    return Probed(seconds, digests[0] if is_plain else key_of(digests, span, is_mended), is_mended, notes)


def probe_job(path: Path) -> Iterator[Probed]:
    """`probe`, as a worker's job."""
    yield probe(path)


def estimate_seconds(path: Path) -> float:
    return probe(path).seconds


def frame_rate(path: Path) -> float:
    """A video's mean frames per second."""
    with open_video(path) as (_, stream):
        return float(stream.average_rate or stream.guessed_rate or 30)


def whole_frame_rate(path: Path) -> int:
    """A video's frames per second, rounded."""
    return max(1, round(frame_rate(path)))


def _confirmed_header_seconds(stream: VideoStream) -> float | None:
    """The header's length, if the file's index agrees with it."""
    entries = stream.index_entries
    if not (stream.duration and stream.time_base and stream.frames and len(entries) == stream.frames):
        return None
    claimed = float(stream.duration * stream.time_base)
    indexed = float((entries[-1].timestamp - entries[0].timestamp) * stream.time_base)
    return claimed if abs(claimed - indexed) <= 0.25 else None


def _scanned_seconds(path: Path, timeline: Timeline) -> float:
    """The length by the timestamps of all packets."""
    first = last = None
    end = ticks = 0
    for packet in timeline:
        if packet.is_discard:
            continue
        stamp = next((stamp for stamp in (packet.pts, packet.dts) if stamp is not None), end)
        ticks = packet.duration or (stamp - last if last is not None and stamp > last else ticks)
        first = stamp if first is None else min(first, stamp)
        last = stamp
        end = max(end, stamp + ticks)
    if first is None:
        raise InputError(path, "it holds no frames", COPY_AGAIN)
    return float((end - (first if timeline.origin is None else timeline.origin)) * timeline.tick)


def frames_before(job: tuple[Path, np.ndarray]) -> Iterator[np.ndarray | None]:
    """A worker's job. Its last item says how many of the video's frames begin before each of these times."""
    path, seconds = job
    files, span = media_of(path)
    length = np.inf if span is None else span[1] - span[0] - _ROUNDING_SECONDS
    times, before = [], 0.0
    for file in files:
        stamps: list[int] = []
        with open_video(file) as (container, stream):
            timeline = Timeline(container, stream)
            if span:
                timeline.seek(span[0])
            following = 0
            for packet in timeline:
                if span and ((packet.dts or 0) - timeline.start) * timeline.tick > length:
                    break
                if not packet.is_discard:
                    stamp = packet.dts if container.format.name == "avi" else packet.pts  # AVI stores no display times
                    stamps.append(following if stamp is None else stamp)
                    following = stamps[-1] + (packet.duration or 0)
                    if len(stamps) % _PACKETS_PER_SIGN_OF_LIFE == 0:
                        yield None
        origin = min(stamps, default=0) if timeline.origin is None else timeline.origin
        own = (np.sort(stamps) - origin) * float(timeline.tick)
        times.append(before + own[(own > -_ROUNDING_SECONDS) & (own < length)])
        before += estimate_seconds(file) if len(files) > 1 else 0
    yield np.searchsorted(np.concatenate(times), seconds - _ROUNDING_SECONDS)
