"""UDE (Swetha et al., 2021), reconstructed: our copy of the paper has no equations, and there is no code."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn
from torch.nn.functional import mse_loss, normalize

from pipeline_lib.subactions.frame_models import FrameObjective, background_thresholds, decode_frames, run_on_frames
from pipeline_lib.subactions.recordings import Recording, by_mean_time
from pipeline_lib.subactions.settings import UdeSettings
from pipeline_lib.training.loop import fit
from pipeline_lib.training.objective import Terms
from pipeline_lib.training.outcomes import Curves

_LAYERS = 3


def group_codes(times: torch.Tensor, groups: int, dim: int) -> torch.Tensor:
    """(frames, dim): a transformer's positional encoding of a frame's group, among equal parts of its video."""
    rates = torch.exp(torch.arange(0, dim, 2, device=times.device) * (-math.log(10_000) / dim))
    angles = (times * groups + 1e-4).floor()[:, None] * rates
    return torch.stack([angles.sin(), angles.cos()], dim=2).flatten(1)[:, :dim]


def contrast_loss(similarities: torch.Tensor) -> torch.Tensor:
    """From (frames, concepts) cosines: towards the nearest concept, and away from the rest."""
    best, nearest = similarities.max(dim=1, keepdim=True)
    if similarities.shape[1] == 1:
        return -best.mean()
    return (similarities.scatter(1, nearest, -torch.inf).logsumexp(dim=1) - best[:, 0]).mean()


class UdeNetwork(nn.Module):
    seeds: torch.Tensor
    """The fixed random vectors Y, from which a learned affine map makes the concepts."""

    def __init__(self, inputs: int, steps: int, settings: UdeSettings) -> None:
        super().__init__()
        dim, self.settings = settings.dim, settings
        self.encoder = nn.ModuleList(nn.Linear(inputs + dim if n == 0 else dim, dim) for n in range(_LAYERS))
        self.decoder = nn.ModuleList(nn.Linear(dim, inputs + dim if n == _LAYERS - 1 else dim) for n in range(_LAYERS))
        self.to_concepts = nn.Linear(dim, dim)
        # Ours. Nothing in the contrastive loss spreads frames over the concepts, and without this they all choose one.
        self.centre = nn.BatchNorm1d(steps, affine=False)
        self.register_buffer("seeds", torch.randn(steps, dim))

    def forward(self, features: torch.Tensor, times: torch.Tensor) -> torch.Tensor:
        """(frames, concepts) log-probabilities."""
        return self._attend(features, times)[0].log_softmax(dim=1)

    def terms(self, features: torch.Tensor, times: torch.Tensor) -> Terms:
        similarities, hidden, codes, skipped = self._attend(features, times)
        for layer in self.decoder[:-1]:
            hidden = layer(hidden).relu() + skipped.pop() * self.settings.skips
        rebuilt, rebuilt_codes = self.decoder[-1](hidden).float().split([features.shape[1], codes.shape[1]], dim=1)
        reconstruction = mse_loss(rebuilt, features) + self.settings.position_weight * mse_loss(rebuilt_codes, codes)
        return {"reconstruction": reconstruction, "contrast": contrast_loss(similarities)}

    def _attend(
        self, features: torch.Tensor, times: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor, list[torch.Tensor]]:
        codes = group_codes(times, self.settings.groups, self.settings.dim)
        hidden, skipped = torch.cat([features, codes], dim=1), []
        for layer in self.encoder[:-1]:
            skipped.append(hidden := layer(hidden).relu())
        concepts = self.to_concepts(self.seeds)
        attended = self.centre(self.encoder[-1](hidden) @ concepts.T).softmax(dim=1) @ concepts
        return (normalize(attended, dim=1) @ normalize(concepts, dim=1).T).float(), attended, codes, skipped


@dataclass
class Ude:
    network: UdeNetwork
    order: np.ndarray
    """The concepts that any frame chose, by their mean time. Decoding through an unused one would invent a step."""

    thresholds: np.ndarray
    usage: np.ndarray
    """Each concept's share of the training frames before decoding, in that order and with the unused last."""

    def segment(self, recordings: list[Recording]) -> list[np.ndarray]:
        scores = (run_on_frames(self.network, recording)[:, self.order] for recording in recordings)
        return [decode_frames(each, self.thresholds, in_order=self.network.settings.viterbi) for each in scores]

    def arrays(self) -> dict[str, np.ndarray]:
        weights = {f"network.{name}": value.numpy() for name, value in self.network.state_dict().items()}
        return weights | {"order": self.order, "thresholds": self.thresholds, "usage": self.usage}

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray], settings: UdeSettings) -> "Ude":
        network = UdeNetwork(arrays["network.encoder.0.weight"].shape[1] - settings.dim, len(arrays["usage"]), settings)
        network.load_state_dict({name: torch.tensor(arrays[f"network.{name}"]) for name in network.state_dict()})
        return cls(network.eval(), arrays["order"], arrays["thresholds"], arrays["usage"])


def fit_ude(
    name: str, recordings: list[Recording], steps: int, settings: UdeSettings, seed: int, device: torch.device
) -> tuple[Ude, Curves]:
    torch.manual_seed(seed)
    network = UdeNetwork(recordings[0].tracks[0].features.shape[1], steps, settings).to(device)
    objective = FrameObjective(recordings, network.terms, settings, device)
    objective.weights = {"reconstruction": settings.reconstruction_weight, "contrast": settings.contrast_weight}
    curves = fit(name, network, objective, None, settings.training, seed)
    scores = [run_on_frames(network.cpu(), recording) for recording in recordings]
    chosen = [each.argmax(axis=1) for each in scores]
    order = by_mean_time(chosen, steps)
    usage = np.bincount(np.concatenate(chosen), minlength=steps)[order] / sum(map(len, chosen))
    used = order[usage > 0]
    thresholds = background_thresholds([each[:, used] for each in scores], settings.background_percentile)
    return Ude(network, used, thresholds, usage), curves
