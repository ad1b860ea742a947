"""What a trained grounding model has to beat."""

from collections import defaultdict

import numpy as np

from pipeline_lib.geometry.poses import unit
from pipeline_lib.methods.grounding.decoding import likeliest_spans
from pipeline_lib.metrics.spans import iou
from pipeline_lib.tasks.alignment.model import TEMPERATURE
from pipeline_lib.tasks.grounding.model import Predictor
from pipeline_lib.tasks.grounding.windows import Windows, even_windows
from pipeline_lib.training.corpus import Corpus

_GRID = np.array([(start, end) for start in range(20) for end in range(start + 1, 21)]) / 20
_SMOOTHING_SECONDS = 1.5


def usual_spans(training: Corpus, chunk_seconds: int) -> np.ndarray:
    """(labels, 2) in shares of a window: for each name, the span with the best mean IoU in training.

    A name that training lacks gets the span that is best over all names; with no training at all, the whole window.
    """
    seen = defaultdict(list)
    for windows in even_windows(training, chunk_seconds, scored_only=False):
        asked = windows.labels >= 0
        for label, span in zip(
            windows.labels[asked], (windows.spans / windows.lengths[:, None, None])[asked], strict=True
        ):
            seen[label].append(span)
    scores = np.zeros((len(training.labels), len(_GRID)))
    for label, spans in seen.items():
        scores[label] = iou(np.array(spans)[:, None], _GRID).sum(axis=0)
    scores[scores.sum(axis=1) == 0] = scores.sum(axis=0) if seen else np.diff(_GRID)[:, 0]
    return _GRID[scores.argmax(axis=1)]


def prior(training: Corpus, chunk_seconds: int) -> Predictor:
    """The control that answers from the step's name alone, and never sees the video."""
    spans = usual_spans(training, chunk_seconds)
    return lambda windows: spans[windows.labels] * windows.lengths[:, None, None]


def similarity_curves(
    video: np.ndarray, text: np.ndarray, no_step: np.ndarray | None, rows_per_second: int = 1
) -> np.ndarray:
    """(texts, rows) log-probabilities: `align`'s own softmax over these texts, on cosines smoothed in time."""
    from scipy.ndimage import gaussian_filter1d

    rivals = text if no_step is None else np.vstack([text, no_step])
    cosines = gaussian_filter1d(
        rivals @ unit(video.astype(np.float32)).T, _SMOOTHING_SECONDS * rows_per_second, axis=1, mode="nearest"
    )
    logits = cosines / TEMPERATURE
    return logits[: len(text)] - (np.logaddexp.reduce(logits, axis=0) if len(rivals) > 1 else logits.max())


def similarity(corpus: Corpus, text: np.ndarray, no_step: np.ndarray | None) -> Predictor:
    """The control that reads spans straight from the aligned features, with the dense model's decoder."""

    def predict(windows: Windows) -> np.ndarray:
        curves = np.zeros((*windows.labels.shape, windows.valid.shape[1]))
        for index, (labels, length) in enumerate(zip(windows.distinct_labels(), windows.lengths, strict=True)):
            video = corpus.features[windows.rows[index, :length]]
            curves[index, labels >= 0, :length] = similarity_curves(
                video, text[labels[labels >= 0]], no_step, corpus.rows_per_second
            )
        return windows.for_every_query(likeliest_spans(curves, windows.distinct_labels() >= 0, windows.valid))

    return predict
