"""The linear read-outs that probe frozen vectors. None has a setting that was tuned on reported clips."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from pipeline_lib.metrics.similarities import first_match_places

_STRENGTH = 0.1


def class_places(
    known: np.ndarray | None, labels: np.ndarray, asked: np.ndarray | None, true: np.ndarray
) -> np.ndarray:
    """Where each true class comes, from 1; NaN for one that training lacks. With no vectors, the majority's order."""
    classes, counts = np.unique(labels, return_counts=True)
    scores = np.tile(counts - np.arange(len(counts)) / len(counts), (len(true), 1))
    if known is not None and len(classes) > 1:
        probe = make_pipeline(StandardScaler(), _logistic())
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            warnings.filterwarnings("ignore", "The number of unique classes")
            scores = probe.fit(known, labels).predict_proba(asked)
    matches = true[:, None] == classes
    return np.where(matches.any(axis=1), first_match_places(scores, matches), np.nan)


def label_scores(known: np.ndarray, marks: np.ndarray, asked: np.ndarray) -> np.ndarray:
    """(asked, classes), where a clip may have several labels."""
    return (
        make_pipeline(StandardScaler(), Ridge(1 / _STRENGTH)).fit(known, marks).predict(asked).reshape(len(asked), -1)
    )


def better_first(vectors: np.ndarray, known: np.ndarray, asked: np.ndarray) -> np.ndarray:
    """Pairs are (n, 2) rows of `vectors`, the better first. Returns which asked pairs a ranker orders so; ties fail."""
    scaled = StandardScaler().fit(vectors[np.unique(known)]).transform(vectors)
    gaps = scaled[known[:, 0]] - scaled[known[:, 1]]
    ranker = _logistic(fit_intercept=False)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        skill = scaled @ ranker.fit(np.vstack([gaps, -gaps]), np.repeat([1, 0], len(gaps))).coef_[0]
    return skill[asked[:, 0]] > skill[asked[:, 1]]


def _logistic(*, fit_intercept: bool = True) -> LogisticRegression:
    """scikit-learn 1.10 replaces C by its inverse, alpha, and Python 3.11 gets an earlier one."""
    model = LogisticRegression(fit_intercept=fit_intercept, max_iter=200)
    return model.set_params(alpha=1 / _STRENGTH) if "alpha" in model.get_params() else model.set_params(C=_STRENGTH)
