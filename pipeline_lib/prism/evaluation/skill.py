"""The `skill` task: which of two takes of one activity shows the more proficient person?"""

import itertools

import numpy as np

from pipeline_lib.datasets.catalog import Take
from pipeline_lib.evaluation.results import Results
from pipeline_lib.evaluation.scores import mean_row
from pipeline_lib.prism.evaluation.embedding import POOLINGS, Embedded
from pipeline_lib.prism.evaluation.linear import better_first

_LEVELS = ("novice", "early expert", "intermediate expert", "late expert")


def evaluate_skill(training: Embedded, reported: Embedded, takes: list[Take], resamples: int) -> Results:
    """A take's vector is the mean of its clips'. Intervals resample the better take of each pair."""
    rated = [take for take in takes if (take.proficiency or "").casefold() in _LEVELS]
    groups = [(take, clips) for clips in (training, reported) for take in rated if take.take in clips.take]
    levels = [_LEVELS.index((take.proficiency or "").casefold()) for take, _ in groups]
    known, asked = (
        np.array(
            [
                (first, second)
                for first, second in itertools.permutations([n for n, (_, own) in enumerate(groups) if own is clips], 2)
                if groups[first][0].activity == groups[second][0].activity and levels[first] > levels[second]
            ]
        )
        for clips in (training, reported)
    )
    results = Results()
    if not (len(known) and len(asked)):
        reason = "that needs takes of one activity with different proficiency, in training and among those reported"
        return results.leave_out("skill", reason, "Ego-Exo4D's proficiency annotations give it.")
    names, right = np.array([groups[first][0].take for first in asked[:, 0]]), {"chance": np.full(len(asked), 0.5)}
    for model, source in [("backbone", POOLINGS[0]), ("prism", "prism"), ("prism_variant", "prism_variant")]:
        vectors = np.array([clips.vectors[source][clips.take == take.take].mean(axis=0) for take, clips in groups])
        right[model] = better_first(vectors, known, asked)
    results.scores += [
        mean_row("skill", model, "all", "accuracy", hits, names, resamples) for model, hits in right.items()
    ]
    return results
