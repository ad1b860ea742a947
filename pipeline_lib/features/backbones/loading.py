"""Loading a backbone with the library that saved it."""

from pipeline_lib.features.backbones.interface import Backbone
from pipeline_lib.features.backbones.libraries import library_of
from pipeline_lib.features.settings import FeatureSettings
from pipeline_lib.runtime.errors import InputError
from pipeline_lib.runtime.hub import ModelFiles, loading
from pipeline_lib.runtime.progress import log


def load_backbone(files: ModelFiles, settings: FeatureSettings) -> Backbone:
    library, _ = library_of(files)
    with loading(files, "a backbone"):
        if library == "timm":
            from pipeline_lib.features.backbones.from_timm import load
        elif library == "transformers":
            from pipeline_lib.features.backbones.from_transformers import load
        else:
            from pipeline_lib.features.backbones.from_open_clip import load
        backbone = load(files, settings)
    if settings.clip_frames and not backbone.clip_frames:
        raise InputError("features.clip_frames", f"{files.name} is an image model", "Set it to null.")
    if backbone.clip_frames:
        span = backbone.clip_frames / settings.sampled_per_second
        log.info("Each row sees %d frames over %.1f s; frames_per_second sets that span.", backbone.clip_frames, span)
    return backbone
