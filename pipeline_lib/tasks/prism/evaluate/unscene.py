"""The `unscene` task: are clips near each other as their action captions are, whatever the room?"""

import numpy as np

from pipeline_lib.evaluation.intervals import of_sums
from pipeline_lib.evaluation.scores import Results, mean_row, score_row
from pipeline_lib.geometry.poses import unit
from pipeline_lib.metrics import similarities
from pipeline_lib.tasks.prism.evaluate.embedding import ClipEmbeddings

_NEIGHBOURS = 10
_MOST_CLIPS = 2000


def in_wrong_room(training: ClipEmbeddings, clips: ClipEmbeddings) -> np.ndarray:
    """Marks the clips whose room and activity are both in training, but never together."""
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
    """Scores how far clips have the neighbours that their action `captions`, (clips, dim) vectors, have."""
    results = Results()
    random = np.random.default_rng(0)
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
