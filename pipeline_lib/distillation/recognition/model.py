"""A recognition model: a clip encoder under a linear classifier."""

from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import nn

from pipeline_lib.distillation.recognition.clips import Clips, Reader, feature_reader
from pipeline_lib.distillation.recognition.encoders import ClipEncoder, EncoderShape, PixelEncoder
from pipeline_lib.distillation.recognition.pixels import PixelSource
from pipeline_lib.runtime.devices import upload
from pipeline_lib.runtime.errors import InputError
from pipeline_lib.runtime.hub import ModelFiles, load_transformers_model, loading
from pipeline_lib.training.corpus import Corpus
from pipeline_lib.training.model_folder import load_model, save_model


class Recognizer(nn.Module):
    """`classes` names its outputs. `recipes` says how its input features were made."""

    def __init__(self, encoder: ClipEncoder | PixelEncoder, classes: list[str], recipes: dict[str, Any]) -> None:
        super().__init__()
        self.encoder, self.classes, self.recipes = encoder, classes, recipes
        self.classifier = nn.Linear(encoder.width, len(classes))

    def forward(self, clips: np.ndarray) -> torch.Tensor:
        """(batch, classes) logits."""
        return self.classifier(self.encoder(upload(clips, self.classifier.weight.device))).float()

    def reader(self, corpus: Corpus, pixels: PixelSource) -> Reader:
        return (
            pixels.reader(corpus, self.encoder.side)
            if isinstance(self.encoder, PixelEncoder)
            else feature_reader(corpus)
        )

    @torch.no_grad()
    def logits(self, corpus: Corpus, clips: Clips, read: Reader, batch_size: int) -> np.ndarray:
        rows = clips.rows(corpus, self.encoder.frames)
        return np.concatenate(
            [self(read(rows[at : at + batch_size])).cpu().numpy() for at in range(0, len(rows), batch_size)]
        )

    def save(self, folder: Path) -> None:
        encoder = self.encoder
        shape = (
            {"timesformer": encoder.config} if isinstance(encoder, PixelEncoder) else {"encoder": asdict(encoder.shape)}
        )
        save_model(folder, self, "recognition", shape | {"classes": self.classes, "recipes": self.recipes})

    @classmethod
    def load(cls, folder: Path) -> Self:
        return load_model(folder, "recognition", cls._described)

    @classmethod
    def _described(cls, saved: dict[str, Any]) -> Self:
        encoder = (
            PixelEncoder(saved["timesformer"])
            if "timesformer" in saved
            else ClipEncoder(EncoderShape(**saved["encoder"]))
        )
        return cls(encoder, saved["classes"], saved["recipes"])


def pretrained_timesformer(files: ModelFiles) -> PixelEncoder:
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
