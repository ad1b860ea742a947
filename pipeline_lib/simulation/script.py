"""What the person does in one take, and where. Places are drawn without regard to the steps."""

from dataclasses import dataclass

import numpy as np

from pipeline_lib.simulation.activities import ScriptedActivity, ScriptedStep
from pipeline_lib.simulation.rooms import ISLAND_HALF_SIZES, STATIONS, Station

_SKIP, _SWAP, _REPEAT, _MOVE = 0.12, 0.25, 0.3, 0.55
_WALKING_METRES_PER_SECOND = 0.7


@dataclass(frozen=True)
class Episode:
    """A step at a station, or a pause (`step` is None) in which the person may walk to another."""

    start_seconds: float
    end_seconds: float
    step: ScriptedStep | None
    origin: Station
    station: Station

    def place(self, seconds: float) -> tuple[np.ndarray, float]:
        """The person's position on the floor, and their heading."""
        if self.origin is self.station:
            return self.station.position, self.station.heading
        share = float(np.clip((seconds - self.start_seconds) / (self.end_seconds - self.start_seconds), 0, 1))
        position = self._path(share)
        ahead = self._path(min(share + 0.02, 1)) - self._path(max(share - 0.02, 0))
        walking = np.exp(1j * np.arctan2(-ahead[0], ahead[1]))
        standing = np.exp(1j * (self.origin if share < 0.5 else self.station).heading)
        turned = min(1.0, 4 * min(share, 1 - share))
        return position, float(np.angle(standing) + turned * np.angle(walking / standing))

    def _path(self, share: float) -> np.ndarray:
        """A point on the walk between two stations, which goes around the island and never through it."""
        start, end = (complex(*station.position) for station in (self.origin, self.station))
        angle = np.angle(start) + share * np.angle(end / start)
        direction = np.array([np.cos(angle), np.sin(angle)])
        clear = 1 / np.max(np.abs(direction) / (ISLAND_HALF_SIZES + 0.2))
        return direction * max(clear, abs(start) + share * (abs(end) - abs(start)))


def write_script(random: np.random.Generator, activity: ScriptedActivity) -> list[Episode]:
    """Episodes that follow each other without a gap, from 0 to a whole number of seconds."""
    steps = [step for step in activity.steps if random.random() >= _SKIP] or list(activity.steps)
    for index in range(len(steps) - 1):
        if random.random() < _SWAP:
            steps[index], steps[index + 1] = steps[index + 1], steps[index]
    if len(steps) > 2 and random.random() < _REPEAT:
        first = int(random.integers(len(steps) - 2))
        steps.insert(int(random.integers(first + 2, len(steps) + 1)), steps[first])

    episodes: list[Episode] = []
    now = 0.0
    here = STATIONS[random.integers(len(STATIONS))]
    for index, step in enumerate(steps):
        there = STATIONS[random.integers(len(STATIONS))] if random.random() < _MOVE else here
        walk = float(np.linalg.norm(there.position - here.position)) * 1.4 / _WALKING_METRES_PER_SECOND
        start = round(now + walk + (random.uniform(0.5, 2.5) if index else random.uniform(0.5, 10)), 2)
        end = round(start + max(3.0, step.typical_seconds * random.lognormal(0, 0.3)), 2)
        episodes += [Episode(now, start, None, here, there), Episode(start, end, step, there, there)]
        now, here = end, there
    return [*episodes, Episode(now, float(np.ceil(now + random.uniform(0.5, 5))), None, here, here)]
