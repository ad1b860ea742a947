"""A PRISM model: its networks, and how it encodes clips and whole videos."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import nn
from torch.nn.functional import normalize

from pipeline_lib.prism.networks import Decomposer, Predictor, PrismShape
from pipeline_lib.prism.settings import NetworkSettings
from pipeline_lib.runtime.batches import Batcher
from pipeline_lib.runtime.devices import upload
from pipeline_lib.training.model_folder import load_model, save_model

_FRAMES_AT_ONCE = 1024


class Prism(nn.Module):
    """`recipes` says how its inputs were made: `features`, `patches`, `text`, and the `stream`'s rate and window."""

    def __init__(self, shape: PrismShape, settings: NetworkSettings, recipes: dict[str, Any]) -> None:
        super().__init__()
        self.shape, self.settings, self.recipes = shape, settings, recipes
        self.encoder, self.predictor = Decomposer(shape, settings), Predictor(shape, settings)
        self._frames = Batcher(_FRAMES_AT_ONCE)

    @property
    def device(self) -> torch.device:
        return self.predictor.entry.weight.device

    @property
    def frames_per_second(self) -> int:
        return self.recipes["stream"]["frames_per_second"]

    @property
    def rows_per_second(self) -> int:
        return self.recipes.get("features", {}).get("rows_per_second", 1)

    @torch.no_grad()
    def split(self, tokens: np.ndarray) -> torch.Tensor:
        """A view's (frames, cells, token_dim) to (frames, streams, width), before any frame has met another."""

        def run(rows: Sequence[int]) -> torch.Tensor:
            return self.encoder.split(upload(np.array(tokens[rows[0] : rows[-1] + 1]), self.device))

        return torch.cat([part for _, part in self._frames.map(run, range(len(tokens)))])

    @torch.no_grad()
    def clips(self, split: torch.Tensor, frames: Sequence[np.ndarray]) -> np.ndarray:
        """(clips, streams, width): each stream's mean over each list of frames, as a unit vector."""
        longest = self.shape.longest_frames
        thinned = [each[np.linspace(0, len(each) - 1, min(len(each), longest)).round().astype(int)] for each in frames]
        means = [self.encoder.carry(split[each][None])[0].mean(dim=0) for each in thinned]
        return normalize(torch.stack(means), dim=2).cpu().numpy()

    @torch.no_grad()
    def streams(self, split: torch.Tensor) -> np.ndarray:
        """(frames, streams, width) over any length. A frame comes from the window that holds most of its past."""
        window = min(self.recipes["stream"]["window_frames"], self.shape.longest_frames)
        hop, frames = max(1, window // 2), np.arange(len(split))
        owner = np.maximum(0, -((window - 1 - frames) // hop))
        rows = torch.from_numpy(np.arange(owner[-1] + 1)[:, None] * hop + np.arange(window)).clamp(max=len(split) - 1)
        carried = torch.cat([self.encoder.carry(split[part]) for part in rows.split(_FRAMES_AT_ONCE // window + 1)])
        return carried.cpu().numpy()[owner, frames - owner * hop]

    def rows(self, tokens: np.ndarray) -> np.ndarray:
        """(rows, streams, width): the mean over each row's frames."""
        streams = self.streams(self.split(tokens))
        return streams.reshape(-1, self.frames_per_second // self.rows_per_second, *streams.shape[1:]).mean(axis=1)

    @torch.no_grad()
    def in_words(self, windows: np.ndarray, setting: np.ndarray) -> np.ndarray:
        """From (n, rows, width) of the invariant stream to unit vectors among the texts', all in one `setting`."""

        def run(rows: Sequence[int]) -> torch.Tensor:
            frames = windows[rows[0] : rows[-1] + 1].repeat(self.frames_per_second // self.rows_per_second, axis=1)
            streams = [frames, np.broadcast_to(setting, frames.shape)][: 1 + self.settings.decomposed]
            latents = upload(np.stack(streams, axis=2)[:, -self.shape.longest_frames :], self.device)
            return self.predictor.compose(latents, torch.full((len(rows),), latents.shape[1], device=self.device))

        return normalize(torch.cat([part for _, part in self._frames.map(run, range(len(windows)))])).cpu().numpy()

    def save(self, folder: Path) -> None:
        description = {"shape": asdict(self.shape), "network": asdict(self.settings), "recipes": self.recipes}
        save_model(folder, self, "prism", description)

    @classmethod
    def load(cls, folder: Path) -> Self:
        return load_model(folder, "prism", cls._described)

    @classmethod
    def _described(cls, saved: dict[str, Any]) -> Self:
        return cls(PrismShape(**saved["shape"]), NetworkSettings(**saved["network"]), saved["recipes"])
