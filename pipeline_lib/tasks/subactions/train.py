"""Training the sub-action methods that have a network."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch

from pipeline_lib.methods.asot import FRAMES_PER_VIDEO, Asot, AsotNetwork
from pipeline_lib.methods.cte import Cte, CteNetwork
from pipeline_lib.methods.segmentation import Recording, frames_of
from pipeline_lib.methods.ude import Ude, UdeNetwork
from pipeline_lib.runtime.devices import choose_device, to_device
from pipeline_lib.tasks.subactions.settings import AsotSettings, FrameModelSettings, UdeSettings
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


class VideoObjective:
    """Draws videos for ASOT, and from each one frame of every equal part."""

    def __init__(self, recordings: list[Recording], network: AsotNetwork) -> None:
        self._videos = [frames_of(recording)[0] for recording in recordings]
        self._network = network
        self.weights = dict[str, float]()
        self.examples_per_epoch = len(recordings)

    def sample(self, numbers: Iterable[int], random: np.random.Generator) -> list[torch.Tensor]:
        """The (frames, inputs) features of these videos, on the network's device."""
        sampled = []
        for features in (self._videos[number] for number in numbers):
            count = min(len(features), FRAMES_PER_VIDEO)
            edges = np.arange(count + 1) * len(features) // count
            sampled.append(to_device(features[random.integers(edges[:-1], edges[1:])], self._network.prototypes.device))
        return sampled

    def losses(self, step: TrainingStep) -> LossTerms:
        random = step.random()
        return self._network.losses(self.sample(random.permutation(len(self._videos))[: step.batch_size], random))


def train_asot(
    name: str, recordings: list[Recording], steps: int, settings: AsotSettings, seed: int, device: str
) -> tuple[Asot, Curves]:
    """Trains ASOT's embedding and prototypes on an activity's recordings."""
    torch.manual_seed(seed)
    options: dict[str, Any] = {"dim": settings.dim, "order_weight": settings.order_weight, "balance": settings.balance}
    network = AsotNetwork(recordings[0].tracks[0].features.shape[1], steps, **options).to(choose_device(device))
    objective = VideoObjective(recordings, network)
    network.start_from_kmeans(torch.cat(objective.sample(range(len(recordings)), np.random.default_rng(seed))), seed)
    curves = fit(name, network, objective, None, settings.training, seed)
    return Asot(network.cpu()), curves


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
