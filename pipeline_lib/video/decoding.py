"""One forward pass over a video that decodes as little as it can."""

import bisect
from collections import deque
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path

import av
from av.container import InputContainer
from av.packet import Packet
from av.video.frame import VideoFrame
from av.video.stream import VideoStream

from pipeline_lib.runtime.errors import InputError
from pipeline_lib.video.container import COPY_AGAIN, refuse_too_long

_LOOK_AHEAD_PACKETS = 32  # twice the furthest that H.264 may reorder a frame
_EXACT_TIMESTAMPS = {"mov", "matroska", "mpegts"}

IsWanted = Callable[[Fraction, Fraction], bool]


def shown_frames(
    path: Path, container: InputContainer, stream: VideoStream, is_wanted: IsWanted, notes: list[str]
) -> Iterator[tuple[VideoFrame, Fraction, bool]]:
    """Yields `(frame, seconds until which it stays on screen, whether it is the last)`.

    A frame may be left out if `is_wanted(start, end)` is false for its time on screen; the frame before
    it then takes that time too. Damage that the decoder concealed is described in `notes`.
    """
    assert stream.time_base
    tick = Fraction(stream.time_base.numerator, stream.time_base.denominator)
    origin: int | None = None

    def is_needed(start: int, end: int) -> bool:
        return origin is None or is_wanted((start - origin) * tick, (end - origin) * tick)

    previous, stamp, gap, concealed = None, 0, 0, 0
    for frame in _decode(path, container, stream, is_needed, notes):
        # AVI stores no display times, and FFmpeg's guesses at them are wrong around B-frames.
        claimed = frame.dts if container.format.name == "avi" else frame.best_effort_timestamp
        if previous is None:
            origin = stamp = claimed or 0
        else:
            assert origin is not None
            now = stamp + (previous.duration or gap) if claimed is None else max(stamp, claimed)
            if claimed is not None and (stamp - claimed) * tick > 1:
                cause = f"its timestamps jump back at {float((stamp - origin) * tick):.1f} s"
                raise InputError(path, cause, "If files were joined, join them again with ffmpeg's concat.")
            stamp, gap = now, now - stamp or gap
            refuse_too_long(path, float((stamp - origin) * tick))
            yield previous, (stamp - origin) * tick, False
        concealed += frame.is_corrupt
        previous = frame
    if previous is None or origin is None:
        raise InputError(path, "it holds no frames", COPY_AGAIN)
    seconds = (stamp + (previous.duration or gap) - origin) * tick
    refuse_too_long(path, float(seconds))
    if concealed:
        notes.append(f"the decoder concealed damage in {concealed} of its frames")
    claimed_seconds = _claimed_seconds(container, stream)
    if claimed_seconds > seconds + 1:
        notes.append(f"its header claims {claimed_seconds:.1f} s, but its frames end at {float(seconds):.1f} s")
    yield previous, seconds, True


def _claimed_seconds(container: InputContainer, stream: VideoStream) -> float:
    """The length that the header states."""
    if stream.duration and stream.time_base:
        return float(stream.duration * stream.time_base)
    ends = (container.duration or 0) / av.time_base
    return ends - (container.start_time or 0) / av.time_base


def _decode(
    path: Path, container: InputContainer, stream: VideoStream, is_needed: Callable[[int, int], bool], notes: list[str]
) -> Iterator[VideoFrame]:
    """Yields the stream's frames, less the non-reference ones that are not needed."""
    codec = stream.codec_context
    # Only in H.264 is a non-reference frame sure to be unused: HEVC's may serve a higher temporal layer.
    may_skip = codec.name == "h264" and container.format.name.split(",")[0] in _EXACT_TIMESTAMPS
    for packet, next_stamp, is_last in _with_successors(container.demux(stream)):
        if may_skip:
            needed = packet.pts is None or next_stamp is None or is_needed(packet.pts, next_stamp)
            codec.skip_frame = "DEFAULT" if needed else "NONREF"
        try:
            frames = stream.decode(packet)
        except av.InvalidDataError:
            if not is_last:
                raise
            notes.append("its last frame is incomplete, and was left out")
            continue
        for frame in frames:
            if may_skip and frame.interlaced_frame:  # a frame's two fields may come in two packets
                may_skip, codec.skip_frame = False, "DEFAULT"
            yield frame
    yield from stream.decode(None)


def _with_successors(packets: Iterator[Packet]) -> Iterator[tuple[Packet, int | None, bool]]:
    """Yields `(packet, timestamp of the frame shown after it, whether it is the last packet)`.

    A successor beyond the look-ahead is missed, which only makes a frame seem to last longer.
    """
    ahead: deque[Packet] = deque()
    stamps: list[int] = []

    def release() -> tuple[Packet, int | None, bool]:
        packet = ahead.popleft()
        place = len(stamps) if packet.pts is None else bisect.bisect_right(stamps, packet.pts)
        return packet, stamps[place] if place < len(stamps) else None, not ahead

    for packet in packets:
        if not packet.size:
            continue
        ahead.append(packet)
        if packet.pts is not None and not packet.is_discard:
            bisect.insort(stamps, packet.pts)
            del stamps[: -3 * _LOOK_AHEAD_PACKETS]
        if len(ahead) > _LOOK_AHEAD_PACKETS:
            yield release()
    while ahead:
        yield release()
