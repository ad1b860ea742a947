"""Estimating how many steps an activity has."""

import numpy as np

from pipeline_lib.subactions.binning import binned
from pipeline_lib.subactions.classifiers import CrossFitter
from pipeline_lib.subactions.crossfit import some_of
from pipeline_lib.subactions.recordings import Recording
from pipeline_lib.subactions.search import Search

_MOST_STEPS = 24
_VIDEOS = 16
_ROUNDS = 3
_PRICE = 0.5  # of a step, as a share of what one is worth at best


def estimate_steps(recordings: list[Recording], seed: int) -> int:
    """At the knee of the steps' summed squared recurrence.

    Splitting a true step in two leaves that sum as it was, so it rises until all are found and then levels off.
    """
    random = np.random.default_rng(seed)
    videos = [binned(recording, 1) for recording in some_of(recordings, _VIDEOS, random)]
    counts = np.arange(2, np.clip(np.median(list(map(len, videos))) // 3, 3, _MOST_STEPS).astype(int) + 1)
    fitter, worths = CrossFitter(videos), []
    for steps in counts.tolist():
        search = Search(fitter, steps)
        ends = [search.refine(search.even(), "ordered", _ROUNDS), search.refine(search.clustered(seed), "free", 1)]
        worths.append(sum(np.square(fitter.recurrence(end, steps).clip(min=0)).sum() for end in ends))
    merits = worths - _PRICE * (worths / counts)[1:].max() * counts
    # With faint steps the curve is ragged, and its highest point a matter of luck: all that come near it count.
    raggedness = np.median(np.abs(np.diff(worths, 2))) if len(worths) > 2 else 0
    weights = np.exp((merits - merits.max()) / (raggedness + 1e-6))
    return round(np.exp(np.average(np.log(counts), weights=weights)))
