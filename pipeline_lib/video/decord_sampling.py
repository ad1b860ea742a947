"""The same frames through decord, for comparing with work that used it. Trust it on ordinary files only."""

from collections.abc import Generator
from pathlib import Path

import numpy as np
from av.video.frame import VideoFrame

from pipeline_lib.runtime.errors import InputError
from pipeline_lib.storage.media_paths import Media, media_of
from pipeline_lib.storage.row_time import row_count
from pipeline_lib.video.container import open_video
from pipeline_lib.video.picture import Converter, Framing
from pipeline_lib.video.probe import probe

_ROUNDING = 1 + 2e-7  # decord keeps its timestamps in float32


def sample_with_decord(
    path: Path, per_second: int, framing: Framing, rows_per_second: int = 1
) -> Generator[np.ndarray, None, None]:
    """Yields the frames that `sample_with_pyav` would, decoded by decord."""
    import decord

    if media_of(path) != Media([path]) or probe(path).is_mended:
        raise InputError(path, "decord would misread it, as it is no ordinary file", "Set features.decoder to pyav.")
    with open_video(path) as (_, stream):
        pixel_aspect = float(stream.sample_aspect_ratio or 1)
    reader = decord.VideoReader(str(path.absolute()), num_threads=1)
    spans = reader.get_frame_timestamp(np.arange(len(reader))).astype(np.float64)
    spans -= spans[0, 0]
    rows = row_count(spans[-1, 1] / _ROUNDING, rows_per_second)
    instants = (np.arange(rows * per_second // rows_per_second) + 0.5) / per_second
    convert, position = None, 0
    for index in np.searchsorted(spans[:, 0], instants * _ROUNDING, side="right") - 1:
        if index > position:
            reader.skip_frames(index - position)
        if index >= position:  # else the frame before is still on screen
            frame = VideoFrame.from_ndarray(reader.next().asnumpy(), format="rgb24")
            position = index + 1
        convert = convert or Converter(frame, pixel_aspect, framing)
        yield convert(frame)
