"""The `unscene` task: are clips near each other as their action captions are, whatever the room?"""

import numpy as np

from pipeline_lib.evaluation.intervals import of_sums
from pipeline_lib.evaluation.results import Results
from pipeline_lib.evaluation.scores import mean_row, score_row
from pipeline_lib.geometry.poses import unit
from pipeline_lib.metrics import similarities
from pipeline_lib.prism.evaluation.embedding import Embedded

_NEIGHBOURS = 10
_MOST_CLIPS = 2000


def in_wrong_room(training: Embedded, clips: Embedded) -> np.ndarray:
    """Training has the room and the activity, but never the two together."""
    together = set(zip(training.activity, training.environment, strict=True))
    apart = np.array([pair not in together for pair in zip(clips.activity, clips.environment, strict=True)], bool)
    known = np.isin(clips.environment, training.environment) & np.isin(clips.activity, training.activity)
    return apart & known & (clips.environment != "") & (clips.activity != "")


def evaluate_unscene(
    vectors: dict[str, np.ndarray],
    captions: np.ndarray,
    takes: np.ndarray,
    subsets: dict[str, np.ndarray],
    resamples: int,
) -> Results:
    """`captions` has the vector of each clip's action caption."""
    results, random = Results(), np.random.default_rng(0)
    for subset, members in subsets.items():
        kept = np.sort(random.permutation(np.flatnonzero(members))[:_MOST_CLIPS])
        if len(kept) <= _NEIGHBOURS + 1:
            continue
        by_text = captions[kept] @ captions[kept].T
        for model, own in {"chance": random.normal(size=(len(takes), 64)), **vectors}.items():
            by_video = unit(own[kept]) @ unit(own[kept]).T
            for metric, measure in [
                ("recall@10", similarities.shared_neighbours),
                ("recall@10_any", similarities.any_shared_neighbour),
            ]:
                values = measure(by_video, by_text, _NEIGHBOURS)
                results.scores.append(mean_row("unscene", model, subset, metric, values, takes[kept], resamples))
            parts = similarities.correlation_sums(by_video, by_text)
            estimate = of_sums(parts, takes[kept], similarities.correlation, resamples)
            results.measures.append(score_row("unscene", model, subset, "rsa", estimate, len(kept)))
    if not results.scores:
        results.leave_out("unscene", "that needs 12 reported clips with captions", "Raise caption.max_model_clips.")
    return results
