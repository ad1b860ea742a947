"""Making and training a PRISM model."""

from collections import Counter
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from pipeline_lib.datasets.catalog import Catalog
from pipeline_lib.features.tokens import TokenSource
from pipeline_lib.language.composing import Composer
from pipeline_lib.prism.clips import ClipSet, usable_captions
from pipeline_lib.prism.model import Prism
from pipeline_lib.prism.networks import PrismShape
from pipeline_lib.prism.objective import Learner, PrismObjective
from pipeline_lib.prism.settings import PrismSettings
from pipeline_lib.runtime.progress import log
from pipeline_lib.storage.vectors import TextVectors
from pipeline_lib.training.loop import fit, updates_per_epoch
from pipeline_lib.training.objective import Regime
from pipeline_lib.training.outcomes import Curves, NotTrainable
from pipeline_lib.training.transfer import require_same_inputs

_HELD_OUT_CLIPS = 256


@dataclass(frozen=True, kw_only=True)
class PrismRun:
    catalog: Catalog
    """Its takes, and the views that have features."""

    captions: list[dict[str, Any]]
    text: TextVectors
    tokens: TokenSource
    composer: Composer
    settings: PrismSettings
    seed: int

    @property
    def recipes(self) -> dict[str, Any]:
        patches = {key: value for key, value in asdict(self.settings.patches).items() if key != "keep"}
        return {"features": self.tokens.shelf.recipe, "patches": patches, "text": self.text.recipe}

    def new_model(self) -> Prism:
        sample, rate = self._fit_clips.sample(), self.tokens.frames_per_second
        shape = PrismShape(
            cells=sample.shape[1],
            token_dim=sample.shape[2],
            text_dim=self.text.vectors.shape[1],
            longest_frames=self._fit_clips.longest_frames,
        )
        stream = {"frames_per_second": rate, "window_frames": round(self.settings.stream_seconds * rate)}
        torch.manual_seed(self.seed)
        model = Prism(shape, self.settings.network, self.recipes | {"stream": stream})
        model.encoder.split.standardize.measure(sample.reshape(-1, shape.token_dim))
        return model

    def load_model(self, folder: Path) -> Prism:
        model = Prism.load(folder)
        require_same_inputs(folder, model.recipes, self.recipes)
        return model

    def train(self, model: Prism) -> Curves:
        settings, learner, clips = self.settings, Learner(model), self._fit_clips
        sources = Counter(row["source"] for _, row in self._captioned(held_out=False))
        model.recipes["captions"] = dict(sorted(sources.items()))
        log.info("PRISM trains on %s.", describe_supervision(model.recipes["captions"]))
        held_out = ClipSet(self._captioned(held_out=True), self.tokens, settings.clips)
        for each in (clips, held_out):
            each.longest_frames = min(each.longest_frames, model.shape.longest_frames)
        updates = settings.training.epochs * updates_per_epoch(len(clips), settings.training, settings.accumulation)
        objective = PrismObjective(learner, clips, self.composer, settings, updates * settings.accumulation, self.seed)
        batches = -(-min(_HELD_OUT_CLIPS, 2 * len(held_out)) // settings.training.batch_size)
        validate = (
            PrismObjective(learner, held_out, self.composer, settings, batches, 0).text_found if batches else None
        )
        regime = Regime(
            accumulation=settings.accumulation,
            decays=settings.rate_decays,
            after_update=lambda: learner.follow(settings.target_decay),
        )
        return fit("prism", learner, objective, validate, settings.training, self.seed, regime)

    @cached_property
    def _fit_clips(self) -> ClipSet:
        captioned = self._captioned(held_out=False)
        if len({(row["invariant"], row["variant"]) for _, row in captioned}) < 2:
            remedy = "Raise caption.max_model_clips, label the takes, or widen prism.clips."
            raise NotTrainable("the training takes have fewer than two different captions to contrast", remedy)
        return ClipSet(captioned, self.tokens, self.settings.clips)

    def _captioned(self, *, held_out: bool) -> list[Any]:
        takes = {take.take for take in self.catalog.takes if take.split == "train" and take.held_out == held_out}
        return usable_captions(self.captions, (v for v in self.catalog.views if v.take in takes), self.settings.clips)


def describe_supervision(sources: dict[str, int]) -> str:
    listed = ", ".join(f"{count:,} from {source}" for source, count in sources.items())
    return f"captions: {listed}" + ("; text from annotations is supervision by labels" * ("annotations" in sources))
