"""From a decoded frame to an upright RGB array of the wanted size."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from av.video.frame import VideoFrame
from av.video.reformatter import VideoReformatter

Fit = Literal["stretch", "pad", "crop"]


@dataclass(frozen=True)
class Framing:
    """How a frame is brought to a size. `stretch` and `pad` keep the whole picture; `crop` keeps its centre."""

    size: tuple[int, int] | None = None
    """(width, height); None keeps the video's own."""

    fit: Fit = "stretch"
    interpolation: Literal["BILINEAR", "BICUBIC"] = "BILINEAR"
    crop_share: float = 1.0
    """With `crop`, the share of the shorter side that is kept, as the model's own preprocessing has it."""


class Converter:
    """Converts the frames of one video. Its first frame fixes the orientation and the size."""

    def __init__(self, first: VideoFrame, pixel_aspect: float, framing: Framing) -> None:
        self._quarter_turns, self._mirrored = _orientation(first)
        self._framing = framing
        self._reformatter = VideoReformatter()
        order = -1 if self._quarter_turns % 2 else 1  # sideways, width and height change places
        stored, shown = [first.width, first.height], [first.width * pixel_aspect, first.height]
        width, height = framing.size or stored[::order]
        self._size = (width, height)
        if framing.size and framing.fit != "stretch":
            shown_width, shown_height = shown[::order]
            scales = (width / shown_width, height / shown_height)
            scale = min(scales) if framing.fit == "pad" else max(scales) / framing.crop_share
            width, height = max(1, round(shown_width * scale)), max(1, round(shown_height * scale))
        self._stored_size = [width, height][::order]

    def __call__(self, frame: VideoFrame) -> np.ndarray:
        if frame.format.name == "nv12":  # from a GPU's decoder: the same samples, which scale alike only when planar
            frame = frame.reformat(format="yuv420p")
        width, height = self._stored_size
        interpolation = self._framing.interpolation
        pixels = self._reformatter.reformat(
            frame, width, height, "rgb24", interpolation=interpolation, threads=1
        ).to_ndarray()
        upright = np.rot90(pixels[:, ::-1] if self._mirrored else pixels, self._quarter_turns)
        return _centred(upright, *self._size)


def _orientation(frame: VideoFrame) -> tuple[int, bool]:
    """Anticlockwise quarter turns, and whether to mirror left and right before them."""
    side_data = frame.side_data.get("DISPLAYMATRIX")
    if side_data is None:
        return 0, False
    a, b, _, c, d = np.frombuffer(bytes(side_data), np.int32)[:5].tolist()
    mirrored = a * d - b * c < 0
    if mirrored:
        a, b = -a, -b
    return round(-math.atan2(b, a) / (math.pi / 2)) % 4, mirrored


def _centred(pixels: np.ndarray, width: int, height: int) -> np.ndarray:
    """Crops, or pads with black, around the centre. The result owns its memory."""
    top, left = max(0, (pixels.shape[0] - height) // 2), max(0, (pixels.shape[1] - width) // 2)
    kept = pixels[top : top + height, left : left + width]
    if kept.shape[:2] == (height, width):
        return kept.copy()
    canvas = np.zeros((height, width, 3), np.uint8)
    top, left = (height - kept.shape[0]) // 2, (width - kept.shape[1]) // 2
    canvas[top : top + kept.shape[0], left : left + kept.shape[1]] = kept
    return canvas
