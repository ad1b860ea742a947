"""The demo's activities. Objects recur across steps, so a step is a tool, an object and a motion together."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Motion:
    """Where the right hand's tool goes, relative to the object: x to the right, y forward, z up, in metres."""

    centre: tuple[float, float, float]
    swing: tuple[float, float, float]
    tilt: float = 0.0
    """Radians by which the tool's tip dips."""

    lift: float = 0.0
    """How far the left hand raises the object off the table."""

    hertz: float = 0.6

    def tool_offset(self, seconds: float) -> np.ndarray:
        phase = 2 * np.pi * self.hertz * seconds
        return np.array(self.centre) + np.array(self.swing) * [np.sin(phase), np.cos(phase), np.sin(phase)]


_POUR = Motion((0.2, 0, 0.2), (0.01, 0.01, 0.03), tilt=0.9, hertz=0.3)
_STIR = Motion((0.05, 0, 0.28), (0.035, 0.035, 0), tilt=1.2, hertz=0.8)
_CHOP = Motion((0.16, 0, 0.1), (0.01, 0, 0.06), tilt=0.15, hertz=0.7)
_PRESS = Motion((0.06, 0, 0.14), (0, 0, 0.04), hertz=0.45)
_WIPE = Motion((0.12, 0, 0.06), (0.05, 0.08, 0), lift=0.1, hertz=0.7)
_TWIST = Motion((0.16, 0, 0.08), (0.02, 0.1, 0), hertz=0.4)
_PULL = Motion((0.24, 0, 0.14), (0.1, 0, 0.06), tilt=0.3, hertz=0.3)
_PUMP = Motion((0.25, 0, 0.08), (0, 0, 0.08), hertz=0.8)
_SCOOP = Motion((0.15, 0, 0.27), (0.06, 0, 0.05), tilt=0.6, hertz=0.35)
_RAISE = Motion((0.16, 0, -0.05), (0.01, 0.01, 0.02), lift=0.34, hertz=0.3)


@dataclass(frozen=True)
class ScriptedStep:
    name: str
    held: str
    """The object at the left hand."""

    tool: str | None
    motion: Motion
    typical_seconds: float


@dataclass(frozen=True)
class ScriptedActivity:
    name: str
    steps: tuple[ScriptedStep, ...]

    @property
    def props(self) -> list[str]:
        return sorted({name for step in self.steps for name in (step.held, step.tool) if name})


ACTIVITIES = (
    ScriptedActivity(
        "Making tea",
        (
            ScriptedStep("Fill the kettle from the jug", "kettle", "jug", _POUR, 9),
            ScriptedStep("Put tea into the mug", "mug", "tea box", _PRESS, 5),
            ScriptedStep("Pour hot water into the mug", "mug", "kettle", _POUR, 8),
            ScriptedStep("Slice the lemon with a knife", "lemon", "knife", _CHOP, 12),
            ScriptedStep("Squeeze the lemon over the mug", "mug", "lemon", _PRESS, 6),
            ScriptedStep("Stir the tea with a spoon", "mug", "spoon", _STIR, 10),
            ScriptedStep("Drink from the mug", "mug", None, _RAISE, 7),
        ),
    ),
    ScriptedActivity(
        "Repairing a wheel",
        (
            ScriptedStep("Loosen the axle nut with a wrench", "wheel", "wrench", _TWIST, 9),
            ScriptedStep("Pull the inner tube out of the wheel", "wheel", "tube", _PULL, 7),
            ScriptedStep("Look for the puncture in the tube", "tube", None, _RAISE, 10),
            ScriptedStep("Press a patch onto the tube", "tube", "patch", _PRESS, 6),
            ScriptedStep("Pump up the tyre", "wheel", "pump", _PUMP, 12),
            ScriptedStep("Oil the hub", "wheel", "oil can", _POUR, 5),
            ScriptedStep("Wipe the wheel with a cloth", "wheel", "cloth", _WIPE, 8),
        ),
    ),
    ScriptedActivity(
        "Potting a plant",
        (
            ScriptedStep("Wipe the pot with a cloth", "pot", "cloth", _WIPE, 6),
            ScriptedStep("Loosen the soil in the bag", "soil bag", "trowel", _STIR, 8),
            ScriptedStep("Scoop soil into the pot", "pot", "trowel", _SCOOP, 12),
            ScriptedStep("Inspect the roots of the seedling", "seedling", None, _RAISE, 5),
            ScriptedStep("Trim the seedling with shears", "seedling", "shears", _CHOP, 10),
            ScriptedStep("Set the seedling in the pot", "pot", "seedling", _PRESS, 7),
            ScriptedStep("Water the pot", "pot", "watering can", _POUR, 9),
        ),
    ),
)
