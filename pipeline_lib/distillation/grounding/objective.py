"""A batch of windows to the terms of equation 6."""

import math

import numpy as np
import torch

from pipeline_lib.distillation.curriculum import Phase, phase_at
from pipeline_lib.distillation.grounding.model import Grounder
from pipeline_lib.distillation.grounding.networks import DenseNetwork
from pipeline_lib.distillation.grounding.settings import DenseSettings, RegressionSettings, WindowSettings
from pipeline_lib.distillation.grounding.targets import TargetChooser
from pipeline_lib.distillation.grounding.windows import Windows, WindowSampler
from pipeline_lib.distillation.losses import distillation_loss, second_losses, span_losses
from pipeline_lib.distillation.settings import CurriculumSettings
from pipeline_lib.runtime.devices import upload
from pipeline_lib.training.corpus import Corpus
from pipeline_lib.training.loop import Step

_WINDOWS, _TARGETS, _ABSENT = range(3)  # random streams

_Terms = dict[str, torch.Tensor]


class GroundingObjective:
    def __init__(
        self,
        model: Grounder,
        corpus: Corpus,
        text: np.ndarray,
        windows: WindowSettings,
        network: RegressionSettings | DenseSettings,
        curriculum: CurriculumSettings | None,
    ) -> None:
        self._model, self._corpus, self._text = model, corpus, text
        self._network, self._curriculum = network, curriculum
        self._sampler = WindowSampler(
            corpus, windows, repeat_worse_views=bool(curriculum and curriculum.repeat_worse_views)
        )
        self._trained_labels = np.unique(corpus.step_label[corpus.step_label >= 0])
        self.examples_per_epoch = self._sampler.per_epoch
        self.weights = {"distillation": curriculum.weight if curriculum else 0.0}
        if isinstance(network, RegressionSettings):
            self.weights |= {
                "centre": network.centre_weight,
                "duration": network.duration_weight,
                "iou": network.iou_weight,
            }

    def losses(self, step: Step) -> _Terms:
        model, windows = self._model, self._sampler.draw(step.batch_size, step.random(_WINDOWS))
        if isinstance(self._network, DenseSettings):
            terms, video = self._dense_losses(windows, self._network.absent_steps, step.random(_ABSENT))
        else:
            terms, video = self._regression_losses(windows)
        if self._curriculum and model.distillation_head:
            chooser = TargetChooser(self._corpus, self._text if model.shape.shared_space else None, self._curriculum)
            rows = chooser.rows(windows, self._phase(step.number, step.total), step.random(_TARGETS))
            targets, present = (upload(array, model.device) for array in (self._corpus.features[rows], rows >= 0))
            terms["distillation"] = distillation_loss(
                model.distillation_head(video), targets, present, self._curriculum.temperature
            )
        return terms

    def phases_by_epoch(self) -> list[int]:
        """The phase in which each epoch ends. Empty without a curriculum."""
        if not (self._curriculum and self._curriculum.enabled):
            return []
        training = self._network.training
        steps = math.ceil(self.examples_per_epoch / training.batch_size)
        return [
            self._phase((epoch + 1) * steps - 1, training.epochs * steps).number for epoch in range(training.epochs)
        ]

    def _phase(self, step: int, total: int) -> Phase:
        assert self._curriculum
        phases = self._curriculum.phases
        count = max(map(len, self._corpus.cameras)) if phases == "auto" else phases
        return phase_at(step, total, count, self._curriculum.final_share)

    def _regression_losses(self, windows: Windows) -> tuple[_Terms, torch.Tensor]:
        model = self._model
        spans, video = model.network(model.inputs(self._corpus, self._text, windows))
        true = (
            np.stack([windows.spans.mean(axis=2), np.diff(windows.spans)[..., 0]], axis=2) / model.shape.chunk_seconds
        )
        return span_losses(
            spans, upload(true.astype(np.float32), model.device), upload(windows.labels >= 0, model.device)
        ), video

    def _dense_losses(
        self, windows: Windows, absent_steps: int, random: np.random.Generator
    ) -> tuple[_Terms, torch.Tensor]:
        """Each window is also asked about steps that it does not show: of its own take, and of any."""
        model, shape = self._model, (len(windows.take), absent_steps)
        of_take = self._corpus.step_label[windows.take]
        places = (random.random(shape) * (of_take >= 0).sum(axis=1, keepdims=True)).astype(int)
        others = random.choice(self._trained_labels, shape)
        others[:, 1::2] = np.take_along_axis(of_take, places, axis=1)[:, 1::2]
        others[(others[..., None] == windows.labels[:, None]).any(axis=2)] = -1
        labels, present = np.hstack([windows.distinct_labels(), others]), windows.labels.shape[1]
        inputs = model.inputs(self._corpus, self._text, windows, labels)
        logits, video = model.network(inputs)
        padded = np.pad(windows.inside_namesakes(), [(0, 0), (0, absent_steps), (0, 0)])
        inside, asked = upload(padded.astype(np.float32), model.device), upload(labels >= 0, model.device)
        own = inputs._replace(text=inputs.text[:, :present], text_valid=inputs.text_valid[:, :present])
        assert isinstance(model.network, DenseNetwork)
        arranged = model.network.arrange(logits[:, :present], own)
        return second_losses(logits, arranged, inside, asked[..., None] & inputs.video_valid[:, None]), video
