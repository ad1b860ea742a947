"""A batch of windows to the terms of equation 6."""

import numpy as np
import torch
from torch.nn.functional import normalize

from pipeline_lib.distillation.curriculum import Phase, phase_at
from pipeline_lib.distillation.grounding.model import Grounder
from pipeline_lib.distillation.grounding.networks import DenseNetwork, Inputs
from pipeline_lib.distillation.grounding.settings import DenseSettings, RegressionSettings, WindowSettings
from pipeline_lib.distillation.grounding.targets import TargetChooser
from pipeline_lib.distillation.grounding.windows import Windows, WindowSampler
from pipeline_lib.distillation.losses import distillation_loss, second_losses, span_losses
from pipeline_lib.distillation.settings import CurriculumSettings
from pipeline_lib.runtime.devices import upload
from pipeline_lib.training.corpus import Corpus
from pipeline_lib.training.loop import updates_per_epoch
from pipeline_lib.training.objective import Step, Terms
from pipeline_lib.training.ranks import shared
from pipeline_lib.training.resident import resident

_WINDOWS, _TARGETS, _ABSENT, _DISTRACTIONS = range(4)  # random streams
_QUERIES_PADDED_TO = 16

_Batch = dict[str, torch.Tensor]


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
        self._model, self._corpus, self._text = model, corpus, upload(text, model.device)
        self._network, self._curriculum = network, curriculum
        self._features = resident(corpus.features, model.device)
        distils = curriculum and model.distillation_head
        self._chooser = TargetChooser(corpus, curriculum, model.shape.shared_space) if curriculum and distils else None
        self._sampler = WindowSampler(
            corpus, windows, repeat_worse_views=bool(curriculum and curriculum.repeat_worse_views)
        )
        self._trained_labels = np.unique(corpus.step_label[corpus.step_label >= 0])
        self.examples_per_epoch = self._sampler.per_epoch
        self.weights = {"distillation": curriculum.weight if curriculum else 0.0}
        if isinstance(network, RegressionSettings):
            self.weights |= {name: getattr(network, f"{name}_weight") for name in ("centre", "duration", "iou")}

    @property
    def can_be_captured(self) -> bool:
        """The paper's model, with its features on the device, and no position offset for the host to draw."""
        fixed = isinstance(self._network, RegressionSettings) and not self._network.position_offset
        return fixed and self._features.device == self._model.device

    def losses(self, step: Step) -> Terms:
        batch = self.draw(step, padded=False)
        return self.terms({key: upload(array, self._model.device) for key, array in batch.items()})

    def draw(self, step: Step, *, padded: bool) -> dict[str, np.ndarray]:
        windows = self._model.fitted(self._sampler.draw(step.batch_size, step.random(_WINDOWS)))
        if padded:
            queries = -(-windows.labels.shape[1] // _QUERIES_PADDED_TO) * _QUERIES_PADDED_TO
            windows = windows.padded(self._model.positions, queries)
        batch = {"rows": windows.rows, "valid": windows.valid, "labels": windows.labels}
        if isinstance(self._network, DenseSettings):
            batch |= self._dense_questions(windows, self._network.absent_steps, step.random(_ABSENT))
            if self._network.distraction:
                batch |= _distractions(windows, self._network.distraction, self._corpus, step.random(_DISTRACTIONS))
        else:
            spans = np.stack([windows.spans.mean(axis=2), np.diff(windows.spans)[..., 0]], axis=2)
            batch["spans"] = (spans / self._model.positions).astype(np.float32)
        if self._chooser:
            batch |= self._chooser.plan(windows, self._phase(step.number, step.total), step.random(_TARGETS))
        return batch

    def terms(self, batch: _Batch) -> Terms:
        network, labels = self._model.network, batch.get("questions", batch["labels"])
        asked = labels >= 0
        attended = asked | (torch.arange(asked.shape[1], device=asked.device) == 0)  # attention over nothing is NaN
        features = self._gather(batch["rows"]).float()
        if "other_rows" in batch:
            mixed = features + batch["other_weights"] * self._gather(batch["other_rows"]).float()
            features = normalize(mixed, dim=2) * features.norm(dim=2, keepdim=True)
        inputs = Inputs(features, batch["valid"], self._text[labels], attended)
        answers, video = shared(lambda *parts: network(Inputs(*parts)), *inputs)
        if isinstance(network, DenseNetwork):
            present = batch["labels"].shape[1]
            own = inputs._replace(text=inputs.text[:, :present], text_valid=attended[:, :present])
            arranged = network.arrange(answers[:, :present], own)
            terms = second_losses(answers, arranged, batch["answers"], asked[..., None] & batch["valid"][:, None])
        else:
            terms = span_losses(answers, batch["spans"], asked)
        if self._chooser and self._model.distillation_head:
            rows = self._chooser.resolve(batch, inputs.video, self._text, self._gather)
            anchors, temperature = self._model.distillation_head(video), self._chooser.settings.temperature
            terms["distillation"] = distillation_loss(anchors, self._gather(rows), rows >= 0, temperature)
        return terms

    def phases_by_epoch(self) -> list[int]:
        """The phase in which each epoch ends. Empty without a curriculum."""
        if not (self._curriculum and self._curriculum.enabled):
            return []
        epochs = self._network.training.epochs
        steps = updates_per_epoch(self.examples_per_epoch, self._network.training)
        return [self._phase((epoch + 1) * steps - 1, epochs * steps).number for epoch in range(epochs)]

    def _gather(self, rows: torch.Tensor) -> torch.Tensor:
        found = self._features.index_select(0, rows.flatten().clamp(min=0).to(self._features.device))
        return found.to(rows.device).unflatten(0, rows.shape)

    def _phase(self, step: int, total: int) -> Phase:
        assert self._curriculum
        phases = self._curriculum.phases
        count = self._corpus.is_ego.shape[1] if phases == "auto" else phases
        return phase_at(step, total, count, self._curriculum.final_share)

    def _dense_questions(
        self, windows: Windows, absent_steps: int, random: np.random.Generator
    ) -> dict[str, np.ndarray]:
        """Each window is also asked about steps that it does not show: of its own take, and of any."""
        shape, of_take = (len(windows.take), absent_steps), self._corpus.step_label[windows.take]
        places = (random.random(shape) * (of_take >= 0).sum(axis=1, keepdims=True)).astype(int)
        others = random.choice(self._trained_labels, shape)
        others[:, 1::2] = np.take_along_axis(of_take, places, axis=1)[:, 1::2]
        others[(others[..., None] == windows.labels[:, None]).any(axis=2)] = -1
        inside = np.pad(windows.inside_namesakes(), [(0, 0), (0, absent_steps), (0, 0)])
        return {"questions": np.hstack([windows.distinct_labels(), others]), "answers": inside.astype(np.float32)}


def _distractions(windows: Windows, most: float, corpus: Corpus, random: np.random.Generator) -> dict[str, np.ndarray]:
    """Footage from elsewhere to mix into each window, by a weight of up to `most` that wanders from row to row.

    The features of training takes fit their labels better than any new take's will. With this the model also meets
    stretches in which they point to the wrong step.
    """
    count, rows = windows.rows.shape
    others = random.integers(len(corpus.features), size=(count, 1)) + np.arange(rows)
    knots = random.uniform(0, most, (count, 2 + rows // corpus.rows_per_second))
    weights = [np.interp(np.arange(rows) / corpus.rows_per_second, np.arange(len(own)), own) for own in knots]
    return {"other_rows": others % len(corpus.features), "other_weights": np.array(weights, np.float32)[..., None]}
