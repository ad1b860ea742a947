"""crossfit's first guess: match each pair of videos by optimal transport, and cluster the graph of those matches.

Moments that are matched with each other in many pairs form a step, wherever and however often it happens.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import eigh, qr, svd
from scipy.ndimage import gaussian_filter1d

from pipeline_lib.methods.segmentation import by_mean_time

# Lengths are in average steps, so that one setting serves any rate and any number of steps.
_MOMENTS_PER_STEP = 5
_SMOOTHING = 0.25
_NEIGHBOURHOOD = 0.25  # within which a video's own moments are joined
_WHITENING = 0.8  # 1 would weigh all principal components alike
_SHARPNESS = 2.0  # of a match, for each standard deviation of the similarities between videos
_OWN_SHARPNESS = 3.0  # of a link within a video, for each unit of cosine
_CLOCK = 3.0  # the cost of matching one video's start with another's end

# These only bound the work.
_MOST_VIDEOS = 32
_MOST_NODES = 2560
_COMPONENTS = 128
_SINKHORN_ROUNDS = 4
_KMEANS_ROUNDS = 10


def moments_per_video(steps: int) -> int:
    """How many evenly spaced moments stand for a video."""
    return int(np.clip(_MOMENTS_PER_STEP * steps, 24, _MOST_NODES // 2))


def videos_to_match(steps: int) -> int:
    """How many videos one graph can hold."""
    return min(_MOST_VIDEOS, _MOST_NODES // moments_per_video(steps))


@dataclass(frozen=True)
class Matcher:
    """Matches the moments of some videos."""

    points: np.ndarray
    """(videos, moments, components): smoothed and partly whitened features."""

    takes: np.ndarray
    """(videos,). The views of one take are not matched with each other, unless there is no other take."""

    steps: int

    @classmethod
    def of(cls, inputs: Sequence[np.ndarray], takes: Sequence[str], steps: int) -> "Matcher":
        """Samples videos that are given as (bins, dim) standardized features."""
        from sklearn.utils.extmath import randomized_svd

        joined = np.concatenate(inputs)
        _, lengths, axes = randomized_svd(joined, min(_COMPONENTS, *joined.shape), random_state=0)
        variances = np.square(lengths) / len(joined)
        projection = axes.T * (variances + 0.3 * variances.mean() + 1e-12) ** (-_WHITENING / 2)
        times = _times(moments_per_video(steps))
        smoothed = [gaussian_filter1d(each @ projection, _SMOOTHING * len(each) / steps, axis=0) for each in inputs]
        points = [each[(times * len(each)).astype(int)] for each in smoothed]
        return cls(np.array(points, np.float32), np.array(takes), steps)

    def memberships(self) -> np.ndarray:
        """(videos, moments, steps): how near each moment is to each step, which are numbered by their mean time.

        The first graph's embedding serves as pseudo-labels, from which a representation is learned for a second.
        """
        size = self.steps * 3 // 2  # the spare dimensions let a step that is split in the first ones come together
        embedding = self._embedding(self._similarities(self.points), size)
        if len(set(self.takes)) > 1:
            learned = self._predicted(_unit(embedding))
            embedding = self._embedding(self._similarities(self.points) + self._similarities(learned), size)
        nearness = _cluster(embedding, self.steps).reshape(*self.points.shape[:2], self.steps)
        return nearness[..., by_mean_time(list(nearness.argmax(axis=2)), self.steps)]

    def excess_over_chance(self) -> float:
        """By what share the matches are better than any that chance would likely give."""
        by_chance = np.array([each._quality() for each in self._by_chance(8)])
        return float((self._quality() - by_chance.mean() - 2 * by_chance.std()) / (by_chance.mean() + 1e-6))

    def pattern_strengths(self, count: int) -> np.ndarray:
        """How far the graph's greatest eigenvalues, after the first, exceed chance's. `n` steps raise `n - 1`."""
        own, *by_chance = (
            eigh(each._graph(each._similarities(each.points)), eigvals_only=True)[-2 : -2 - count : -1]
            for each in (self, *self._by_chance(2))
        )
        return own - np.mean(by_chance, axis=0)

    def _by_chance(self, draws: int) -> list["Matcher"]:
        """These videos with the signs of their components flipped at random, each video in its own way.

        That keeps all that happens within a video, and nothing that two of them have in common.
        """
        signs = np.random.default_rng(0).choice([-1, 1], (draws, len(self.points), 1, self.points.shape[2]))
        return [replace(self, points=self.points * each.astype(np.float32)) for each in signs]

    @property
    def _pairs(self) -> np.ndarray:
        """(videos, videos): which are matched."""
        apart = self.takes[:, None] != self.takes
        return apart if apart.any() else ~np.eye(len(apart), dtype=bool)

    @property
    def _gaps(self) -> np.ndarray:
        """(moments, moments): how far apart two moments are, as a share of the video."""
        times = _times(self.points.shape[1])
        return np.abs(times[:, None] - times)

    def _similarities(self, points: np.ndarray) -> np.ndarray:
        """(pairs, moments, moments) cosines, in units of their standard deviation."""
        videos, moments = points.shape[:2]
        rows = _unit(points).reshape(videos * moments, -1)
        return _scaled((rows @ rows.T).reshape(videos, moments, videos, moments).swapaxes(1, 2)[self._pairs])

    def _plans(self, similarities: np.ndarray) -> np.ndarray:
        """Each pair's entropic transport plan, by Sinkhorn's scaling. Its rows sum to one."""
        plans = np.exp(_SHARPNESS * _scaled(similarities).clip(-6, 6) - _CLOCK * self._gaps)
        for _ in range(_SINKHORN_ROUNDS):
            plans /= plans.sum(axis=1, keepdims=True)
            plans /= plans.sum(axis=2, keepdims=True)
        return plans

    def _quality(self) -> float:
        """The mean similarity of a moment and its matches."""
        similarities = self._similarities(self.points)
        return float((self._plans(similarities) * similarities).sum(axis=2).mean())

    def _graph(self, similarities: np.ndarray) -> np.ndarray:
        """The normalized affinity of all moments: half by their matches, and half by like neighbours in time."""
        videos, moments = self.points.shape[:2]
        links = np.zeros((videos, videos, moments, moments), np.float32)
        links[self._pairs] = self._plans(similarities)
        links /= self._pairs.sum(axis=1).clip(min=1)[:, None, None, None]
        points = _unit(self.points)
        own = np.exp(_OWN_SHARPNESS * points @ points.swapaxes(1, 2) - self._gaps * self.steps / _NEIGHBOURHOOD)
        links[np.diag_indices(videos)] = own / own.sum(axis=2, keepdims=True)
        graph = links.swapaxes(1, 2).reshape(videos * moments, -1)
        graph = graph + graph.T
        graph[graph < 1e-12] = 0  # denormal numbers would slow the eigensolver a hundredfold
        scale = graph.sum(axis=1) ** -0.5
        return graph * scale * scale[:, None]

    def _embedding(self, similarities: np.ndarray, size: int) -> np.ndarray:
        """(videos * moments, size): the graph's leading eigenvectors, the greatest first."""
        graph = self._graph(similarities)
        return eigh(graph, subset_by_index=[len(graph) - size, len(graph) - 1])[1][:, ::-1]

    def _predicted(self, embedding: np.ndarray) -> np.ndarray:
        """Each video's embedding, as a ridge regression from the other takes predicts it."""
        targets = (embedding - embedding.mean(axis=0)).reshape(*self.points.shape[:2], -1)
        grams = self.points.swapaxes(1, 2) @ self.points
        products = self.points.swapaxes(1, 2) @ targets
        predicted = []
        for points, others in zip(self.points, self._pairs, strict=True):
            gram = grams[others].sum(axis=0)
            ridge = (np.trace(gram) / len(gram) + 1e-6) * np.eye(len(gram))
            predicted.append(points @ np.linalg.solve(gram + ridge, products[others].sum(axis=0)))
        return np.array(predicted, np.float32)


def _cluster(embedding: np.ndarray, steps: int) -> np.ndarray:
    """(nodes, steps) cosines to the centres of a spherical k-means.

    It starts from the pivoted QR of Damle, Minden and Ying (2019), which draws nothing at random.
    """
    leading = embedding[:, :steps]
    left, _, right = svd(leading[qr(leading.T, mode="r", pivoting=True)[1][:steps]].T)
    nearness = np.abs(leading @ left @ right)
    points = _unit(embedding)
    for _ in range(_KMEANS_ROUNDS):
        nearness = points @ _unit(np.eye(steps)[nearness.argmax(axis=1)].T @ points).T
    return nearness


def _times(count: int) -> np.ndarray:
    return (np.arange(count, dtype=np.float32) + 0.5) / count


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / (np.linalg.norm(rows, axis=-1, keepdims=True) + 1e-9)


def _scaled(values: np.ndarray) -> np.ndarray:
    return values / (values.std() + 1e-6) if values.size else values
