"""Giving every row of a take a step, or none, from a few labelled takes.

`Supervised` is the method. `Clock`, which sees no video, and `Linear` are its controls. Each has `fit(takes, ...)`,
and then gives `probabilities(take)`.
"""

from pipeline_lib.methods.labelling.clock import Clock
from pipeline_lib.methods.labelling.linear import Linear
from pipeline_lib.methods.labelling.supervised import Supervised
from pipeline_lib.methods.labelling.takes import TakeFeatures, ViewFeatures, labels_of
from pipeline_lib.metrics.segments import BACKGROUND

__all__ = ["BACKGROUND", "Clock", "Linear", "Supervised", "TakeFeatures", "ViewFeatures", "labels_of"]
