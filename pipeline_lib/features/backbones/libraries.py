"""Telling from a model's files which library saved it, without importing any."""

from pipeline_lib.runtime.errors import InputError
from pipeline_lib.runtime.hub import ModelFiles, loading


def library_of(files: ModelFiles) -> tuple[str, str]:
    """The library, and its name for the model's architecture where it has one."""
    with loading(files, "a backbone"):
        config = files.config("config.json")
        if "architecture" in config:
            return "timm", str(config["architecture"])
        if "model_type" in config:
            return "transformers", str(config["model_type"])
        if files.config("open_clip_config.json"):
            return "open_clip", ""
    cause = "it has neither config.json nor open_clip_config.json"
    raise InputError(files.name, cause, "Name a model saved by timm, transformers or open_clip.")
