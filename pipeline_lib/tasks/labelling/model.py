"""A labelling method with the names of its steps: training it, and its folder."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pipeline_lib.features.settings import motion_dim
from pipeline_lib.methods.labelling import BACKGROUND, Clock, Linear, Supervised, TakeFeatures
from pipeline_lib.runtime.devices import choose_device
from pipeline_lib.runtime.progress import progress
from pipeline_lib.tasks.labelling.settings import LabellingSettings
from pipeline_lib.training.model_folder import load_arrays, save_arrays
from pipeline_lib.training.outcomes import NotTrainable

Method = Clock | Linear | Supervised

_METHODS: dict[str, type[Method]] = {"clock": Clock, "linear": Linear, "supervised": Supervised}
_LEAST_BACKGROUND = 0.02  # of the rows; less is only the rounding of times


@dataclass(frozen=True)
class Labeller:
    """A trained labelling method, with the names of its steps."""

    name: str
    method: Method
    steps: list[str]
    recipes: dict[str, Any]
    """How its features were made."""

    @property
    def rows_per_second(self) -> int:
        return self.recipes["features"].get("rows_per_second", 1)

    def save(self, folder: Path) -> None:
        values, arrays = self.method.state()
        described = {"method": self.name, "steps": self.steps, "recipes": self.recipes, "values": values}
        save_arrays(folder, arrays, "labelling", described)

    @classmethod
    def load(cls, folder: Path) -> "Labeller":
        def described(saved: dict[str, Any]) -> Any:
            return _METHODS[saved["method"]], *(saved[key] for key in ("method", "steps", "recipes", "values"))

        def filled(parts: Any, arrays: dict[str, np.ndarray]) -> "Labeller":
            kind, name, steps, recipes, values = parts
            return cls(name, kind.from_state(values, arrays), steps, recipes)

        return load_arrays(folder, "labelling", described, filled)


def train_labeller(
    name: str,
    takes: Sequence[TakeFeatures],
    steps: list[str],
    recipe: dict[str, Any],
    settings: LabellingSettings,
    seed: int,
    device: str,
) -> Labeller:
    """Trains the named model on those of `takes` that have labels. `recipe` says how their features were made."""
    takes = [take for take in takes if take.labels is not None and take.views]
    if not takes:
        raise NotTrainable("no training take has labelled steps", "Add steps.csv, or keystep annotations.")
    if len(steps) == 1 and np.mean(np.concatenate([take.truth for take in takes]) == BACKGROUND) < _LEAST_BACKGROUND:
        reason = f"every labelled moment is {steps[0]!r}, so there is nothing to tell apart"
        raise NotTrainable(reason, "Give the steps different names, or leave the time between them unlabelled.")
    method: Method
    if name == "clock":
        method = Clock.fit(takes, len(steps))
    elif name == "linear":
        method = Linear.fit(takes, len(steps), rows_per_second=recipe["rows_per_second"])
    else:
        with progress("Training the labelling model", 1) as advance:
            method = Supervised.fit(
                takes,
                len(steps),
                motion_dim=motion_dim(recipe),
                network=settings.network,
                seed=seed,
                device=str(choose_device(device)),
                advance=advance,
            )
    return Labeller(name, method, steps, {"features": recipe})
