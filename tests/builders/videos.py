"""Videos whose frames show their own number, and a naive way to sample them."""

import math
from fractions import Fraction

import av
import numpy as np

BITS = 18


def numbered_frame(number, width=144, height=32):
    """The number in binary as bars across the top half, a red corner at the bottom left, and something moving."""
    pixels = np.full((height, width, 3), 90, np.uint8)
    bits = (number >> np.arange(BITS)) & 1
    pixels[: height // 2] = (255 * bits[np.arange(width) * BITS // width])[None, :, None]
    pixels[height // 2 :, : width // 4] = (255, 0, 0)
    pixels[-4:, width // 2 + number % (width // 2 - 4) :][:, :4] = 200
    return pixels


def number_of(pixels):
    height, width, _ = pixels.shape
    assert pixels[-height // 4, width // 8, 0] > 200 > 60 > pixels[-height // 4, width // 8, 1], "not upright"
    bars = pixels[height // 4, ((np.arange(BITS) + 0.5) * width / BITS).astype(int), 1]
    return int(((bars > 127) << np.arange(BITS)).sum())


def write_numbered(
    path, frames=45, rate=30, *, ticks=None, codec="libx264", pix_fmt="yuv420p", size=(144, 32), first=0, **more
):
    """`ticks` gives each frame's timestamp in units of 1 / rate. `turns` and `mirror` say how a player must show it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    turns, mirror = more.get("turns", 0), more.get("mirror", False)
    with av.open(f"file:{path}", "w", options=more.get("muxer", {})) as container:
        others = more["before"](container) if "before" in more else []
        options = {"libx264": {"x264-params": "bframes=3:b-adapt=0"}, "libx265": {"x265-params": "log-level=none"}}
        stream = container.add_stream(codec, rate=Fraction(rate), options=more.get("options", options.get(codec)))
        stream.codec_context.pix_fmt, stream.codec_context.thread_count = pix_fmt, 1
        stream.codec_context.width, stream.codec_context.height = size[::-1] if turns % 2 else size
        stream.disposition = av.stream.Disposition.default
        if turns or mirror:
            stream.set_display_rotation(90 * turns, hflip=mirror)
        for other, frame in others:
            container.mux(other.encode(frame) + other.encode())
        for number, tick in enumerate(range(frames) if ticks is None else ticks):
            shown = numbered_frame(first + number, *size)
            stored = np.rot90(shown[:, ::-1] if mirror else shown, -turns)
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(stored), format="rgb24")
            frame.pts, frame.time_base = tick, 1 / Fraction(rate)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def decode_everything(path, per_second=1):
    """The rule of time, applied to every frame of a plain decode."""
    with av.open(str(path)) as container:
        frames = list(container.decode(container.streams.best("video")))
        times = [(frame.pts - frames[0].pts) * frame.time_base for frame in frames]
        seconds = times[-1] + frames[-1].duration * frames[-1].time_base
        rows = max(1, math.ceil(seconds - Fraction(1, 2)))
        instants = [Fraction(2 * k + 1, 2 * per_second) for k in range(rows * per_second)]
        chosen = [frames[max(n for n, time in enumerate(times) if time <= instant)] for instant in instants]
        return [np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90)) for frame in chosen]
