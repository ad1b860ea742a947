"""Our default method: self-training in which no video is ever scored by a classifier that has seen it."""

from dataclasses import dataclass
from typing import TypeVar, get_args

import numpy as np

from pipeline_lib.subactions.binning import Binned, binned
from pipeline_lib.subactions.classifiers import CrossFitter, score_bins
from pipeline_lib.subactions.priors import decode, usual_lengths
from pipeline_lib.subactions.recordings import Recording, equal_split
from pipeline_lib.subactions.search import Labels, Search
from pipeline_lib.subactions.settings import CrossfitSettings, Decoding

Video = TypeVar("Video", Binned, Recording)

_VIDEOS_SEARCHED = 32  # the rest join for the last rounds
_DECODINGS: tuple[Decoding, ...] = get_args(Decoding)


@dataclass(frozen=True)
class Crossfit:
    weights: np.ndarray
    lengths: np.ndarray
    decoding: Decoding

    def segment(self, recordings: list[Recording]) -> list[np.ndarray]:
        return [self._one(recording) for recording in recordings]

    def bins(self, videos: list[Binned]) -> Labels:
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


def some_of(videos: list[Video], count: int, random: np.random.Generator) -> list[Video]:
    return [videos[index] for index in sorted(random.permutation(len(videos))[:count])]


def fit_crossfit(
    recordings: list[Recording], steps: int, settings: CrossfitSettings, seed: int
) -> tuple[Crossfit, list[np.ndarray]]:
    """Returns the model, and the recordings' own segmentations, each by the classifiers that never saw it."""
    videos, random = [binned(recording, steps) for recording in recordings], np.random.default_rng(seed)
    search = Search(CrossFitter(some_of(videos, _VIDEOS_SEARCHED, random)), steps)
    labels, decoding = search.ordered(settings.rounds, random), _DECODINGS[0]
    if settings.decoding != "ordered" and steps > 1:
        rival: Decoding = "transport" if settings.decoding == "transport" else "free"
        free, agreement = search.unordered(labels, rival, settings.rounds, seed)
        has_others = len({recording.take for recording in recordings}) > 1
        if settings.decoding != "auto" or (has_others and search.prefers_free(labels, free, agreement)):
            labels, decoding = free, rival
        elif has_others and search.finds_nothing(labels):
            return _model(search, search.even(), "even"), [equal_split(len(each), steps) for each in recordings]
    if len(videos) > _VIDEOS_SEARCHED:
        start = _model(search, labels, decoding).bins(videos)
        search = Search(CrossFitter(videos), steps)
        labels = search.refine(start, decoding, -(-settings.rounds // 2))
    return _model(search, labels, decoding), [video.to_frames(own) for video, own in zip(videos, labels, strict=True)]


def _model(search: Search, labels: Labels, decoding: Decoding) -> Crossfit:
    return Crossfit(search.fitter.weights(labels, search.steps), usual_lengths(labels, search.steps), decoding)
