"""crossfit: finding an activity's steps by matching its videos with each other, and then by self-training."""

from pipeline_lib.methods.crossfit.model import Crossfit, StepEstimate, estimate_steps, fit_crossfit

__all__ = ["Crossfit", "StepEstimate", "estimate_steps", "fit_crossfit"]
