"""The light maps that take video and step text into one space, in the part that EgoVLPv2 has in the paper."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import nn
from torch.nn.functional import normalize

from pipeline_lib.distillation.recognition.encoders import ClipEncoder, EncoderShape
from pipeline_lib.methods.context import with_context
from pipeline_lib.runtime.devices import upload
from pipeline_lib.training.layers import Standardizer
from pipeline_lib.training.model_folder import load_model, save_model

TEMPERATURE = 0.1


@dataclass(frozen=True, kw_only=True)
class ProjectionShape:
    video_dim: int
    text_dim: int
    dim: int | None
    """None leaves both as they are."""

    separate_ego: bool
    shared_space: bool
    context_rows: float = 0
    """The scale of the temporal context that each row is given first, if any. `video_dim` counts it in."""


@torch.no_grad()
def projection_inputs(features: np.ndarray, encoder: ClipEncoder | None, rate: int, context_rows: float) -> np.ndarray:
    """From one view's features to the rows that are projected."""
    rows = np.array(features)
    if encoder is not None:
        rows = encoder.around_each_row(upload(rows, encoder.positions.device), rate).cpu().numpy()
    return with_context(rows, context_rows) if context_rows else rows


class Projection(nn.Module):
    """`recipes` says how its inputs were made, so that a new video or text can be given the same treatment."""

    def __init__(
        self, shape: ProjectionShape, recipes: dict[str, Any], encoder: ClipEncoder | None = None, dropout: float = 0
    ) -> None:
        super().__init__()
        self.shape, self.recipes, self.encoder = shape, recipes, encoder
        self.standardize, self.dropout = Standardizer(shape.video_dim), nn.Dropout(dropout)
        if shape.dim:
            self.exo, self.text = nn.Linear(shape.video_dim, shape.dim), nn.Linear(shape.text_dim, shape.dim)
            self.ego = nn.Linear(shape.video_dim, shape.dim) if shape.separate_ego else None
            self.no_step = nn.Parameter(torch.randn(1, shape.dim) / shape.dim**0.5)

    def forward(self, features: torch.Tensor, is_ego: torch.Tensor) -> torch.Tensor:
        """From (rows, video_dim) and (rows,) to unit vectors."""
        inputs = self.dropout(self.standardize(features))
        projected = self.exo(inputs)
        if self.ego is not None:
            projected = torch.where(is_ego[:, None], self.ego(inputs), projected)
        return normalize(projected.float(), dim=1)

    @torch.no_grad()
    def project_video(self, features: np.ndarray, *, is_ego: bool) -> np.ndarray:
        """One view's features, (rows, dim), as the grounding models take them."""
        device = self.standardize.mean.device
        rate = self.recipes["features"].get("rows_per_second", 1)
        rows = upload(projection_inputs(features, self.encoder, rate, self.shape.context_rows), device)
        if self.shape.dim:
            rows = self(rows, torch.full((len(rows),), is_ego, device=rows.device))
        return rows.float().cpu().numpy()

    @torch.no_grad()
    def project_text(self, vectors: np.ndarray) -> np.ndarray:
        rows = upload(vectors, self.standardize.mean.device)
        return normalize(self.text(rows) if self.shape.dim else rows, dim=1).cpu().numpy()

    def save(self, folder: Path) -> None:
        encoder = None if self.encoder is None else asdict(self.encoder.shape)
        save_model(folder, self, "align", {"shape": asdict(self.shape), "encoder": encoder, "recipes": self.recipes})

    @classmethod
    def load(cls, folder: Path) -> Self:
        return load_model(folder, "align", cls._described)

    @classmethod
    def _described(cls, saved: dict[str, Any]) -> Self:
        encoder = ClipEncoder(EncoderShape(**saved["encoder"])) if saved["encoder"] else None
        return cls(ProjectionShape(**saved["shape"]), saved["recipes"], encoder)
