"""One sub-action method's models of some activities: fitting them, and their folder."""

from dataclasses import asdict, dataclass, field
from logging import INFO, WARNING
from pathlib import Path
from typing import Any, Self

import numpy as np

from pipeline_lib.methods.crossfit import Crossfit, estimate_steps, fit_crossfit
from pipeline_lib.methods.segmentation import EqualSplit, Segmenter
from pipeline_lib.runtime.errors import InputError
from pipeline_lib.runtime.progress import log
from pipeline_lib.tasks.subactions.data import Activity, Views
from pipeline_lib.tasks.subactions.settings import METHODS, MOST_STEPS, StepCount
from pipeline_lib.training.model_folder import load_arrays, save_arrays
from pipeline_lib.training.outcomes import Curves
from pipeline_lib.training.settings import TrainingSettings

_TRAINED_ON: dict[str, Views] = {"crossfit": "fused", "crossfit_single": "each"}


def count_steps(activity: Activity, wanted: StepCount) -> int:
    """The number of steps to look for. Without labels to count, `labels` is `auto`."""
    if isinstance(wanted, int):
        return wanted
    if wanted == "labels" and activity.labelled_steps:
        if activity.labelled_steps > MOST_STEPS:
            raise InputError(activity.name, f"its labels name more than {MOST_STEPS} steps", "Give a number of steps.")
        return activity.labelled_steps
    best, low, high = estimate_steps(activity.recordings)
    said = "%s: looking for %d steps. That is an estimate, and %d to %d are plausible; give the number if you know it."
    log.info(said, activity.name, best, low, high)
    return best


def how_sure(model: Crossfit) -> str:
    """A sentence on how far crossfit's steps rest on the videos."""
    if not model.confidence:
        return "Nothing recurs beyond chance, so crossfit keeps the equal split. More takes may help."
    order = "in one order" if model.decoding == "ordered" else "that may repeat and change places"
    leaning = " They lean on the equal split for the rest, and more takes may help." * (model.confidence < 1)
    return f"crossfit found steps {order}, with a confidence of {model.confidence:.2f} that any recur.{leaning}"


@dataclass
class SubactionModel:
    """One method's segmenter for each of some activities."""

    method: str
    settings: Any
    recipes: dict[str, Any]
    """How its features were made, where crossview made them."""

    dim: int = 0
    steps: dict[str, int] = field(default_factory=dict)
    segmenters: dict[str, Segmenter] = field(default_factory=dict)
    """Both are by activity."""

    @property
    def section(self) -> str | None:
        """The method's section under `subactions` in params.yaml. The equal split has none."""
        return METHODS[self.method][0] if self.method in METHODS else None

    @property
    def views(self) -> Views:
        """Whether the method sees whole takes, every view alone, or the exo views alone."""
        return _TRAINED_ON.get(self.method, "exo")

    def fit(self, activity: Activity, steps: int, seed: int, device: str) -> tuple[list[np.ndarray], Curves]:
        """Fits the method to one activity, without its labels.

        Returns its segmentations of `activity.seen_as(self.views)`, and its losses.
        """
        recordings = activity.seen_as(self.views)
        name = activity.name
        self.dim = recordings[0].tracks[0].features.shape[1]
        self.steps[name] = steps
        curves = Curves()
        match self.section:
            case "crossfit":
                options = {key: getattr(self.settings, key) for key in ("decoding", "rounds", "background")}
                crossfit, labels = fit_crossfit(recordings, steps, **options)
                self.segmenters[name] = crossfit
                log.log(INFO if crossfit.confidence == 1 else WARNING, "%s: %s", name, how_sure(crossfit))
                return labels, curves
            case "cte" | "ude" | "asot":
                from pipeline_lib.tasks.subactions.train import train_asot, train_cte, train_ude

                train: Any = {"cte": train_cte, "ude": train_ude, "asot": train_asot}[self.section]
                title = f"{self.method} on {name}"
                self.segmenters[name], curves = train(title, recordings, steps, self.settings, seed, device)
            case _:
                self.segmenters[name] = EqualSplit(steps)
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
        """Makes an empty model from its saved description."""
        settings = saved["settings"]
        if settings:
            training = {"training": TrainingSettings(**settings["training"])} if "training" in settings else {}
            settings = METHODS[saved["method"]][1](**settings | training)
        return cls(saved["method"], settings, saved["recipes"], saved["dim"], saved["steps"])

    def _filled(self, arrays: dict[str, np.ndarray]) -> Self:
        """Gives the model its segmenters, from the saved arrays."""
        for number, (name, steps) in enumerate(self.steps.items()):
            own = {key.partition("/")[2]: array for key, array in arrays.items() if key.startswith(f"{number}/")}
            self.segmenters[name] = self._segmenter(own, steps)
        return self

    def _segmenter(self, arrays: dict[str, np.ndarray], steps: int) -> Segmenter:
        """Rebuilds one activity's segmenter from its saved arrays."""
        match self.section:
            case "crossfit":
                return Crossfit.from_arrays(arrays)
            case "cte":
                from pipeline_lib.methods.cte import Cte

                return Cte.from_arrays(arrays)
            case "ude":
                from pipeline_lib.methods.ude import Ude

                return Ude.from_arrays(arrays, viterbi=self.settings.viterbi, **self.settings.network_options)
            case "asot":
                from pipeline_lib.methods.asot import Asot

                return Asot.from_arrays(arrays, order_weight=self.settings.order_weight)
        return EqualSplit(steps)
