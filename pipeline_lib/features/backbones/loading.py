"""Choosing the library by the model's files."""

from pipeline_lib.features.backbones.interface import Backbone
from pipeline_lib.features.settings import FeatureSettings
from pipeline_lib.runtime.errors import InputError
from pipeline_lib.runtime.hub import ModelFiles, loading
from pipeline_lib.runtime.progress import log


def load_backbone(files: ModelFiles, settings: FeatureSettings) -> Backbone:
    with loading(files, "a backbone"):
        config = files.config("config.json")
        if "architecture" in config:
            from pipeline_lib.features.backbones.from_timm import load
        elif "model_type" in config:
            from pipeline_lib.features.backbones.from_transformers import load
        elif files.config("open_clip_config.json"):
            from pipeline_lib.features.backbones.from_open_clip import load
        else:
            cause = "it has neither config.json nor open_clip_config.json"
            raise InputError(files.name, cause, "Name a model saved by timm, transformers or open_clip.")
        backbone = load(files, settings)
    if settings.clip_frames and not backbone.clip_frames:
        raise InputError("features.clip_frames", f"{files.name} is an image model", "Set it to null.")
    if backbone.clip_frames:
        span = backbone.clip_frames / settings.frames_per_second
        log.info("Each row sees %d frames over %.1f s; frames_per_second sets that span.", backbone.clip_frames, span)
    return backbone
