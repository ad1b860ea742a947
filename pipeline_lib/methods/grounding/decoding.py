"""From a step's probability at every row to its spans."""

import numpy as np

_RUN_THRESHOLD = 0.4
_BRIDGED_SECONDS = 2


def likeliest_span(probabilities: np.ndarray) -> tuple[int, int]:
    """The rows `[start, end)` that agree best with the (rows,) curve of a step that is known to happen.

    The curve is scaled so that its peak is 1, and the span has the most sum above half of that. With two peaks, this
    takes the stronger, and bridges a dip only if what lies beyond outweighs it.
    """
    gains = probabilities / max(float(probabilities.max()), 1e-30) - 0.5
    sums = np.concatenate([[0], np.cumsum(gains)])
    end = int((sums[1:] - np.minimum.accumulate(sums[:-1])).argmax()) + 1
    return int(sums[:end].argmin()), end


def all_spans(probabilities: np.ndarray, rows_per_second: int = 1) -> list[tuple[int, int, float]]:
    """`(start, end, confidence)` for each run of rows above the threshold, in order of time. There may be none.

    Short dips are bridged. The confidence is the mean probability, marked down for a run of few seconds.
    """
    edges = np.flatnonzero(np.diff(np.concatenate([[0], probabilities >= _RUN_THRESHOLD, [0]]))).reshape(-1, 2)
    runs: list[list[int]] = []
    for start, end in edges.tolist():
        if runs and start - runs[-1][1] <= _BRIDGED_SECONDS * rows_per_second:
            runs[-1][1] = end
        else:
            runs.append([start, end])
    return [
        (start, end, float(probabilities[start:end].sum() / (end - start + rows_per_second))) for start, end in runs
    ]


def likeliest_spans(log_probabilities: np.ndarray, asked: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """`likeliest_span` over a batch: from (batch, queries, rows) curves to (batch, queries, 2).

    `asked` is (batch, queries), and `valid` is (batch, rows). Both are false for padding.
    """
    spans = np.zeros((*asked.shape, 2))
    for window, query in np.argwhere(asked):
        curve = log_probabilities[window, query, valid[window]]
        spans[window, query] = likeliest_span(np.exp(curve - curve.max()))
    return spans
