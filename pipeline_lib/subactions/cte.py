"""The control CTE (Kukleva et al., 2019): an embedding that predicts time, k-means, Gaussians and Viterbi."""

import warnings
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from pipeline_lib.subactions.frame_models import FrameObjective, background_thresholds, decode_frames, run_on_frames
from pipeline_lib.subactions.recordings import Recording, by_mean_time
from pipeline_lib.subactions.settings import FrameModelSettings
from pipeline_lib.training.loop import fit
from pipeline_lib.training.objective import Terms
from pipeline_lib.training.outcomes import Curves

_ADDED_VARIANCE = 1e-4
_KMEANS_BATCH = 1024


def _embedding(inputs: int, dim: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, 2 * dim), nn.Sigmoid(), nn.Linear(2 * dim, dim))


@dataclass
class Cte:
    embedding: nn.Sequential
    means: np.ndarray
    whiteners: np.ndarray
    """(steps, dim, dim): the inverse of each covariance's Cholesky factor."""

    thresholds: np.ndarray

    def segment(self, recordings: list[Recording]) -> list[np.ndarray]:
        return [decode_frames(self.likelihoods(recording), self.thresholds) for recording in recordings]

    def likelihoods(self, recording: Recording) -> np.ndarray:
        points = run_on_frames(lambda features, _: self.embedding(features), recording)
        columns = [
            np.log(whitener.diagonal()).sum() - np.square((points - mean) @ whitener.T).sum(axis=1) / 2
            for mean, whitener in zip(self.means, self.whiteners, strict=True)
        ]
        return np.column_stack(columns)

    def arrays(self) -> dict[str, np.ndarray]:
        weights = {f"embedding.{name}": value.numpy() for name, value in self.embedding.state_dict().items()}
        return weights | {"means": self.means, "whiteners": self.whiteners, "thresholds": self.thresholds}

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> "Cte":
        embedding = _embedding(arrays["embedding.0.weight"].shape[1], arrays["means"].shape[1])
        embedding.load_state_dict({name: torch.tensor(arrays[f"embedding.{name}"]) for name in embedding.state_dict()})
        return cls(embedding, arrays["means"], arrays["whiteners"], arrays["thresholds"])


def fit_cte(
    name: str, recordings: list[Recording], steps: int, settings: FrameModelSettings, seed: int, device: torch.device
) -> tuple[Cte, Curves]:
    from sklearn.cluster import MiniBatchKMeans

    torch.manual_seed(seed)
    embedding = _embedding(recordings[0].tracks[0].features.shape[1], settings.dim)
    clock = nn.Sequential(embedding, nn.Sigmoid(), nn.Linear(settings.dim, 1)).to(device)

    def terms(features: torch.Tensor, times: torch.Tensor) -> Terms:
        return {"time": (clock(features)[:, 0].float() - times).square().mean()}

    objective = FrameObjective(recordings, terms, settings, device)
    curves = fit(name, clock, objective, None, settings.training, seed)
    embedding.cpu()
    by_video = [run_on_frames(lambda features, _: embedding(features), recording) for recording in recordings]
    points = np.concatenate(by_video).astype(np.float64)
    with warnings.catch_warnings(action="ignore"):  # of clusters that stay empty, which the usage shows
        kmeans = MiniBatchKMeans(min(steps, len(points)), batch_size=_KMEANS_BATCH, n_init=3, random_state=seed)
        clusters = kmeans.fit_predict(points)
    order = by_mean_time(np.split(clusters, np.cumsum([len(each) for each in by_video])[:-1]), steps)
    members = [points[clusters == cluster] for cluster in order if (clusters == cluster).any()]
    added = _ADDED_VARIANCE * np.eye(settings.dim)
    whiteners = [np.linalg.inv(np.linalg.cholesky(np.cov(each.T, bias=True) + added)) for each in members]
    model = Cte(embedding, np.array([each.mean(axis=0) for each in members]), np.array(whiteners), np.empty(0))
    model.thresholds = background_thresholds(list(map(model.likelihoods, recordings)), settings.background_percentile)
    return model, curves
