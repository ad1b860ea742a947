"""From a frame's feature maps to a coarse grid of patch tokens."""

import numpy as np
import torch
from torch.nn.functional import adaptive_avg_pool2d, adaptive_max_pool2d

from pipeline_lib.features.settings import PatchSettings

_BACKGROUND_FRAMES = 128


class PatchPooler:
    """For one video, whose frames come in order. No token depends on a later frame."""

    def __init__(self, settings: PatchSettings, size: tuple[int, int]) -> None:
        self._settings, self._aspect = settings, size[0] / size[1]
        self._backgrounds: dict[int, torch.Tensor] = {}
        self._seen = 0

    def add(self, maps: list[torch.Tensor]) -> np.ndarray:
        """From one (frames, channels, positions) map per layer to (frames, cells x values), cells row by row."""
        grid, parts = self._settings.grid[::-1], []
        for number, layer in enumerate(maps):
            layer = layer.float().unflatten(2, _rows_and_columns(layer.shape[2], self._aspect))
            parts.append(adaptive_avg_pool2d(layer, grid))
            if self._settings.foreground:
                parts.append(adaptive_max_pool2d(self._rises(number, layer), grid))
        self._seen += len(maps[0])
        return torch.cat(parts, dim=1).permute(0, 2, 3, 1).flatten(1).cpu().numpy()

    def _rises(self, number: int, layer: torch.Tensor) -> torch.Tensor:
        """What each frame has beyond the running mean of the frames before it."""
        rises = torch.empty_like(layer)
        background = self._backgrounds.setdefault(number, layer[0].clone())
        for seen, (frame, rise) in enumerate(zip(layer, rises, strict=True), self._seen + 1):
            background.add_(torch.sub(frame, background, out=rise), alpha=1 / min(seen, _BACKGROUND_FRAMES))
        return rises.relu_()


def _rows_and_columns(positions: int, aspect: float) -> tuple[int, int]:
    """Backbones flatten their maps. The shape is the one that is nearest to the picture's own."""
    shapes = [(rows, positions // rows) for rows in range(1, positions + 1) if positions % rows == 0]
    return min(shapes, key=lambda shape: abs(np.log(shape[1] / shape[0] / aspect)))
