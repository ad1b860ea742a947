"""A batch of clips to PRISM's two losses."""

import copy

import numpy as np
import torch
from torch import nn

from pipeline_lib.language.composing import Composer
from pipeline_lib.prism.clips import ClipSet, Crops
from pipeline_lib.prism.losses import composition_logits, decomposition_loss, temporal_loss
from pipeline_lib.prism.model import Prism
from pipeline_lib.prism.networks import Decomposer, cross_compose
from pipeline_lib.prism.settings import PrismSettings
from pipeline_lib.prism.targets import Targets
from pipeline_lib.runtime.devices import upload
from pipeline_lib.training.objective import Step, Terms
from pipeline_lib.training.ranks import shared


class Learner(nn.Module):
    """A model with its target encoder, so that a checkpoint has both."""

    def __init__(self, model: Prism) -> None:
        super().__init__()
        self.model, self.target = model, copy.deepcopy(model.encoder).requires_grad_(False)

    @torch.no_grad()
    def follow(self, decay: float) -> None:
        """Equation 6."""
        torch._foreach_lerp_(list(self.target.parameters()), list(self.model.encoder.parameters()), 1 - decay)


class PrismObjective:
    def __init__(
        self, learner: Learner, clips: ClipSet, composer: Composer, settings: PrismSettings, batches: int, seed: int
    ) -> None:
        self._learner, self._clips, self._settings = learner, clips, settings
        self._batches, self._seed = batches, seed
        self._targets = Targets(clips, self._draw, batches, composer, crossed=learner.model.settings.decomposed)
        self.examples_per_epoch, self.weights = len(clips), {"temporal": settings.temporal_weight}

    def losses(self, step: Step) -> Terms:
        model, crops = self._learner.model, self._draw(step.number)
        latents = self._encode(model.encoder, crops)
        terms = {"decomposition": decomposition_loss(self._logits(step.number, crops, latents))}
        if self._settings.temporal_weight:
            with torch.no_grad():
                targets = self._encode(self._learner.target.eval(), crops)
            valid = upload(np.arange(latents.shape[1]) < crops.length[:, None], model.device)
            terms["temporal"] = temporal_loss(shared(model.predictor.forecast, latents), targets, valid)
        return terms

    def text_found(self) -> float:
        """Over all batches, the mean of one over the place of each composed latent's own text. It needs no pairing."""
        places = []
        for number in range(self._batches):
            crops = self._draw(number)
            logits = self._logits(number, crops, self._encode(self._learner.model.encoder, crops))
            places.append((logits >= logits.diagonal()[:, None]).sum(dim=1))
        return (1 / torch.cat(places)).mean().item()

    def _draw(self, number: int) -> Crops:
        step = Step(number, self._batches, self._settings.training.batch_size, self._seed)
        return self._clips.draw(step.batch_size, step.random())

    def _encode(self, encoder: Decomposer, crops: Crops) -> torch.Tensor:
        frames, device = crops.length.max(), self._learner.model.device

        def run(clip: np.ndarray, first: np.ndarray, length: np.ndarray) -> torch.Tensor:
            tokens = self._clips.read(clip, first, length, frames)
            return encoder(upload(tokens, device), upload(np.arange(frames) < length[:, None], device))

        return shared(run, crops.clip, crops.first, crops.length)

    def _logits(self, number: int, crops: Crops, latents: torch.Tensor) -> torch.Tensor:
        model = self._learner.model
        lengths, *pairs = (upload(array, model.device) for array in (crops.length, *self._targets.pairs(crops)))

        def compose(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
            joined = cross_compose(latents, lengths, first, second) if model.settings.decomposed else latents[first]
            return model.predictor.compose(joined, lengths[first])

        targets, text_ids = self._targets.of(number, crops, model.device)
        return composition_logits(shared(compose, *pairs), targets, text_ids, self._settings.temperature)
