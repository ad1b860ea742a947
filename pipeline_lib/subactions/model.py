"""One method's models of some activities: fitting them, and their folder."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from pipeline_lib.runtime.errors import InputError
from pipeline_lib.runtime.progress import log
from pipeline_lib.subactions.activities import Activity, Views
from pipeline_lib.subactions.crossfit import Crossfit, fit_crossfit
from pipeline_lib.subactions.recordings import Recording, Segmenter, equal_split
from pipeline_lib.subactions.settings import (
    METHODS,
    MOST_STEPS,
    CrossfitSettings,
    StepCount,
)
from pipeline_lib.training.model_folder import load_arrays, save_arrays
from pipeline_lib.training.outcomes import Curves
from pipeline_lib.training.settings import TrainingSettings

_TRAINED_ON: dict[str, Views] = {"crossfit": "fused", "crossfit_single": "each"}


@dataclass(frozen=True)
class EqualSplit:
    steps: int

    def segment(self, recordings: list[Recording]) -> list[np.ndarray]:
        return [equal_split(len(recording), self.steps) for recording in recordings]

    def arrays(self) -> dict[str, np.ndarray]:
        return {}


def count_steps(activity: Activity, wanted: StepCount, seed: int) -> int:
    """Without labels to count, `labels` is `auto`."""
    if isinstance(wanted, int):
        return wanted
    if wanted == "labels" and activity.labelled_steps:
        if activity.labelled_steps > MOST_STEPS:
            raise InputError(activity.name, f"its labels name more than {MOST_STEPS} steps", "Give a number of steps.")
        return activity.labelled_steps
    from pipeline_lib.subactions.counting import estimate_steps

    steps = estimate_steps(activity.recordings, seed)
    log.info("%s: about %d steps, by estimate.", activity.name, steps)
    return steps


@dataclass
class SubactionModel:
    method: str
    settings: Any
    recipes: dict[str, Any]
    """How its features were made, where crossview made them."""

    dim: int = 0
    steps: dict[str, int] = field(default_factory=dict)
    segmenters: dict[str, Segmenter] = field(default_factory=dict)
    """Both are by activity."""

    @property
    def views(self) -> Views:
        return _TRAINED_ON.get(self.method, "exo")

    def fit(self, activity: Activity, steps: int, seed: int, device: str) -> tuple[list[np.ndarray], Curves]:
        """Never looks at a label. Returns its segmentations of `activity.seen_as(self.views)`, and its losses."""
        recordings, name, curves = activity.seen_as(self.views), activity.name, Curves()
        self.dim, self.steps[name] = recordings[0].tracks[0].features.shape[1], steps
        if isinstance(self.settings, CrossfitSettings):
            crossfit, labels = fit_crossfit(recordings, steps, self.settings, seed)
            self.segmenters[name] = crossfit
            if crossfit.decoding == "even":
                log.warning("%s: nothing recurs beyond chance, so %s keeps the equal split.", name, self.method)
            return labels, curves
        if self.method == "equal_split":
            self.segmenters[name] = EqualSplit(steps)
        else:
            from pipeline_lib.runtime.devices import choose_device
            from pipeline_lib.subactions.cte import fit_cte
            from pipeline_lib.subactions.ude import fit_ude

            fit = fit_ude if self.method == "ude" else fit_cte
            title, on = f"{self.method} on {name}", choose_device(device)
            self.segmenters[name], curves = fit(title, recordings, steps, self.settings, seed, on)
        return self.segmenters[name].segment(recordings), curves

    def save(self, folder: Path) -> None:
        arrays = {
            f"{number}/{key}": array
            for number, name in enumerate(self.steps)
            for key, array in self.segmenters[name].arrays().items()
        }
        described = {"method": self.method, "settings": self.settings and asdict(self.settings), "dim": self.dim}
        save_arrays(folder, arrays, "subactions", described | {"steps": self.steps, "recipes": self.recipes})

    @classmethod
    def load(cls, folder: Path) -> "SubactionModel":
        return load_arrays(folder, "subactions", cls._described, cls._filled)

    @classmethod
    def _described(cls, saved: dict[str, Any]) -> "SubactionModel":
        settings = saved["settings"]
        if settings:
            training = {"training": TrainingSettings(**settings["training"])} if "training" in settings else {}
            settings = METHODS[saved["method"]][1](**settings | training)
        return cls(saved["method"], settings, saved["recipes"], saved["dim"], saved["steps"])

    def _filled(self, arrays: dict[str, np.ndarray]) -> Self:
        for number, (name, steps) in enumerate(self.steps.items()):
            own = {key.partition("/")[2]: array for key, array in arrays.items() if key.startswith(f"{number}/")}
            if isinstance(self.settings, CrossfitSettings):
                self.segmenters[name] = Crossfit.from_arrays(own)
            elif self.settings is None:
                self.segmenters[name] = EqualSplit(steps)
            else:
                from pipeline_lib.subactions.cte import Cte
                from pipeline_lib.subactions.ude import Ude

                is_ude = self.method == "ude"
                self.segmenters[name] = Ude.from_arrays(own, self.settings) if is_ude else Cte.from_arrays(own)
        return self
