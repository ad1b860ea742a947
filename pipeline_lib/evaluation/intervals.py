"""95% intervals by the percentile bootstrap. Takes are resampled whole, as their items are not independent."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Estimate:
    """A value with its 95% interval."""

    value: float
    low: float | None
    high: float | None
    """None where there is one take, from which no spread can be told."""


def over_takes(values: np.ndarray, weights: np.ndarray, takes: np.ndarray, resamples: int) -> Estimate:
    """The weighted mean of `values`, which is (items,), or (seeds, items) to resample the seeds as well.

    For a paired interval, pass the difference between two models on the same items and seeds.
    """
    values = np.atleast_2d(values)
    names, take_of = np.unique(takes, return_inverse=True)
    sums = np.stack([np.bincount(take_of, row * weights) for row in values])
    totals = np.bincount(take_of, weights)
    value = float(sums.mean(axis=0).sum() / totals.sum())
    if len(names) < 2:
        return Estimate(value, None, None)
    random = np.random.default_rng(0)
    take_draws, seed_draws = (random.multinomial(n, np.full(n, 1 / n), resamples) for n in (len(names), len(values)))
    means = (seed_draws @ sums / len(values) * take_draws).sum(axis=1) / (take_draws @ totals)
    low, high = np.percentile(means, [2.5, 97.5])
    return Estimate(value, min(float(low), value), max(float(high), value))


def balanced(groups: np.ndarray) -> np.ndarray:
    """A weight for each item, by which every group counts alike."""
    _, group_of, counts = np.unique(groups, return_inverse=True, return_counts=True)
    return 1 / counts[group_of]


def of_sums(
    parts: np.ndarray, takes: np.ndarray, statistic: Callable[[np.ndarray], np.ndarray], resamples: int
) -> Estimate:
    """Estimates a statistic of sums over takes.

    For a score that is no mean. `parts` is (items, ...), and `statistic` takes (n, ...) sums of them to (n,).
    """
    names, take_of = np.unique(takes, return_inverse=True)
    sums = np.zeros((len(names), *parts.shape[1:]))
    np.add.at(sums, take_of, parts)
    value = float(statistic(sums.sum(axis=0, keepdims=True))[0])
    if len(names) < 2:
        return Estimate(value, None, None)
    draws = np.random.default_rng(0).multinomial(len(names), np.full(len(names), 1 / len(names)), resamples)
    low, high = np.percentile(statistic(np.tensordot(draws, sums, 1)), [2.5, 97.5])
    return Estimate(value, min(float(low), value), max(float(high), value))


@dataclass(frozen=True)
class SummedParts:
    """The arguments of `of_sums`, for one group of takes."""

    parts: np.ndarray
    takes: np.ndarray
    statistic: Callable[[np.ndarray], np.ndarray]


def ratio(sums: np.ndarray) -> np.ndarray:
    """The statistic for parts that are a numerator and a denominator."""
    return sums[:, 0] / sums[:, 1].clip(min=1e-12)


def mean_of_groups(groups: Sequence[SummedParts], resamples: int) -> Estimate:
    """The plain mean of each group's score. A resample that draws no take of a group does without it."""
    from scipy.linalg import block_diag

    blocks = [np.column_stack([np.ones(len(each.parts)), each.parts.reshape(len(each.parts), -1)]) for each in groups]

    def statistic(sums: np.ndarray) -> np.ndarray:
        own = np.split(sums, np.cumsum([block.shape[1] for block in blocks])[:-1], axis=1)
        scores = [g.statistic(s[:, 1:].reshape(-1, *g.parts.shape[1:])) for g, s in zip(groups, own, strict=True)]
        return np.average(scores, axis=0, weights=[each[:, 0] > 0 for each in own])

    return of_sums(block_diag(*blocks), np.concatenate([each.takes for each in groups]), statistic, resamples)
