"""The `caption` and `text` sections of params.yaml."""

from dataclasses import dataclass

from pipeline_lib.runtime.bounds import bounded


@dataclass(frozen=True, kw_only=True)
class CaptionSettings:
    model: str = bounded(min_length=1)
    max_model_clips: int | None = bounded(ge=0)
    frames: int = bounded(ge=1, le=256)
    frame_side: int = bounded(ge=28, le=4096)
    max_new_tokens: int = bounded(ge=1)
    window_seconds: float = bounded(ge=1)
    invariant_prompt: str = bounded(min_length=1)
    variant_prompt: str = bounded(min_length=1)


@dataclass(frozen=True, kw_only=True)
class TextSettings:
    encoder: str = bounded(min_length=1)
    max_tokens: int = bounded(ge=4)
