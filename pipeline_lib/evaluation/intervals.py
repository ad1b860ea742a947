"""95% intervals by the percentile bootstrap. Takes are resampled whole, as their items are not independent."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Estimate:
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
