"""The data of the paper's figures 3 to 5, which the report draws."""

import warnings
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from pipeline_lib.datasets.catalog import View
from pipeline_lib.geometry.poses import unit
from pipeline_lib.methods.prism import STREAMS
from pipeline_lib.runtime.devices import to_device
from pipeline_lib.storage.schemas import REAL, TEXT, VECTOR, WHOLE
from pipeline_lib.storage.tables import declare, to_table
from pipeline_lib.tasks.prism.evaluate.phases import PhaseVideo
from pipeline_lib.tasks.prism.model import Prism

SIMILARITIES = declare("similarities", 1, invariant_text=REAL, variant_text=REAL, video=REAL)
TRAJECTORIES = declare("trajectories", 2, take=TEXT, camera=TEXT, second=WHOLE, phase=WHOLE, x=REAL, y=REAL, label=TEXT)
ATTRIBUTIONS = declare(
    "attributions", 1, take=TEXT, camera=TEXT, seconds=REAL, stream=TEXT, columns=WHOLE, shares=VECTOR
)

_PAIRS = 4000
_MOST_POINTS = 600


def similarity_pairs(vectors: np.ndarray, invariant: np.ndarray, variant: np.ndarray, takes: np.ndarray) -> pa.Table:
    """Figure 5: the cosines of the videos and of both captions, for random pairs of clips from different takes."""
    first, second = np.random.default_rng(0).integers(len(takes), size=(2, _PAIRS))
    first, second = (each[takes[first] != takes[second]] for each in (first, second))
    cosines = [(unit(each[first]) * unit(each[second])).sum(axis=1) for each in (invariant, variant, vectors)]
    return pa.Table.from_arrays([pa.array(each, REAL) for each in cosines], schema=SIMILARITIES)


def trajectories(videos: list[PhaseVideo], model: str, labels: list[str], rows_per_second: int) -> pa.Table:
    """Figure 4: the first rows of some videos, in t-SNE. `labels` names their phases."""
    from sklearn.manifold import TSNE

    rows = [
        ({"take": video.take, "camera": video.camera, "second": row // rows_per_second, "phase": phase}, vector)
        for video in videos
        for row, phase, vector in zip(
            video.frames[: _MOST_POINTS // len(videos)], video.phases, video.vectors[model], strict=False
        )
    ]
    if len(rows) < 5:
        return to_table([], TRAJECTORIES)
    layout = TSNE(perplexity=min(20, (len(rows) - 1) / 3), metric="cosine", init="random", max_iter=500, random_state=0)
    points = layout.fit_transform(np.array([vector for _, vector in rows]))
    return to_table(
        [
            row | {"x": x, "y": y, "label": labels[row["phase"]]}
            for (row, _), (x, y) in zip(rows, points.tolist(), strict=True)
        ],
        TRAJECTORIES,
    )


class _StreamChange(torch.nn.Module):
    """How far a frame's latent in one stream has moved along a direction."""

    def __init__(self, model: Prism, stream: int, direction: torch.Tensor) -> None:
        super().__init__()
        self.split = model.encoder.split
        self.stream = stream
        self.direction = direction

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.split(tokens)[:, self.stream] @ self.direction


def attributions(model: Prism, view: View, tokens: np.ndarray, frame: int, columns: int) -> list[dict[str, Any]]:
    """Figure 3: by DeepLift, each patch's share in what sets a frame's latent apart from that of the mean token."""
    from captum.attr import DeepLift

    split = model.encoder.split
    rows = []
    given = to_device(np.array(tokens[frame : frame + 1], np.float32), model.device)
    baseline = split.standardize.mean.expand_as(given).clone()
    with torch.no_grad():
        directions = (split(given) - split(baseline))[0]
    for name, stream in STREAMS.items():
        with warnings.catch_warnings(action="ignore"):  # captum announces its hooks
            found = DeepLift(_StreamChange(model, stream, directions[stream])).attribute(given, baseline)
        shares = found[0].detach().sum(dim=1).abs()
        place = {"take": view.take, "camera": view.camera, "seconds": (frame + 0.5) / model.frames_per_second}
        rows.append(place | {"stream": name, "columns": columns, "shares": (shares / (shares.sum() + 1e-12)).tolist()})
    return rows
