"""From a video's feature maps to rows of features."""

import numpy as np
import torch

BACKGROUND_INPUTS = 128
"""`foreground` takes the background from blocks of this many inputs; the last block has up to half more."""


class Pooler:
    """For one video. Feed it each input's maps in order; it returns the rows that are complete."""

    def __init__(self, pooling: str, inputs_per_row: int) -> None:
        self._pooling, self._inputs_per_row = pooling, inputs_per_row
        self._held: list[list[torch.Tensor]] = []
        self._vectors: list[torch.Tensor] = []

    def add(self, maps: list[torch.Tensor]) -> np.ndarray | None:
        """`maps` has one (inputs, channels, positions) tensor per layer."""
        if self._pooling == "foreground":
            # Copies, or a few inputs would keep a whole batch of other videos' maps alive.
            self._held += [[layer.clone() for layer in layers] for layers in zip(*maps, strict=True)]
            while len(self._held) >= BACKGROUND_INPUTS * 3 // 2:
                self._vectors += _foreground(self._held[:BACKGROUND_INPUTS])
                del self._held[:BACKGROUND_INPUTS]
        else:
            reduce = torch.amax if self._pooling == "max" else torch.mean
            self._vectors += torch.cat([reduce(layer.float(), dim=2) for layer in maps], dim=1).unbind()
        return self._rows()

    def finish(self) -> np.ndarray | None:
        if self._held:
            self._vectors += _foreground(self._held)
        return self._rows()

    def _rows(self) -> np.ndarray | None:
        complete = len(self._vectors) // self._inputs_per_row * self._inputs_per_row
        if not complete:
            return None
        vectors, self._vectors = torch.stack(self._vectors[:complete]), self._vectors[complete:]
        return vectors.unflatten(0, (-1, self._inputs_per_row)).mean(dim=1).cpu().numpy()


def _foreground(block: list[list[torch.Tensor]]) -> list[torch.Tensor]:
    """What each input has beyond the block's mean map, by its maximum and its root mean square over positions.

    Hands and objects fill a few positions of a wide shot, and drown in an average over all of them.
    """
    backgrounds = []
    for layer in zip(*block, strict=True):
        total = torch.zeros_like(layer[0], dtype=torch.float32)
        for one in layer:
            total += one
        backgrounds.append(total / len(block))
    vectors = []
    for layers in block:
        rises = [(layer - background).relu_() for layer, background in zip(layers, backgrounds, strict=True)]
        vectors.append(torch.cat([part for rise in rises for part in (rise.amax(1), rise.square().mean(1).sqrt())]))
    return vectors
