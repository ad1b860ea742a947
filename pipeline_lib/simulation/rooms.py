"""Rooms: an island and a side bench to work at, with furniture around them that gets in the way."""

import colorsys
from dataclasses import dataclass

import numpy as np

from pipeline_lib.geometry.poses import look_at
from pipeline_lib.simulation.props import PROPS
from pipeline_lib.simulation.shapes import Colour, Shape, ball, box, cylinder, turn

TABLE_HEIGHT = 0.9
ISLAND_HALF_SIZES = np.array([0.7, 0.5])
_STAND_OFF = 0.2
_BENCH_Y = 1.6
_HALF_ROOM = 3.4
_HUES = {
    20: "red",
    45: "brown",
    75: "yellow",
    160: "green",
    200: "teal",
    260: "blue",
    300: "purple",
    345: "pink",
    360: "red",
}
_PLANTS = ("no plants", "one plant", "two plants", "three plants", "four plants")


@dataclass(frozen=True)
class Station:
    """A place to stand and work. The heading is 0 when facing +Y, and grows anticlockwise."""

    position: np.ndarray
    heading: float


_X, _Y = ISLAND_HALF_SIZES + _STAND_OFF
STATIONS = (
    Station(np.array([-0.25, -_Y]), 0.0),
    Station(np.array([_X, 0.0]), np.pi / 2),
    Station(np.array([0.25, _Y]), np.pi),
    Station(np.array([-_X, 0.0]), -np.pi / 2),
    Station(np.array([0.0, _BENCH_Y - 0.3 - _STAND_OFF]), 0.0),
)


def muted_colour(random: np.random.Generator, saturation: float = 0.25, lightest: float = 0.9) -> Colour:
    return colorsys.hsv_to_rgb(
        random.random(), random.uniform(0.05, saturation), random.uniform(0.55 * lightest, lightest)
    )


def colour_name(colour: Colour) -> str:
    """Names a muted colour, such as `pale blue` or `dark grey`."""
    hue, saturation, value = colorsys.rgb_to_hsv(*colour)
    name = "grey" if saturation < 0.1 else next(name for degrees, name in _HUES.items() if 360 * hue <= degrees)
    return f"{'dark ' if value < 0.62 else 'pale ' if value > 0.77 else ''}{name}"


def furnish(random: np.random.Generator) -> tuple[list[Shape], str]:
    """Gives the fixed parts of one room, and a description of what it looks like."""
    floor, wall, top, cupboard = (muted_colour(random) for _ in range(4))
    side = 2 * _HALF_ROOM
    shapes: list[Shape] = [box((0, 0, -0.05), (side, side, 0.1), floor)]
    for quarter in range(4):
        picture = box((random.uniform(-2, 2), _HALF_ROOM, 1.5), (1.1, 0.16, 0.8), muted_colour(random, 0.7))
        parts = [box((0, _HALF_ROOM, 2), (side, 0.1, 4), wall), picture]
        shapes += [part.moved(turn(2, quarter * np.pi / 2), np.zeros(3)) for part in parts]
    for y, width, depth in [(0, *(2 * ISLAND_HALF_SIZES)), (_BENCH_Y, 1.3, 0.6)]:
        shapes.append(box((0, y, TABLE_HEIGHT - 0.025), (width, depth, 0.05), top))
        shapes.append(box((0, y, 0.425), (width - 0.1, depth - 0.1, 0.85), cupboard))
    plants = 0
    for angle in np.radians([-35, -90, -145, 160]) + random.uniform(-0.35, 0.35, 4):
        x, y = random.uniform(1.6, 1.85) * np.array([np.cos(angle), np.sin(angle)])
        height = random.uniform(1.2, 1.9)
        colour = muted_colour(random, 0.5)
        if random.random() < 0.6:  # a shelf, or else a plant on a stand
            shelf = box((0, 0, height / 2), (0.25, random.uniform(0.3, 0.5), height), colour)
            shapes.append(shelf.moved(turn(2, angle), np.array([x, y, 0])))
        else:
            shapes.append(cylinder((x, y, 0), (x, y, height - 0.3), 0.07, colour))
            shapes.append(ball((x, y, height - 0.2), 0.22, (0.25, 0.42, 0.25)))
            plants += 1
    colours = f"{colour_name(wall)} walls, {colour_name(floor)} flooring, {colour_name(top)} worktops"
    return shapes, f"a room with {colours} and {_PLANTS[plants]}"


def lay_out(random: np.random.Generator, props: list[str]) -> list[Shape]:
    """Idle objects and cartons for one take. They stay put, so that a missing one gives no step away."""
    spots = [(0.56, 0.36), (-0.56, 0.36), (0.56, -0.36), (0.25, -0.38), (-0.25, 0.38), (0.0, 0.0)]
    spots += [(0.5, _BENCH_Y + 0.15), (-0.5, _BENCH_Y + 0.15), (0.52, _BENCH_Y - 0.15)]
    carton: list[Shape] = [box((0, 0, 0.15), (0.16, 0.2, 0.3), muted_colour(random, 0.5))]
    things = [*(PROPS[name] for name in props), carton, carton]
    return [
        part.moved(turn(2, angle), np.array([x, y, TABLE_HEIGHT]))
        for (x, y), thing, angle in zip(random.permutation(spots), things, random.uniform(0, 6.28, 9), strict=False)
        for part in thing
    ]


def place_cameras(random: np.random.Generator, count: int) -> np.ndarray:
    """Tripods spread around the work area and aimed roughly at it: world_from_camera, (count, 3, 4)."""
    angles = 2 * np.pi * (random.random() + (random.permutation(count) + random.uniform(-0.3, 0.3, count)) / count)
    distances, heights = random.uniform(2.2, 2.9, count), random.uniform(1.25, 1.95, count)
    positions = np.stack([distances * np.cos(angles), distances * np.sin(angles), heights], axis=1)
    return look_at(positions, np.array([0, 0.2, 1.05]) + random.normal(0, [0.2, 0.2, 0.05], (count, 3)))
