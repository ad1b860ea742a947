"""A recognition model: a clip encoder under a linear classifier."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import nn

from pipeline_lib.methods.recognition import ClipEncoder, ClipEncoderConfig, context_posteriors, step_transitions
from pipeline_lib.runtime.devices import to_device
from pipeline_lib.runtime.errors import InputError
from pipeline_lib.runtime.hub import ModelFiles, load_transformers_model, loading
from pipeline_lib.tasks.recognition.data import Clips, Reader, feature_reader
from pipeline_lib.tasks.recognition.pixels import PixelSource
from pipeline_lib.training.corpus import Corpus
from pipeline_lib.training.model_folder import load_model, save_model


class PixelEncoder(nn.Module):
    """The paper's TimeSformer, from its configuration as transformers saves it."""

    colour_map: torch.Tensor

    def __init__(self, config: dict[str, Any]) -> None:
        from transformers import TimesformerConfig, TimesformerModel

        super().__init__()
        self.config = config
        self.timesformer = TimesformerModel(TimesformerConfig.from_dict(config))
        own = self.timesformer.config
        self.width, self.frames, self.side = own.hidden_size, own.num_frames, own.image_size
        self.register_buffer("colour_map", torch.zeros(4, 3))

    def forward(self, clips: torch.Tensor) -> torch.Tensor:
        """From uint8 (batch, frames, side, side, 3) to its class token, (batch, width)."""
        pixels = clips.float() @ self.colour_map[:3] + self.colour_map[3]
        return self.timesformer(pixels.permute(0, 1, 4, 2, 3)).last_hidden_state[:, 0]


class TakeContext(nn.Module):
    """Which class follows which in a take, so that a clip can be read together with its neighbours."""

    transitions: torch.Tensor
    shares: torch.Tensor
    error_rate: torch.Tensor

    def __init__(self, sequences: Sequence[np.ndarray], classes: int, error_rate: float) -> None:
        super().__init__()
        counts = np.bincount(np.concatenate([np.arange(classes), *sequences]))
        self.register_buffer("transitions", torch.from_numpy(step_transitions(sequences, classes)).float())
        self.register_buffer("shares", torch.from_numpy(counts / counts.sum()).float())
        self.register_buffer("error_rate", torch.tensor(error_rate))

    def revise(self, logits: np.ndarray, groups: np.ndarray, starts: np.ndarray) -> np.ndarray:
        """Revises (clips, classes) logits to probabilities. Clips of one group are read together, by their `starts`."""
        revised = torch.from_numpy(logits).double().softmax(dim=1).numpy()
        learned = self.transitions.cpu().numpy(), self.shares.cpu().numpy(), float(self.error_rate)
        order = np.lexsort((starts, groups))
        for own in np.split(order, np.flatnonzero(np.diff(groups[order])) + 1):
            revised[own] = context_posteriors(revised[own], *learned)
        return revised


class Recognizer(nn.Module):
    """A clip encoder under a linear classifier.

    `classes` names its outputs. `recipes` says how its input features were made.
    """

    def __init__(self, encoder: ClipEncoder | PixelEncoder, classes: list[str], recipes: dict[str, Any]) -> None:
        super().__init__()
        self.encoder, self.classes, self.recipes = encoder, classes, recipes
        self.classifier = nn.Linear(encoder.width, len(classes))
        self.context: TakeContext | None = None

    def forward(self, clips: np.ndarray) -> torch.Tensor:
        """From a batch of clips, as its `reader` gives them, to (batch, classes) logits."""
        return self.classifier(self.encoder(to_device(clips, self.classifier.weight.device))).float()

    def reader(self, corpus: Corpus, pixels: PixelSource) -> Reader:
        """The function that reads this model's clips: features, or pixels for a TimeSformer."""
        return (
            pixels.reader(corpus, self.encoder.side)
            if isinstance(self.encoder, PixelEncoder)
            else feature_reader(corpus)
        )

    @torch.no_grad()
    def logits(self, corpus: Corpus, clips: Clips, read: Reader, batch_size: int) -> np.ndarray:
        """Classifies these clips in batches: (clips, classes)."""
        rows = clips.rows(corpus, self.encoder.frames)
        return np.concatenate(
            [self(read(rows[at : at + batch_size])).cpu().numpy() for at in range(0, len(rows), batch_size)]
        )

    def save(self, folder: Path) -> None:
        encoder = self.encoder
        shape = (
            {"timesformer": encoder.config}
            if isinstance(encoder, PixelEncoder)
            else {"encoder": asdict(encoder.config)}
        )
        save_model(
            folder,
            self,
            "recognition",
            shape | {"classes": self.classes, "context": self.context is not None, "recipes": self.recipes},
        )

    @classmethod
    def load(cls, folder: Path) -> Self:
        return load_model(folder, "recognition", cls._described)

    @classmethod
    def _described(cls, saved: dict[str, Any]) -> Self:
        encoder = (
            PixelEncoder(saved["timesformer"])
            if "timesformer" in saved
            else ClipEncoder(ClipEncoderConfig(**saved["encoder"]))
        )
        model = cls(encoder, saved["classes"], saved["recipes"])
        model.context = TakeContext([], len(model.classes), 0.0) if saved.get("context") else None
        return model


def pretrained_timesformer(files: ModelFiles) -> PixelEncoder:
    """Loads a TimeSformer's weights and its colour statistics."""
    from transformers import AutoModel

    from pipeline_lib.features.backbones.from_transformers import load_preprocessing

    config = files.config("config.json")
    if config.get("model_type") != "timesformer":
        raise InputError(files.name, "it is not a TimeSformer", "Correct recognition.timesformer.")
    with loading(files, "a TimeSformer"):
        encoder = PixelEncoder({key: value for key, value in config.items() if key not in ("id2label", "label2id")})
        encoder.timesformer.load_state_dict(load_transformers_model(AutoModel, files, dtype=torch.float32).state_dict())
        encoder.colour_map.copy_(load_preprocessing(files, is_video=True).colour_map)
    return encoder
