"""Fitting crossfit to an activity's recordings, and estimating how many steps they have."""

from dataclasses import dataclass
from typing import Literal, TypeVar, get_args

import numpy as np

from pipeline_lib.methods.crossfit.classifiers import BinnedVideo, CrossFitter, binned, score_bins
from pipeline_lib.methods.crossfit.decoding import Decoding, decode, usual_lengths
from pipeline_lib.methods.crossfit.search import Labels, Search
from pipeline_lib.methods.segmentation import Recording, equal_split

Video = TypeVar("Video", BinnedVideo, Recording)

_VIDEOS_SEARCHED = 32  # the rest join for the last rounds
_DECODINGS: tuple[Decoding, ...] = get_args(Decoding)
_MOST_STEPS = 24
_VIDEOS = 16
_ROUNDS = 3
_PRICE = 0.5  # of a step, as a share of what one is worth at best


@dataclass(frozen=True)
class Crossfit:
    """An activity's classifier and its steps' usual lengths, with which new videos are segmented."""

    weights: np.ndarray
    lengths: np.ndarray
    decoding: Decoding

    def segment(self, recordings: list[Recording]) -> list[np.ndarray]:
        """Gives each frame of each recording a step."""
        return [self._one(recording) for recording in recordings]

    def bins(self, videos: list[BinnedVideo]) -> Labels:
        """Gives each bin of each video a step."""
        return decode(videos, [score_bins(video, self.weights) for video in videos], self.lengths, self.decoding)

    def _one(self, recording: Recording) -> np.ndarray:
        if self.decoding == "even":
            return equal_split(len(recording), len(self.lengths))
        video = binned(recording, len(self.lengths))
        return video.to_frames(self.bins([video])[0])

    def arrays(self) -> dict[str, np.ndarray]:
        return {
            "weights": self.weights,
            "lengths": self.lengths,
            "decoding": np.array([_DECODINGS.index(self.decoding)]),
        }

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> "Crossfit":
        return cls(arrays["weights"], arrays["lengths"], _DECODINGS[arrays["decoding"][0]])


def random_subset(videos: list[Video], count: int, random: np.random.Generator) -> list[Video]:
    """Up to `count` of the videos, in their own order."""
    return [videos[index] for index in sorted(random.permutation(len(videos))[:count])]


def fit_crossfit(
    recordings: list[Recording],
    steps: int,
    *,
    decoding: Literal["auto", "ordered", "free", "transport"] = "auto",
    rounds: int = 8,
    seed: int = 0,
) -> tuple[Crossfit, list[np.ndarray]]:
    """Finds so many steps in an activity's recordings, without labels.

    Returns the model, and the recordings' own segmentations, each by the classifiers that never saw it.
    """
    videos = [binned(recording, steps) for recording in recordings]
    random = np.random.default_rng(seed)
    search = Search(CrossFitter(random_subset(videos, _VIDEOS_SEARCHED, random)), steps)
    labels = search.ordered(rounds, random)
    chosen = _DECODINGS[0]
    if decoding != "ordered" and steps > 1:
        rival: Decoding = "transport" if decoding == "transport" else "free"
        free, agreement = search.unordered(labels, rival, rounds, seed)
        has_others = len({recording.take for recording in recordings}) > 1
        if decoding != "auto" or (has_others and search.prefers_free(labels, free, agreement)):
            labels, chosen = free, rival
        elif has_others and search.finds_nothing(labels):
            return _model(search, search.even(), "even"), [equal_split(len(each), steps) for each in recordings]
    if len(videos) > _VIDEOS_SEARCHED:
        start = _model(search, labels, chosen).bins(videos)
        search = Search(CrossFitter(videos), steps)
        labels = search.refine(start, chosen, -(-rounds // 2))
    return _model(search, labels, chosen), [video.to_frames(own) for video, own in zip(videos, labels, strict=True)]


def _model(search: Search, labels: Labels, decoding: Decoding) -> Crossfit:
    return Crossfit(search.fitter.weights(labels, search.steps), usual_lengths(labels, search.steps), decoding)


def estimate_steps(recordings: list[Recording], seed: int = 0) -> int:
    """Estimates the number of steps, at the knee of their summed squared recurrence.

    Splitting a true step in two leaves that sum as it was, so it rises until all are found and then levels off.
    """
    random = np.random.default_rng(seed)
    videos = [binned(recording, 1) for recording in random_subset(recordings, _VIDEOS, random)]
    counts = np.arange(2, np.clip(np.median(list(map(len, videos))) // 3, 3, _MOST_STEPS).astype(int) + 1)
    fitter = CrossFitter(videos)
    worths = []
    for steps in counts.tolist():
        search = Search(fitter, steps)
        ends = [search.refine(search.even(), "ordered", _ROUNDS), search.refine(search.clustered(seed), "free", 1)]
        worths.append(sum(np.square(fitter.recurrence(end, steps).clip(min=0)).sum() for end in ends))
    scores = worths - _PRICE * (worths / counts)[1:].max() * counts
    # With faint steps the curve is ragged, and its highest point a matter of luck: all that come near it count.
    raggedness = np.median(np.abs(np.diff(worths, 2))) if len(worths) > 2 else 0
    weights = np.exp((scores - scores.max()) / (raggedness + 1e-6))
    return round(np.exp(np.average(np.log(counts), weights=weights)))
