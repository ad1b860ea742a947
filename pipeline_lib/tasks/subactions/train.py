"""Training the sub-action methods that have a network, on shuffled frames."""

from collections.abc import Callable

import numpy as np
import torch

from pipeline_lib.methods.cte import Cte, CteNetwork
from pipeline_lib.methods.segmentation import Recording, frames_of
from pipeline_lib.methods.ude import Ude, UdeNetwork
from pipeline_lib.runtime.devices import choose_device, to_device
from pipeline_lib.tasks.subactions.settings import FrameModelSettings, UdeSettings
from pipeline_lib.training.loop import fit
from pipeline_lib.training.objective import LossTerms, TrainingStep
from pipeline_lib.training.outcomes import Curves


class FrameObjective:
    """Draws shuffled frames of an activity, and passes their features and times to `terms`."""

    def __init__(
        self,
        recordings: list[Recording],
        terms: Callable[[torch.Tensor, torch.Tensor], LossTerms],
        settings: FrameModelSettings,
        device: torch.device,
    ) -> None:
        self._features, self._times = map(np.concatenate, zip(*map(frames_of, recordings), strict=True))
        self._terms = terms
        self._device = device
        self.weights = dict[str, float]()
        self.examples_per_epoch = min(len(self._times), settings.max_epoch_frames or len(self._times))

    def losses(self, step: TrainingStep) -> LossTerms:
        drawn = step.random().integers(len(self._times), size=step.batch_size)
        return self._terms(to_device(self._features[drawn], self._device), to_device(self._times[drawn], self._device))


def train_cte(
    name: str, recordings: list[Recording], steps: int, settings: FrameModelSettings, seed: int, device: str
) -> tuple[Cte, Curves]:
    """Trains CTE's embedding on an activity's recordings, and clusters their frames into steps."""
    torch.manual_seed(seed)
    network = CteNetwork(recordings[0].tracks[0].features.shape[1], settings.dim).to(on := choose_device(device))
    curves = fit(name, network, FrameObjective(recordings, network.losses, settings, on), None, settings.training, seed)
    percentile = settings.background_percentile
    return Cte.from_trained(network, recordings, steps, background_percentile=percentile, seed=seed), curves


def train_ude(
    name: str, recordings: list[Recording], steps: int, settings: UdeSettings, seed: int, device: str
) -> tuple[Ude, Curves]:
    """Trains UDE's network on an activity's recordings, and orders its concepts as steps."""
    torch.manual_seed(seed)
    network = UdeNetwork(recordings[0].tracks[0].features.shape[1], steps, **settings.network_options)
    objective = FrameObjective(recordings, network.to(on := choose_device(device)).losses, settings, on)
    objective.weights = {"reconstruction": settings.reconstruction_weight, "contrast": settings.contrast_weight}
    curves = fit(name, network, objective, None, settings.training, seed)
    percentile = settings.background_percentile
    return Ude.from_trained(network, recordings, background_percentile=percentile, viterbi=settings.viterbi), curves
