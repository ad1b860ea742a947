"""crossfit's search: from several starts, score each video by the others and decode it, again and again."""

import warnings
from dataclasses import dataclass

import numpy as np
from scipy import stats

from pipeline_lib.methods.crossfit.classifiers import CrossFitter
from pipeline_lib.methods.crossfit.decoding import Decoding, cut_at_changes, decode, usual_lengths
from pipeline_lib.methods.segmentation import by_mean_time, equal_split
from pipeline_lib.metrics.segments import confusion, match

Labels = list[np.ndarray]

_STARTS = 12
_EVENNESS = 6.0  # of the random splits to start from, as a Dirichlet's concentration

# When to give up on one order. Steps that are free to fall anywhere always recur better, so it takes more than that.
_CERTAIN, _CERTAIN_GAIN = 0.8, 1.05
_LIKELY, _LIKELY_GAIN, _NO_ORDER = 0.6, 1.5, 0.1
_CHANCE, _PLAIN_TO_SEE = 0.1, 0.5  # when to give up altogether


@dataclass(frozen=True)
class Search:
    """Looks for labels of the videos' bins that recur from video to video."""

    fitter: CrossFitter
    steps: int

    def refine(self, labels: Labels, decoding: Decoding, rounds: int) -> Labels:
        """Scores and decodes every video in turn, for so many rounds or until the labels stay."""
        for _ in range(rounds):
            scores = self.fitter.scores(labels, self.steps)
            before = labels
            labels = decode(self.fitter.videos, scores, usual_lengths(labels, self.steps), decoding)
            if all(map(np.array_equal, labels, before)):
                break
        return labels

    def even(self) -> Labels:
        """The equal split of every video's bins."""
        return [equal_split(len(video), self.steps) for video in self.fitter.videos]

    def ordered(self, rounds: int, random: np.random.Generator) -> Labels:
        """Finds steps in one order, by the vote of several starts. Each ends in a local optimum, and their errors
        differ.
        """
        edges = random.dirichlet(np.full(self.steps, _EVENNESS), _STARTS - 1).cumsum(axis=1)[:, :-1]
        places = [(np.arange(len(video)) + 0.5) / len(video) for video in self.fitter.videos]
        starts = [self.even(), *([np.searchsorted(own, each) for each in places] for own in edges)]
        ends = [np.concatenate(self.refine(start, "ordered", -(-rounds // 2))) for start in starts]
        renamed = [[match(confusion(end, base, self.steps, self.steps))[end] for end in ends] for base in ends]
        most_central = np.argmax([np.equal(voters, base).sum() for voters, base in zip(renamed, ends, strict=True)])
        votes = np.eye(self.steps, dtype=np.int8)[np.array(renamed[most_central])].sum(axis=0)
        return self.refine(self._by_video(votes.argmax(axis=1)), "ordered", 1)

    def clustered(self, seed: int) -> Labels:
        """A start that knows nothing of order: pieces of different takes, grouped by how alike they look."""
        from sklearn.cluster import SpectralClustering

        videos, inputs = self.fitter.videos, self.fitter.inputs
        pieces = cut_at_changes(videos, self.steps)
        owners = [(video, piece) for video, own in enumerate(pieces) for piece in range(own[-1] + 1)]
        if len(owners) <= self.steps or self.steps == 1:
            return self.even()
        means = np.array([inputs[video][pieces[video] == piece].mean(axis=0) for video, piece in owners])
        means /= np.linalg.norm(means, axis=1, keepdims=True) + 1e-12
        takes = np.array([videos[video].take for video, _ in owners])
        video_of = np.array(owners)[:, 0]
        apart = (takes[:, None] != takes) | (takes == takes[0]).all()
        similarity = np.square((means @ means.T).clip(min=0)).astype(float) * apart + 1e-6
        grouping = SpectralClustering(self.steps, affinity="precomputed", assign_labels="cluster_qr", random_state=seed)
        with warnings.catch_warnings(action="ignore"):  # that so few pieces need another solver
            groups = grouping.fit_predict(similarity)
        return [groups[video_of == video][own] for video, own in enumerate(pieces)]

    def unordered(self, ordered: Labels, decoding: Decoding, rounds: int, seed: int) -> tuple[Labels, float]:
        """Finds steps in any order, numbered by their mean time.

        Also returns how much order the clustered start found.
        """
        ends = [self.refine(start, decoding, rounds) for start in (ordered, self.clustered(seed))]
        best = max(ends, key=self.recurrence)
        numbers = np.argsort(by_mean_time(best, self.steps))
        return [numbers[each] for each in best], order_agreement(ends[1], self.steps)

    def prefers_free(self, ordered: Labels, free: Labels, agreement: float) -> bool:
        """Whether the steps in any order recur so much better that the one order should be given up."""
        own, other = self.recurrence(free), self.recurrence(ordered)
        certain = own > _CERTAIN and own > _CERTAIN_GAIN * other
        return certain or (own > _LIKELY and own > _LIKELY_GAIN * other and agreement < _NO_ORDER)

    def finds_nothing(self, ordered: Labels) -> bool:
        """Whether the takes fail to show, by a t-test, that the equal split's parts look alike from take to take."""
        even = self.even()
        takes = np.unique([video.take for video in self.fitter.videos], return_inverse=True)[1]
        scores = self.fitter.scores(even, self.steps)
        own = [each[np.arange(len(labels)), labels].mean() for each, labels in zip(scores, even, strict=True)]
        by_take = np.bincount(takes, own) / np.bincount(takes)
        needed = stats.t.isf(_CHANCE, len(by_take) - 1) * by_take.std(ddof=1) / len(by_take) ** 0.5
        return by_take.mean() <= needed and self.recurrence(ordered) < _PLAIN_TO_SEE

    def recurrence(self, labels: Labels) -> float:
        """How well the other videos predict each video's labels, as the mean correlation over the steps."""
        return float(self.fitter.recurrence(labels, self.steps).mean())

    def _by_video(self, joined: np.ndarray) -> Labels:
        return np.split(joined, np.cumsum([len(video) for video in self.fitter.videos])[:-1])


def order_agreement(labels: Labels, steps: int) -> float:
    """Kendall's tau between two videos' orders of the steps, over all pairs: 1 for one order, and 0 for none."""
    counts = np.array([np.bincount(each, minlength=steps) for each in labels])
    times = np.array([np.bincount(each, np.arange(len(each)), steps) for each in labels]) / counts.clip(min=1)
    signs = np.sign(times[:, :, None] - times[:, None]) * ((counts[:, :, None] > 0) & (counts[:, None] > 0))
    voters = np.abs(signs).sum(axis=0)
    pairs = (voters * (voters - 1)).sum()
    return float((np.square(signs.sum(axis=0)) - voters).sum() / pairs) if pairs else 1.0
