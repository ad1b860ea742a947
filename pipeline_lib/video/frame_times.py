"""When each of a video's frames is shown, read from its packets without decoding them."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from pipeline_lib.video.container import open_video

_ROUNDING_SECONDS = 0.001  # Matroska stores milliseconds
_PACKETS_PER_SIGN_OF_LIFE = 500


def frames_before(job: tuple[Path, np.ndarray]) -> Iterator[np.ndarray | None]:
    """A worker's job. Its last item says how many of the video's frames begin before each of these times."""
    path, seconds = job
    stamps: list[int] = []
    with open_video(path) as (container, stream):
        tick, following = float(stream.time_base or 0), 0
        for packet in container.demux(stream):
            if packet.size and not packet.is_discard:
                stamp = packet.dts if container.format.name == "avi" else packet.pts  # AVI stores no display times
                stamps.append(following if stamp is None else stamp)
                following = stamps[-1] + (packet.duration or 0)
                if len(stamps) % _PACKETS_PER_SIGN_OF_LIFE == 0:
                    yield None
    yield np.searchsorted((np.sort(stamps) - min(stamps, default=0)) * tick, seconds - _ROUNDING_SECONDS)
