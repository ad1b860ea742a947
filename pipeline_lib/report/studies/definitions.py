"""What a study is: which experiments it needs, and what it compares. Studies share those that they have in common."""

from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Run:
    """One experiment per seed. `changes` go on top of the workspace's parameters."""

    name: str
    models: tuple[str, ...]
    """The only ones that are trained, as `grounding.plain`."""

    changes: dict[str, str] = field(default_factory=dict)

    @property
    def stages(self) -> list[str]:
        """The stages to reproduce. A run of labelling alone needs few of them; any other run gets all."""
        return ["evaluate@labelling"] * all(model.startswith("labelling.") for model in self.models)


@dataclass(frozen=True)
class Arm:
    """A row of the table: one model's predictions from one run."""

    label: str
    run: Run
    model: str


@dataclass(frozen=True)
class Study:
    """A table that compares arms."""

    title: str
    arms: tuple[Arm, ...]
    comparisons: tuple[tuple[str, str], ...]
    """Each pair of labels gives a row for the first minus the second."""

    kind: Literal["views", "environments", "alignment", "steps"] = "views"
    folder: str = "predictions/grounding"
    """Under `data/`, with a table of items for each model."""


def against(baseline: Arm, *arms: Arm) -> tuple[tuple[str, str], ...]:
    """Pairs each arm with a baseline, as a study's comparisons."""
    return tuple((arm.label, baseline.label) for arm in arms)
