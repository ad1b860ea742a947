"""timm's image models."""

import inspect

import timm
import torch

from pipeline_lib.features.backbones.loading import Backbone, FeatureMaps, as_maps, standardizing
from pipeline_lib.features.settings import FeatureSettings
from pipeline_lib.runtime.hub import ModelFiles


def _as_map(model: torch.nn.Module, last: torch.Tensor) -> torch.Tensor:
    """Brings a model's last output, however it is laid out, to (batch, channels, positions)."""
    if last.ndim == 3:
        return last[:, getattr(model, "num_prefix_tokens", 0) :].mT
    return last.flatten(1, 2).mT if getattr(model, "output_fmt", None) == "NHWC" else last.flatten(2)


def load(files: ModelFiles, settings: FeatureSettings) -> Backbone:
    model = timm.create_model(f"local-dir:{files.folder}", pretrained=True).eval()
    own = timm.data.resolve_model_data_config(model)
    width, height = settings.size or own["input_size"][:0:-1]
    if settings.size and hasattr(model, "set_input_size"):  # transformers resample their position codes
        model.set_input_size(img_size=(height, width))
    model.to(memory_format=torch.channels_last)

    def encode(clips: torch.Tensor) -> FeatureMaps:
        images = clips[:, 0]
        if settings.pooling == "output":
            last = model.forward_features(images)
            return FeatureMaps(
                [model.forward_head(last, pre_logits=True).flatten(1)[..., None]], [_as_map(model, last)]
            )
        options = {"indices": list(settings.layers), "intermediates_only": True}
        if "stop_early" in inspect.signature(model.forward_intermediates).parameters:
            options["stop_early"] = True
        return as_maps(model.forward_intermediates(images, **options), settings.layers)

    return Backbone(
        module=model,
        encode=encode,
        size=(width, height),
        interpolation="BICUBIC" if own["interpolation"] == "bicubic" else "BILINEAR",
        crop_share=min(1.0, own["crop_pct"]),
        colour_map=standardizing(own["mean"], own["std"]),
    )
