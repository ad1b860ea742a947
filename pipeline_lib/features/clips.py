"""Grouping a video's stream of frames into the model's inputs."""

import numpy as np


class ClipCutter:
    """An image model gets every frame alone. A video model gets, for each row, the frames around it."""

    def __init__(self, frames_per_row: int, clip_frames: int | None) -> None:
        self._length = clip_frames or 1
        self._stride = frames_per_row if clip_frames else 1
        self._frames: dict[int, np.ndarray] = {}
        self._received = self._cut = 0

    def add(self, frames: np.ndarray) -> list[np.ndarray]:
        """The clips that these frames complete, each (frames, height, width, 3)."""
        self._frames.update(enumerate(frames, self._received))
        self._received += len(frames)
        return self._clips(ended=False)

    def finish(self) -> list[np.ndarray]:
        """The clips that reach past the end, which repeat the last frame as the first ones repeat the first."""
        return self._clips(ended=True)

    def _clips(self, *, ended: bool) -> list[np.ndarray]:
        clips = []
        while self._cut * self._stride < self._received:
            first = self._cut * self._stride + (self._stride - self._length + 1) // 2
            if first + self._length > self._received and not ended:
                break
            indices = np.arange(first, first + self._length).clip(0, self._received - 1)
            clips.append(np.stack([self._frames[index] for index in indices]))
            self._cut += 1
            for index in [index for index in self._frames if index < indices[0]]:
                del self._frames[index]
        return clips
