"""The image tower of an open_clip model."""

import open_clip
import torch

from pipeline_lib.features.backbones.loading import Backbone, FeatureMaps, as_maps, standardizing
from pipeline_lib.features.settings import FeatureSettings
from pipeline_lib.runtime.hub import ModelFiles


def load(files: ModelFiles, settings: FeatureSettings) -> Backbone:
    model = open_clip.create_model(
        f"local-dir:{files.folder}",
        force_image_size=settings.size and settings.size[::-1],
        require_pretrained=True,
        pretrained_text=False,
    )
    own = open_clip.get_model_preprocess_cfg(model)
    tower = model.visual.eval()
    height, width = (own["size"], own["size"]) if isinstance(own["size"], int) else own["size"]

    def encode(clips: torch.Tensor) -> FeatureMaps:
        if settings.pooling == "output":
            found = tower.forward_intermediates(clips[:, 0], indices=1)
            return FeatureMaps([found["image_features"][..., None]], [found["image_intermediates"][0].flatten(2)])
        found = tower.forward_intermediates(
            clips[:, 0], indices=list(settings.layers), stop_early=True, intermediates_only=True
        )
        return as_maps(found["image_intermediates"], settings.layers)

    return Backbone(
        module=tower,
        encode=encode,
        size=settings.size or (width, height),
        interpolation="BICUBIC" if own["interpolation"] == "bicubic" else "BILINEAR",
        crop_share=1.0,
        colour_map=standardizing(own["mean"], own["std"]),
    )
