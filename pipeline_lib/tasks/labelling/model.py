"""A labelling method with the names of its steps: training it, and its folder."""

import itertools
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from pipeline_lib.features.settings import motion_dim
from pipeline_lib.methods.labelling import BACKGROUND, Clock, Linear, Supervised, TakeFeatures
from pipeline_lib.methods.labelling.distillation import Teacher, distil
from pipeline_lib.methods.labelling.takes import assign_folds, labels_of
from pipeline_lib.runtime.devices import choose_device
from pipeline_lib.runtime.progress import counted, log, progress
from pipeline_lib.tasks.labelling.settings import TEACHERS, LabellingSettings
from pipeline_lib.training.model_folder import load_arrays, save_arrays
from pipeline_lib.training.outcomes import NotTrainable

Method = Clock | Linear | Supervised

_METHODS: dict[str, type[Method]] = {"clock": Clock, "linear": Linear} | dict.fromkeys(
    ["supervised", *TEACHERS], Supervised
)
_LEAST_BACKGROUND = 0.02  # of the rows; less is only the rounding of times
_TRIAL_FOLDS, _UNLABELLED_IN_A_TRIAL = 3, 24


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


@dataclass(frozen=True, kw_only=True)
class LabellingRun:
    """All that a labelling model is trained from. `takes` may have labels or not, and `steps` names their numbers."""

    takes: Sequence[TakeFeatures]
    steps: list[str]
    recipe: dict[str, Any]
    """How their features were made."""

    settings: LabellingSettings
    seed: int
    device: str

    @property
    def labelled(self) -> list[TakeFeatures]:
        return [take for take in self.takes if take.labels is not None and take.views]

    @property
    def unlabelled(self) -> list[TakeFeatures]:
        return [take for take in self.takes if take.labels is None and take.views]

    @property
    def teachable(self) -> list[TakeFeatures]:
        """The unlabelled takes with several views. In the others, all views know no more than one."""
        return [take for take in self.unlabelled if len(take.views) > 1]

    def train(self, name: str, supervised: Method | None = None) -> Labeller:
        """Trains the model of this name.

        One that has a teacher starts from `supervised`, if that is trained already.
        """
        takes, steps = self.labelled, self.steps
        if not takes:
            raise NotTrainable("no training take has labelled steps", "Add steps.csv, or keystep annotations.")
        if (
            len(steps) == 1
            and np.mean(np.concatenate([take.truth for take in takes]) == BACKGROUND) < _LEAST_BACKGROUND
        ):
            reason = f"every labelled moment is {steps[0]!r}, so there is nothing to tell apart"
            raise NotTrainable(reason, "Give the steps different names, or leave the time between them unlabelled.")
        method: Method
        if name == "clock":
            method = Clock.fit(takes, len(steps))
        elif name == "linear":
            method = Linear.fit(takes, len(steps), rows_per_second=self.recipe["rows_per_second"])
        else:
            method = supervised if isinstance(supervised, Supervised) else self._fit(takes, True)
            if name in TEACHERS:
                unlabelled = self.teachable if name == "distilled" else self.unlabelled
                log.info("%s also learns from %s.", name, counted(len(unlabelled), "unlabelled take"))
                method = distil(method, takes, unlabelled, self._fit, self._teacher(name))
        return Labeller(name, method, steps, {"features": self.recipe})

    def distillation_gains(self) -> np.ndarray:
        """For each labelled take, what distillation adds to the accuracy of its single views, by cross-validation.

        Neither the teacher nor the student sees the take that is scored. To be quick, they have one round, no networks
        and a sample of the unlabelled takes.
        """
        takes = self.labelled
        quick = replace(self, settings=replace(self.settings, network=False))
        sample = self.teachable[:: -(-len(self.teachable) // _UNLABELLED_IN_A_TRIAL)]
        teacher = replace(self._teacher("distilled"), rounds=1)
        fold_of = assign_folds(takes, _TRIAL_FOLDS, self.seed)
        gains = np.zeros(len(takes))
        for fold in np.unique(fold_of):
            others = list(itertools.compress(takes, fold_of != fold))
            before = quick._fit(others, False)
            after = distil(before, others, sample, quick._fit, teacher)
            for number in np.flatnonzero(fold_of == fold):
                gains[number] = _single_view_accuracy(after, takes[number]) - _single_view_accuracy(
                    before, takes[number]
                )
        return gains

    def _teacher(self, name: str) -> Teacher:
        return Teacher(views=TEACHERS[name], **asdict(self.settings.teacher))

    def _fit(self, takes: Sequence[TakeFeatures], is_last: bool) -> Supervised:
        """Fits the supervised method. A model that only teaches the next one does without the slow networks."""
        with progress("Training the labelling model", 1) as advance:
            return Supervised.fit(
                takes,
                len(self.steps),
                motion_dim=motion_dim(self.recipe),
                network=self.settings.network and is_last,
                seed=self.seed,
                device=str(choose_device(self.device)),
                advance=advance,
            )


def _single_view_accuracy(model: Supervised, take: TakeFeatures) -> float:
    """The share of a labelled take's rows that the model gets right, as the mean over its views, each alone."""
    right = [(labels_of(model.probabilities(take.seen_from([view]))) == take.truth)[view.rows] for view in take.views]
    return float(np.concatenate(right).mean())
