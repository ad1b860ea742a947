"""Keystep grounding: when, in a window of video, does each named step happen?

`regression` is the distillation paper's model, and `dense` is ours. Each module has one `Network`, with its loss and
its prediction. `GroundingNetwork` says what a further one must provide.
"""

from pipeline_lib.methods.grounding.base import GroundingInputs, GroundingNetwork, GroundingTargets, InputConfig

__all__ = ["GroundingInputs", "GroundingNetwork", "GroundingTargets", "InputConfig"]
