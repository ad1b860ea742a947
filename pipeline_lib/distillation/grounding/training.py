"""Making and training one grounding model."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from pipeline_lib.distillation.aligned_text import AlignedText, read_aligned_text
from pipeline_lib.distillation.grounding.model import Grounder, GrounderShape
from pipeline_lib.distillation.grounding.networks import DenseNetwork
from pipeline_lib.distillation.grounding.objective import GroundingObjective
from pipeline_lib.distillation.grounding.settings import DenseSettings, RegressionSettings, WindowSettings
from pipeline_lib.distillation.grounding.windows import even_windows
from pipeline_lib.distillation.settings import CurriculumSettings
from pipeline_lib.metrics.spans import grounding_metrics, iou
from pipeline_lib.runtime.errors import InputError
from pipeline_lib.runtime.progress import log
from pipeline_lib.training.corpus import Corpus
from pipeline_lib.training.objective import Regime
from pipeline_lib.training.outcomes import Curves, NotTrainable
from pipeline_lib.training.partition import Partition
from pipeline_lib.training.selection import Setup, fit_partition


@dataclass(frozen=True, kw_only=True)
class GroundingRun:
    name: str
    aligned: Path
    data: Partition
    windows: WindowSettings
    network: RegressionSettings | DenseSettings
    curriculum: CurriculumSettings | None
    """None for a model that does not distil."""

    seed: int

    @cached_property
    def text(self) -> AlignedText:
        return read_aligned_text(self.aligned, self.data.fit.labels)

    def new_model(self) -> Grounder:
        self.data.require_steps()
        labels = self.data.fit.step_label
        known = self.text.vectors[np.unique(labels[labels >= 0])]
        known = known if self.text.no_step is None else np.vstack([known, self.text.no_step])
        shape = GrounderShape(
            video_dim=self.data.fit.features.shape[1],
            text_dim=self.text.vectors.shape[1],
            chunk_seconds=self.windows.chunk_seconds,
            shared_space=self.text.shared_space,
            known_steps=len(known) if self.text.shared_space else 0,
            distillation_head=self.curriculum.head if self.curriculum else None,
            rows_per_second=self.data.fit.rows_per_second,
        )
        torch.manual_seed(self.seed)
        model = Grounder(shape, self.network)
        if isinstance(model.network, DenseNetwork):
            model.network.known_steps.copy_(torch.from_numpy(known[: shape.known_steps]))
        return model

    def load_model(self, folder: Path) -> Grounder:
        model = Grounder.load(folder)
        if model.shape.chunk_seconds != self.windows.chunk_seconds:
            cause = f"it was trained on chunks of {model.shape.chunk_seconds} s"
            raise InputError(folder, cause, "Set grounding.windows.chunk_seconds to that.")
        return model

    def train(self, model: Grounder) -> Curves:
        self.data.require_steps()
        if self.curriculum and self.data.fit.rank_of.max() < 1:
            raise NotTrainable("no training take has two ranked views to distil between", "Use the plain model.")
        if self.curriculum and self.curriculum.time_negative and not model.shape.shared_space:
            log.warning("Video and text share no space, so the same-view negative comes from a random other step.")
        curves = fit_partition(self.name, model, self.data, self._set_up, self.network.training, self.seed)
        for row, phase in zip(curves, self._objective(model, self.data.fit).phases_by_epoch(), strict=False):
            row["phase"] = phase
        return curves

    def _objective(self, model: Grounder, corpus: Corpus) -> GroundingObjective:
        return GroundingObjective(model, corpus, self.text.vectors, self.windows, self.network, self.curriculum)

    def _set_up(self, model: Grounder, data: Partition) -> Setup:
        objective = self._objective(model, data.fit)
        batches = list(even_windows(data.held_out, model.shape.chunk_seconds))
        predict = model.predictor(data.held_out, self.text.vectors)

        def mean_recall() -> float:
            ious = np.concatenate([iou(predict(windows), windows.spans)[windows.labels >= 0] for windows in batches])
            return float(grounding_metrics(ious)["mean_recall"].mean())

        return Setup(objective, mean_recall if batches else None, Regime(captured=objective.can_be_captured))
