"""Equation 3: the embeddings of composed texts, made ahead of the steps that need them."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from pipeline_lib.language.composing import Composer, Pair
from pipeline_lib.runtime.devices import to_device
from pipeline_lib.runtime.progress import log
from pipeline_lib.storage.vectors import TextVectors
from pipeline_lib.tasks.prism.data import ClipSet, Crops
from pipeline_lib.training.distributed import main_process_first

_PAIRS_AT_ONCE = 16_384
_PAIRS_UNANNOUNCED = 1000
_NEGATIVES = 256


@dataclass(frozen=True)
class _Block:
    number: int
    text_of: dict[Pair, int]
    vectors: torch.Tensor


class Targets:
    """The embeddings of each batch's composed texts.

    Batches depend on their number alone, so all that a run will need is known before it starts.

    Texts are embedded for fixed blocks of batches, so a resumed run embeds them in the same company, and rounds alike.
    """

    def __init__(
        self, clips: ClipSet, draw: Callable[[int], Crops], batches: int, composer: Composer, *, crossed: bool
    ) -> None:
        self._clips, self._draw, self._batches, self._composer = clips, draw, batches, composer
        self._crossed = crossed
        self._block = _Block(-1, {}, torch.empty(0))
        few = len(set(clips.invariant)) * len(set(clips.variant)) <= _PAIRS_AT_ONCE
        self._block_size = batches if few else max(1, _PAIRS_AT_ONCE // len(self.pairs(draw(0))[0]))
        with main_process_first():
            composer.prepare(self._texts_of(range(batches)))

    def pairs(self, crops: Crops) -> tuple[np.ndarray, np.ndarray]:
        """Positions in the batch of each pair's first and second clip: all B x B, or each clip with itself."""
        own = np.arange(len(crops.clip))
        return (own.repeat(len(own)), np.tile(own, len(own))) if self._crossed else (own, own)

    def of(self, number: int, crops: Crops, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
        """For batch `number`: (pairs, text_dim) vectors, and (pairs,) ids that are equal for equal texts."""
        if (block := number // self._block_size) != self._block.number:
            start = block * self._block_size
            pairs = sorted(set(self._texts_of(range(start, min(start + self._block_size, self._batches)))))
            if self._block_size == self._batches and len(pairs) > _PAIRS_UNANNOUNCED:
                log.info("Embedding %d composed texts.", len(pairs))
            ids, vectors = self._composer.embed(pairs)
            self._block = _Block(block, dict(zip(pairs, ids, strict=True)), to_device(vectors, device))
        ids_here = to_device(np.array([self._block.text_of[pair] for pair in self._texts(crops)]), device)
        return self._block.vectors[ids_here], ids_here

    def _texts(self, crops: Crops) -> list[Pair]:
        """The invariant and the variant caption of each of a batch's pairs."""
        first, second = (crops.clip[places].tolist() for places in self.pairs(crops))
        return [(self._clips.invariant[a], self._clips.variant[b]) for a, b in zip(first, second, strict=True)]

    def _texts_of(self, numbers: Sequence[int]) -> Iterator[Pair]:
        return itertools.chain.from_iterable(self._texts(self._draw(number)) for number in numbers)


class CaptionTargets:
    """The clips' own captions of one kind, as targets for a stream of `width` values.

    Their vectors are brought to that width by their principal axes. A learned map would leave the stream room for
    whatever that map ignores.
    """

    def __init__(self, captions: Sequence[str], text: TextVectors, width: int, device: torch.device) -> None:
        distinct, self._own = np.unique(np.array(captions, object), return_inverse=True)
        vectors = text.of(distinct.tolist())
        sample = vectors[:: -(-len(vectors) // _PAIRS_AT_ONCE)]
        axes = np.linalg.svd(sample - sample.mean(axis=0), full_matrices=False)[2][:width]
        self._vectors = np.pad((vectors - sample.mean(axis=0)) @ axes.T, [(0, 0), (0, width - len(axes))])
        self._device = device

    def draw(self, clips: np.ndarray, random: np.random.Generator) -> tuple[torch.Tensor, torch.Tensor]:
        """Gives (n, width) distinct captions, the clips' own and some others, and each clip's place among them."""
        others = random.choice(len(self._vectors), min(_NEGATIVES, len(self._vectors)), replace=False)
        drawn = np.union1d(self._own[clips], others)
        own = np.searchsorted(drawn, self._own[clips])
        return to_device(self._vectors[drawn], self._device), to_device(own, self._device)
