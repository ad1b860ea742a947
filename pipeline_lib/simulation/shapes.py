"""Solids, and where rays hit them.

`hit(origin, rays)` takes unit rays (3, ...) and returns the distance to the surface (infinite for a miss)
and the cosine between the surface's normal and the light.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

Colour = tuple[float, float, float]

LIGHT = np.array([0.36, 0.48, 0.8])


def _dots(vectors: list[np.ndarray] | np.ndarray, rays: np.ndarray) -> np.ndarray:
    return (np.array(vectors, np.float32) @ rays.reshape(3, -1)).reshape(-1, *rays.shape[1:])


@dataclass(frozen=True)
class Rod:
    """A cylinder between two points. With round ends it is a capsule, or a ball if the points coincide."""

    start: np.ndarray
    end: np.ndarray
    radius: float
    colour: Colour
    round_ends: bool = True

    def moved(self, rotation: np.ndarray, offset: np.ndarray) -> Self:
        return replace(self, start=rotation @ self.start + offset, end=rotation @ self.end + offset)

    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The centre and half sizes of an upright box around it."""
        return (self.start + self.end) / 2, np.abs(self.end - self.start) / 2 + self.radius

    def hit(self, origin: np.ndarray, rays: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        to_start = self.start - origin
        axis = self.end - self.start
        length = float(np.sqrt(axis @ axis))
        axis = axis / max(length, 1e-9)
        towards, along, lit = _dots([to_start, axis, LIGHT], rays)
        offset, squared = float(to_start @ axis), float(to_start @ to_start)
        across = np.maximum(1 - along * along, 1e-6)
        if self.round_ends:  # the ball centred where the axis passes nearest to the ray
            place = np.minimum(np.maximum((towards * along - offset) / across, 0), length)
            middle = towards + place * along
            distance = middle - np.sqrt(self.radius**2 - squared - place * (2 * offset + place) + middle**2)
        else:
            middle = (towards - along * offset) / across
            half = np.sqrt(middle**2 - (squared - offset**2 - self.radius**2) / across)
            first_cap = offset / along
            second_cap = (offset + length) / along
            cap = np.minimum(first_cap, second_cap)
            side = middle - half
            distance = np.maximum(cap, side)
            distance[distance > np.minimum(middle + half, np.maximum(first_cap, second_cap))] = np.nan
            place = distance * along - offset
        light = (distance * lit - float(to_start @ LIGHT) - place * float(axis @ LIGHT)) / self.radius
        if not self.round_ends:
            light = np.where(cap > side, -np.sign(along) * float(axis @ LIGHT), light)
        return np.where(distance > 0, distance, np.inf), light


@dataclass(frozen=True)
class Box:
    centre: np.ndarray
    half_sizes: np.ndarray
    colour: Colour
    rotation: np.ndarray

    def moved(self, rotation: np.ndarray, offset: np.ndarray) -> Self:
        return replace(self, centre=rotation @ self.centre + offset, rotation=rotation @ self.rotation)

    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        return self.centre, np.abs(self.rotation) @ self.half_sizes

    def hit(self, origin: np.ndarray, rays: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        inverse = 1 / _dots(self.rotation.T, rays)
        middle = ((self.centre - origin) @ self.rotation).astype(np.float32)[:, None, None] * inverse
        reach = self.half_sizes.astype(np.float32)[:, None, None] * np.abs(inverse)
        entries = middle - reach
        distance = entries.max(axis=0)
        facing = -np.sign(inverse) * (LIGHT @ self.rotation).astype(np.float32)[:, None, None]
        light = np.where(entries[0] == distance, facing[0], np.where(entries[1] == distance, *facing[1:]))
        return np.where((distance > 0) & (distance <= (middle + reach).min(axis=0)), distance, np.inf), light


Shape = Rod | Box
Point = tuple[float, float, float] | np.ndarray


def ball(centre: Point, radius: float, colour: Colour) -> Rod:
    return capsule(centre, centre, radius, colour)


def capsule(start: Point, end: Point, radius: float, colour: Colour) -> Rod:
    return Rod(np.array(start, float), np.array(end, float), radius, colour)


def cylinder(start: Point, end: Point, radius: float, colour: Colour) -> Rod:
    return Rod(np.array(start, float), np.array(end, float), radius, colour, round_ends=False)


def box(centre: Point, sizes: Point, colour: Colour) -> Box:
    return Box(np.array(centre, float), np.array(sizes, float) / 2, colour, np.eye(3))


def turn(axis: int, angle: float) -> np.ndarray:
    """The rotation by `angle` radians about world axis 0, 1 or 2."""
    rotation = np.eye(3)
    first = (axis + 1) % 3
    second = (axis + 2) % 3
    rotation[first, first] = rotation[second, second] = np.cos(angle)
    rotation[second, first] = np.sin(angle)
    rotation[first, second] = -np.sin(angle)
    return rotation
