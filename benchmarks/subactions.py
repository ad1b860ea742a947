"""MoF of every method of finding sub-actions, and of UDE's parts, over five seeds and matched per activity.

python -m benchmarks.subactions ROOT...    each a labelled folder of features
"""

import logging
import sys
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from pipeline_lib.api.defaults import Defaults
from pipeline_lib.datasets.benchmarks.segmentation import SegmentationSet
from pipeline_lib.evaluation.intervals import over_takes
from pipeline_lib.methods.crossfit.model import estimate_steps
from pipeline_lib.runtime.progress import log
from pipeline_lib.tasks.subactions.data import Activity
from pipeline_lib.tasks.subactions.model import SubactionModel
from pipeline_lib.tasks.subactions.results import SegmentationResults
from pipeline_lib.tasks.subactions.settings import SubactionSettings

SEEDS = range(5)
USUAL = Defaults().section("subactions", SubactionSettings)
VARIANTS = {
    "equal_split": None,
    "cte": USUAL.cte,
    "ude": USUAL.ude,
    "ude, no reconstruction": replace(USUAL.ude, reconstruction_weight=0),
    "ude, no contrast": replace(USUAL.ude, contrast_weight=0),
    "ude, no skips": replace(USUAL.ude, skips=False),
    "ude, no Viterbi": replace(USUAL.ude, viterbi=False),
    "crossfit": USUAL.crossfit,
    "crossfit, ordered": replace(USUAL.crossfit, decoding="ordered"),
    "crossfit, free": replace(USUAL.crossfit, decoding="free"),
    "crossfit, transport": replace(USUAL.crossfit, decoding="transport"),
}

if __name__ == "__main__":
    log.setLevel(logging.ERROR)
    for root in map(Path, sys.argv[1:]):
        findings = defaultdict[int, SegmentationResults](SegmentationResults)
        for activity in map(Activity.of_files, SegmentationSet(root).activities()):
            steps = activity.labelled_steps
            print(f"{activity.name}: {steps} steps; estimated {estimate_steps(activity.recordings, 0)}")
            for name, settings in VARIANTS.items():
                for seed in SEEDS:
                    labels, _ = SubactionModel(name.partition(",")[0], settings, {}).fit(activity, steps, seed, "auto")
                    findings[seed].add(name, activity, steps, list(zip(activity.recordings, labels, strict=True)))
        for name in VARIANTS:
            values = np.array([[row["mof"] for row in findings[seed].per_video[name]] for seed in SEEDS])
            frames, takes = (np.array([row[key] for row in findings[0].per_video[name]]) for key in ("frames", "take"))
            found = over_takes(100 * values, frames, takes, 1000)
            print(f"{root.name}, {name}: {found.value:.1f} [{found.low or 0:.1f}, {found.high or 0:.1f}]", flush=True)
