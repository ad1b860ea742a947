"""A ray caster with a depth buffer. Each shape is tested only within its rectangle on the screen."""

import copy
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from pipeline_lib.simulation.shapes import Shape

_CORNERS = np.array(list(itertools.product((-1, 1), repeat=3)))
_NEAR_METRES = 0.02


@dataclass(frozen=True)
class Projector:
    """A simulated pinhole camera's size and field of view."""

    width: int
    height: int
    degrees_across: float

    @property
    def focal_pixels(self) -> float:
        return self.width / 2 / float(np.tan(np.radians(self.degrees_across) / 2))

    @cached_property
    def rays(self) -> np.ndarray:
        """Unit rays through the pixels' centres, (3, height, width), in the camera's frame."""
        x, y = np.meshgrid(np.arange(self.width) - self.width / 2, np.arange(self.height) - self.height / 2)
        rays = np.stack([x + 0.5, y + 0.5, np.full_like(x, self.focal_pixels)])
        return (rays / np.linalg.norm(rays, axis=0)).astype(np.float32)


class Canvas:
    """One camera's picture as it is being drawn."""

    def __init__(self, lens: Projector, world_from_camera: np.ndarray, exposure: float) -> None:
        self._lens = lens
        self._rotation = world_from_camera[:, :3]
        self._origin = world_from_camera[:, 3]
        self._rays = (self._rotation.astype(np.float32) @ lens.rays.reshape(3, -1)).reshape(lens.rays.shape)
        self._depth = np.full((lens.height, lens.width), np.inf, np.float32)
        self._white = np.float32(255 * exposure)
        self.pixels = np.zeros((lens.height, lens.width, 3), np.uint8)

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin._depth, twin.pixels = self._depth.copy(), self.pixels.copy()
        return twin

    def draw(self, shapes: Sequence[Shape]) -> None:
        self._draw(shapes, None)

    def draw_and_measure(self, shapes: Sequence[Shape]) -> tuple[int, int]:
        """Draws the last shapes. Returns their pixels that show, and those that would in an empty room."""
        before = self._depth.copy()
        covered = np.zeros(self._depth.shape, bool)
        self._draw(shapes, covered)
        return int((self._depth < before).sum()), int(covered.sum())

    def _draw(self, shapes: Sequence[Shape], covered: np.ndarray | None) -> None:
        with np.errstate(invalid="ignore", divide="ignore", over="ignore"):  # NaN and infinity mean a miss
            for shape, (left, top, right, bottom) in zip(shapes, self._rectangles(shapes), strict=True):
                if left >= right or top >= bottom:
                    continue
                window = np.s_[top:bottom, left:right]
                distance, light = shape.hit(self._origin, self._rays[:, top:bottom, left:right])
                if covered is not None:
                    covered[window] |= distance < np.inf
                nearer = distance < self._depth[window]
                np.copyto(self._depth[window], distance, where=nearer)
                shade = (0.72 + 0.3 * light[nearer]) * self._white
                for channel, strength in enumerate(shape.colour):
                    self.pixels[top:bottom, left:right, channel][nearer] = np.minimum(shade * float(strength), 255)

    def _rectangles(self, shapes: Sequence[Shape]) -> list[list[int]]:
        """The left, top, right and bottom of the pixels that each shape may cover."""
        if not shapes:
            return []
        bounds = np.array([shape.bounds() for shape in shapes])
        corners = (bounds[:, :1] + bounds[:, 1:] * _CORNERS - self._origin) @ self._rotation
        depth = corners[..., 2:]
        size = np.array([self._lens.width, self._lens.height])
        spots = corners[..., :2] / np.maximum(depth, _NEAR_METRES) * self._lens.focal_pixels + size / 2
        low = np.floor(spots.min(axis=1))
        high = np.ceil(spots.max(axis=1))
        # A shape that reaches behind the camera runs off the screen, on each side where it has a corner.
        margin = depth * size / 2 / self._lens.focal_pixels
        aside = ((corners[..., :2] > margin).all(axis=1) | (corners[..., :2] < -margin).all(axis=1)).any(axis=1)
        reaches_behind = (depth < _NEAR_METRES).any(axis=1)
        low[reaches_behind & (corners[..., :2] < 0).any(axis=1)] = 0
        high[reaches_behind & (corners[..., :2] > 0).any(axis=1)] = np.inf
        high[aside | (depth < _NEAR_METRES).all(axis=(1, 2))] = 0
        return np.concatenate([low.clip(0, size), high.clip(0, size)], axis=1).astype(int).tolist()
