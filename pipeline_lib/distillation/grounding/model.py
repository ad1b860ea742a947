"""A grounding model: its network, its distillation head, and how it answers."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import torch
from torch import nn

from pipeline_lib.distillation.grounding.decoding import spans_from_curves
from pipeline_lib.distillation.grounding.networks import DenseNetwork, Inputs, RegressionNetwork
from pipeline_lib.distillation.grounding.settings import DenseSettings, RegressionSettings
from pipeline_lib.distillation.grounding.windows import Windows
from pipeline_lib.runtime.devices import upload
from pipeline_lib.training.corpus import Corpus
from pipeline_lib.training.layers import mlp
from pipeline_lib.training.model_folder import load_model, save_model
from pipeline_lib.training.settings import TrainingSettings

Predictor = Callable[[Windows], np.ndarray]
"""Gives (batch, queries, 2) spans in each window's own rows."""


@dataclass(frozen=True, kw_only=True)
class GrounderShape:
    video_dim: int
    text_dim: int
    chunk_seconds: int
    shared_space: bool
    known_steps: int
    distillation_head: Literal["mlp", "linear"] | None
    rows_per_second: int = 1

    @property
    def chunk_rows(self) -> int:
        return self.chunk_seconds * self.rows_per_second


class Grounder(nn.Module):
    def __init__(self, shape: GrounderShape, settings: RegressionSettings | DenseSettings) -> None:
        super().__init__()
        self.shape, self.settings = shape, settings
        self.network: nn.Module
        if isinstance(settings, DenseSettings):
            self.network = DenseNetwork(
                shape.video_dim, shape.text_dim, shape.known_steps, settings, shape.rows_per_second
            )
        else:
            self.network = RegressionNetwork(shape.video_dim, shape.text_dim, self.positions, settings)
        # Made last, so that one seed starts the plain and the distilled network from the same weights.
        self.distillation_head: nn.Module | None = None
        if shape.distillation_head == "mlp":
            self.distillation_head = mlp(settings.width, settings.width, shape.video_dim)
        elif shape.distillation_head == "linear":
            self.distillation_head = nn.Linear(settings.width, shape.video_dim)

    @property
    def is_dense(self) -> bool:
        return isinstance(self.settings, DenseSettings)

    @property
    def resamples(self) -> bool:
        return isinstance(self.settings, RegressionSettings) and self.settings.positions is not None

    @property
    def positions(self) -> int:
        """The most rows that the network takes at once."""
        return getattr(self.settings, "positions", None) or self.shape.chunk_rows

    def fitted(self, windows: Windows) -> Windows:
        """The windows as the network takes them."""
        return windows.resampled(self.positions) if self.resamples else windows

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def inputs(self, corpus: Corpus, text: np.ndarray, windows: Windows, labels: np.ndarray | None = None) -> Inputs:
        labels = windows.labels if labels is None else labels
        asked = labels >= 0
        asked[:, 0] = True  # attention over nothing is NaN
        video = upload(corpus.features[windows.rows], self.device).float()
        return Inputs(video, *(upload(array, self.device) for array in (windows.valid, text[labels], asked)))

    def predictor(self, corpus: Corpus, text: np.ndarray) -> Predictor:
        @torch.no_grad()
        def predict(windows: Windows) -> np.ndarray:
            if isinstance(self.network, DenseNetwork):
                inputs = self.inputs(corpus, text, windows, windows.distinct_labels())
                return spans_from_curves(self.network.arrange(self.network(inputs)[0], inputs).cpu().numpy(), windows)
            output = self.network(self.inputs(corpus, text, self.fitted(windows)))[0].cpu().numpy()
            centre, duration = output[..., :1], output[..., 1:].clip(min=0)
            lengths = windows.lengths[:, None, None]
            spans = (centre + duration * [-0.5, 0.5]) * (lengths if self.resamples else self.positions)
            return spans.clip(0, lengths)

        return predict

    @torch.no_grad()
    def probabilities(self, video: np.ndarray, text: np.ndarray) -> np.ndarray:
        """A dense model's (queries, rows) over a whole video, from chunks that overlap by half."""
        rows, chunk = len(video), min(len(video), self.positions)
        trust = np.minimum(np.arange(chunk), np.arange(chunk)[::-1]) + 1.0  # most where context is on both sides
        logits, trusted = np.zeros((len(text), rows)), np.zeros(rows)
        for start in [*range(0, rows - chunk, max(1, chunk // 2)), rows - chunk]:
            part, queries = (
                upload(np.array(a, np.float32), self.device)[None] for a in (video[start : start + chunk], text)
            )
            inputs = Inputs(
                part, torch.ones_like(part[..., 0]).bool(), queries, torch.ones_like(queries[..., 0]).bool()
            )
            logits[:, start : start + chunk] += self.network(inputs)[0][0].cpu().numpy() * trust
            trusted[start : start + chunk] += trust
        return 0.5 + 0.5 * np.tanh(logits / trusted / 2)

    def save(self, folder: Path) -> None:
        network = "dense" if self.is_dense else "regression"
        save_model(
            folder,
            self,
            "grounding",
            {"network": network, "shape": asdict(self.shape), "settings": asdict(self.settings)},
        )

    @classmethod
    def load(cls, folder: Path) -> Self:
        return load_model(folder, "grounding", cls._described)

    @classmethod
    def _described(cls, saved: dict[str, Any]) -> Self:
        fields = saved["settings"] | {"training": TrainingSettings(**saved["settings"]["training"])}
        settings = DenseSettings(**fields) if saved["network"] == "dense" else RegressionSettings(**fields)
        return cls(GrounderShape(**saved["shape"]), settings)
