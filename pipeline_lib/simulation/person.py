"""The person's body, hands and head camera at any instant of a script."""

import bisect
from dataclasses import dataclass

import numpy as np

from pipeline_lib.geometry.poses import look_at
from pipeline_lib.simulation.props import PROPS
from pipeline_lib.simulation.rooms import TABLE_HEIGHT, muted_colour
from pipeline_lib.simulation.script import Episode
from pipeline_lib.simulation.shapes import Shape, ball, capsule, turn

_EYES = np.array([0, 0.17, 1.54])
_SKIN = np.array([[0.95, 0.78, 0.66], [0.4, 0.26, 0.18]])
_GLANCE_SECONDS = 0.5


@dataclass(frozen=True)
class Figure:
    body: list[Shape]
    head: list[Shape]
    """Apart from the body, because the head camera must not see it."""

    action: list[Shape]
    """The hands and what they hold: the things whose visibility is recorded."""


class Person:
    """Positions in here are the person's own (x right, y forward, z up) until `_frame` places them."""

    def __init__(self, random: np.random.Generator, script: list[Episode]) -> None:
        self._script = script
        self._starts = [episode.start_seconds for episode in script]
        self._shirt = muted_colour(random, 0.6)
        self._trousers = muted_colour(random, 0.5, 0.5)
        self._skin = tuple(_SKIN[0] + random.random() * (_SKIN[1] - _SKIN[0]))
        self._phases, self._hertz = random.uniform(0, 2 * np.pi, 6), random.uniform(0.03, 0.14, 6)

    def head_camera(self, seconds: np.ndarray) -> np.ndarray:
        """Upright world_from_camera poses, (n, 3, 4). The eyes follow the work, and wander a little."""
        eyes, targets = [], []
        for instant in seconds.tolist():
            episode = self._episode(instant)
            drift = self._drift(instant)
            rotation, origin = self._frame(episode, instant)
            gaze = np.array([0, 0.9, 1.1])
            if episode.step:
                work = self._work_point(episode, drift) + np.array([0.08, 0, 0.1])
                edge = min(instant - episode.start_seconds, episode.end_seconds - instant)
                gaze += (work - gaze) * min(1.0, 0.6 + edge / _GLANCE_SECONDS)
            eyes.append(rotation @ _EYES + origin)
            targets.append(rotation @ (gaze + 0.07 * drift[3:]) + origin)
        return look_at(np.array(eyes), np.array(targets))

    def figure(self, seconds: float) -> Figure:
        """The person's shapes at an instant."""
        episode = self._episode(seconds)
        stride = 0.0 if episode.origin is episode.station else 0.2 * np.sin(5 * seconds)
        hands = [np.array([-0.27, 0.05 - stride, 0.82]), np.array([0.27, 0.05 + stride, 0.82])]
        action: list[Shape] = []
        if step := episode.step:
            work = self._work_point(episode, self._drift(seconds))
            tool = work + step.motion.tool_offset(seconds)
            hands = [work + np.array([-0.11, -0.04, 0.06]), tool + np.array([0.06, -0.04, 0.05])]
            action += [part.moved(np.eye(3), work) for part in PROPS[step.held]]
            if step.tool:
                action += [part.moved(turn(1, -step.motion.tilt), tool) for part in PROPS[step.tool]]
        action += [ball(hand, 0.045, self._skin) for hand in hands]

        body: list[Shape] = []
        for side, hand in zip((-1, 1), hands, strict=True):
            shoulder = np.array([0.21 * side, -0.02, 1.36])
            elbow = (shoulder + hand) / 2 + np.array([0.07 * side, -0.06, -0.06])
            body += [
                capsule((0.1 * side, stride * side, 0.08), (0.09 * side, -0.03, 0.85), 0.085, self._trousers),
                capsule((0.07 * side, -0.04, 0.95), (0.1 * side, -0.04, 1.32), 0.125, self._shirt),
                capsule(shoulder, elbow, 0.05, self._shirt),
                capsule(elbow, elbow + 0.85 * (hand - elbow), 0.036, self._shirt),
            ]
        head = [ball((0, 0.07, 1.53), 0.1, self._skin), ball((0, 0.04, 1.56), 0.103, (0.15, 0.1, 0.08))]
        rotation, origin = self._frame(episode, seconds)
        return Figure(*([part.moved(rotation, origin) for part in parts] for parts in (body, head, action)))

    def _episode(self, seconds: float) -> Episode:
        return self._script[bisect.bisect_right(self._starts, seconds) - 1]

    def _drift(self, seconds: float) -> np.ndarray:
        """Six slow waves, by which the body and the gaze wander."""
        return np.sin(2 * np.pi * self._hertz * seconds + self._phases)

    def _frame(self, episode: Episode, seconds: float) -> tuple[np.ndarray, np.ndarray]:
        """The rotation and the origin that place the person in the room."""
        position, heading = episode.place(seconds)
        return turn(2, heading + 0.3 * self._drift(seconds)[0]), np.array([*position, 0])

    @staticmethod
    def _work_point(episode: Episode, drift: np.ndarray) -> np.ndarray:
        assert episode.step
        return np.array([-0.07 + 0.04 * drift[1], 0.42 + 0.03 * drift[2], TABLE_HEIGHT + episode.step.motion.lift])
