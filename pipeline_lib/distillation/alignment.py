"""Learning the projection from the training takes' steps, in all views, and applying it to every take."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn.functional import cross_entropy, normalize

from pipeline_lib.distillation.aligned_text import STEPS_NAME
from pipeline_lib.distillation.projection import TEMPERATURE, Projection, ProjectionShape, projection_inputs
from pipeline_lib.distillation.recognition.encoders import ClipEncoder
from pipeline_lib.distillation.settings import AlignSettings
from pipeline_lib.methods.context import context_scale
from pipeline_lib.runtime.devices import upload
from pipeline_lib.runtime.errors import InputError
from pipeline_lib.storage.schemas import SHARDS
from pipeline_lib.storage.shards import INDEX_NAME, mapped, open_shard, read_shard_index, write_shard
from pipeline_lib.storage.tables import write_table
from pipeline_lib.storage.vectors import TextVectors
from pipeline_lib.training.corpus import Corpus
from pipeline_lib.training.objective import Step
from pipeline_lib.training.outcomes import Curves
from pipeline_lib.training.partition import Partition
from pipeline_lib.training.selection import Setup, fit_partition

_HELD_OUT_ROWS = 20_000


@dataclass(frozen=True)
class _Rows:
    """Every row of every view of the labelled takes, once for each step that it is in."""

    features: np.ndarray
    rows: np.ndarray
    is_ego: np.ndarray
    labels: np.ndarray
    """Positions in the corpus's labels; one past the last for a row in no step."""


def _labelled_rows(corpus: Corpus, encoder: ClipEncoder | None, context_rows: float) -> _Rows:
    parts = [np.zeros((3, 0), int)]
    for take in np.flatnonzero((corpus.step_label >= 0).any(axis=1)).tolist():
        steps = [
            (corpus.moments_within(take, *span), label)
            for span, label in zip(corpus.step_span[take], corpus.step_label[take], strict=True)
            if label >= 0
        ]
        everything = np.arange(*corpus.first_moment[take : take + 2])
        idle = np.setdiff1d(everything, np.concatenate([moments for moments, _ in steps]))
        for moments, label in [*steps, (idle, len(corpus.labels))]:
            rows = corpus.row_of[moments]
            parts.append(np.stack(np.broadcast_arrays(rows, corpus.is_ego[take], label))[:, rows >= 0])
    rows, is_ego, labels = np.concatenate(parts, axis=1)
    if encoder is None and not context_rows:
        return _Rows(corpus.features, rows, is_ego.astype(bool), labels)
    views = (projection_inputs(open_shard(p), encoder, corpus.rows_per_second, context_rows) for p in corpus.shards)
    return _Rows(mapped(views, corpus.shards[0].parent), rows, is_ego.astype(bool), labels)


class _Contrast:
    """Each row against the texts of all training steps, and a learned vector for no step at all."""

    def __init__(self, projection: Projection, labelled: _Rows, text: np.ndarray) -> None:
        self._projection, self._labelled = projection, labelled
        self._device = projection.no_step.device
        self._known = np.union1d(labelled.labels, len(text))
        self._text = upload(text[self._known[:-1]], self._device)
        self.examples_per_epoch, self.weights = len(labelled.rows), {"contrast": 1.0}

    def losses(self, step: Step) -> dict[str, torch.Tensor]:
        drawn = step.random().integers(len(self._labelled.rows), size=step.batch_size)
        return {"contrast": cross_entropy(*self._logits(self._labelled, drawn))}

    def validator(self, labelled: _Rows) -> Callable[[], float] | None:
        known = np.flatnonzero(np.isin(labelled.labels, self._known))
        known = known[:: max(1, len(known) // _HELD_OUT_ROWS)]

        def accuracy() -> float:
            logits, labels = self._logits(labelled, known)
            return (logits.argmax(dim=1) == labels).float().mean().item()

        return accuracy if len(known) else None

    def _logits(self, labelled: _Rows, drawn: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
        projection, device = self._projection, self._device
        video = projection(
            upload(labelled.features[labelled.rows[drawn]], device), upload(labelled.is_ego[drawn], device)
        )
        text = normalize(torch.cat([projection.text(self._text).float(), projection.no_step]), dim=1)
        return (video @ text.T).float() / TEMPERATURE, upload(
            np.searchsorted(self._known, labelled.labels[drawn]), device
        )


def unlearned_projection(
    recipes: dict[str, Any], text_dim: int, encoder: ClipEncoder | None, *, shared_space: bool
) -> Projection:
    video_dim = recipes["features"]["dim"] if encoder is None else encoder.shape.width
    if shared_space and text_dim and video_dim != text_dim:
        cause = f"video features have {video_dim} values and step texts {text_dim}, so they share no space"
        raise InputError("align.already_shared", cause, "Set it to false.")
    shape = ProjectionShape(
        video_dim=video_dim, text_dim=text_dim, dim=None, separate_ego=False, shared_space=shared_space
    )
    return Projection(shape, recipes, encoder).eval()


def learn_projection(
    data: Partition,
    text: TextVectors,
    recipes: dict[str, Any],
    encoder: ClipEncoder | None,
    settings: AlignSettings,
    seed: int,
    device: torch.device,
) -> tuple[Projection, Curves]:
    data.require_steps()
    step_rows = np.diff(data.fit.step_span[data.fit.step_label >= 0])
    context_rows = context_scale(step_rows) if settings.context else 0
    labelled = _labelled_rows(data.fit, encoder, context_rows)
    shape = ProjectionShape(
        video_dim=labelled.features.shape[1],
        text_dim=text.vectors.shape[1],
        dim=settings.dim,
        separate_ego=settings.separate_ego and bool(labelled.is_ego.any()) and not labelled.is_ego.all(),
        shared_space=True,
        context_rows=context_rows,
    )
    torch.manual_seed(seed)
    projection = Projection(shape, recipes, encoder, settings.dropout).to(device)
    projection.standardize.measure(labelled.features)

    def set_up(model: Projection, part: Partition) -> Setup:
        own = labelled if part is data else _labelled_rows(part.fit, encoder, context_rows)
        contrast = _Contrast(model, own, text.of(part.fit.labels))
        held_out = _labelled_rows(part.held_out, encoder, context_rows) if part.held_out.takes else None
        return Setup(contrast, contrast.validator(held_out) if held_out else None)

    return projection, fit_partition("align", projection, data, set_up, settings.training, seed)


def write_aligned(features: Path, text: TextVectors, projection: Projection, out: Path) -> None:
    """Shards like those under `features`, and the step names' vectors."""
    shards = read_shard_index(features)
    for shard in shards:
        aligned = projection.project_video(open_shard(features / shard["path"]), is_ego=shard["is_ego"])
        write_shard(out / shard["path"], aligned)
        shard |= {"dim": aligned.shape[1]}
    write_table(out / INDEX_NAME, shards, SHARDS)
    if text.texts:
        no_step = normalize(projection.no_step, dim=1).tolist() if projection.shape.dim else None
        recipe = {"shared_space": projection.shape.shared_space, "no_step": no_step}
        text = TextVectors(text.texts, projection.project_text(text.vectors), recipe)
    text.write(out / STEPS_NAME)
