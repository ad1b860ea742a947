"""crossfit: finding an activity's steps by self-training, with no video scored by a classifier that has seen it."""

from pipeline_lib.methods.crossfit.model import Crossfit, estimate_steps, fit_crossfit

__all__ = ["Crossfit", "estimate_steps", "fit_crossfit"]
