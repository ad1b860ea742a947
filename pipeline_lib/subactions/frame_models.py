"""What CTE and UDE share: training on shuffled frames, and decoding in one order around a background."""

from collections.abc import Callable

import numpy as np
import torch

from pipeline_lib.runtime.devices import upload
from pipeline_lib.subactions.decoding import viterbi
from pipeline_lib.subactions.recordings import BACKGROUND, Recording, standardized
from pipeline_lib.subactions.settings import FrameModelSettings
from pipeline_lib.training.objective import Step, Terms

_FRAMES_AT_ONCE = 8192

Network = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


def frames_of(recording: Recording) -> tuple[np.ndarray, np.ndarray]:
    """Its first view's standardized features, and each frame's relative time."""
    return standardized(recording.tracks[0].features), np.arange(len(recording), dtype=np.float32) / len(recording)


class FrameObjective:
    def __init__(
        self,
        recordings: list[Recording],
        terms: Callable[[torch.Tensor, torch.Tensor], Terms],
        settings: FrameModelSettings,
        device: torch.device,
    ) -> None:
        self._features, self._times = map(np.concatenate, zip(*map(frames_of, recordings), strict=True))
        self._terms, self._device, self.weights = terms, device, dict[str, float]()
        self.examples_per_epoch = min(len(self._times), settings.max_epoch_frames or len(self._times))

    def losses(self, step: Step) -> Terms:
        drawn = step.random().integers(len(self._times), size=step.batch_size)
        return self._terms(upload(self._features[drawn], self._device), upload(self._times[drawn], self._device))


@torch.no_grad()
def run_on_frames(network: Network, recording: Recording) -> np.ndarray:
    parts = (torch.from_numpy(array).split(_FRAMES_AT_ONCE) for array in frames_of(recording))
    return torch.cat([network(*part) for part in zip(*parts, strict=True)]).numpy()


def background_thresholds(scores: list[np.ndarray], percentile: float) -> np.ndarray:
    """CTE's rule: a frame is background if, for every step, it is below this percentile of that step's scores."""
    joined = np.concatenate(scores)
    return np.percentile(joined, percentile, axis=0) if percentile else np.full(joined.shape[1], -np.inf)


def decode_frames(scores: np.ndarray, thresholds: np.ndarray, *, in_order: bool = True) -> np.ndarray:
    labels, kept = np.full(len(scores), BACKGROUND), (scores >= thresholds).any(axis=1)
    if kept.any():
        labels[kept] = viterbi(scores[kept]) if in_order else scores[kept].argmax(axis=1)
    return labels
