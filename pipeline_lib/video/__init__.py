"""Decoding video by the rule of time in docs/features.md."""

from pipeline_lib.video.sampling import sample_frames

__all__ = ["sample_frames"]
