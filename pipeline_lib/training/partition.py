"""The takes that a model may learn from, and those on which its checkpoint is chosen."""

from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa

from pipeline_lib.datasets.catalog import Catalog
from pipeline_lib.training.corpus import Corpus, load_corpus
from pipeline_lib.training.outcomes import NotTrainable


@dataclass(frozen=True)
class Partition:
    """Both come from the training split: no reported take is ever loaded for training."""

    fit: Corpus
    held_out: Corpus
    folds: tuple["Partition", ...] = ()
    """With few labelled takes nothing is held out, and each of these holds some of `fit` out in turn."""

    def require_steps(self) -> None:
        if not len(self.fit.step_sightings()):
            raise NotTrainable("no training take has labelled steps", "Add steps.csv, or keystep annotations.")


def load_partition(folder: Path, catalog: Catalog, rankings: pa.Table | None = None) -> Partition:
    training = [take for take in catalog.takes if take.split == "train"]

    def holding_out(names: set[str]) -> Partition:
        parts = {take.take for take in training} - names, names
        fit, held_out = (load_corpus(folder, part, catalog.steps, rankings) for part in parts)
        return Partition(fit, held_out)

    folds = sorted({take.fold for take in training if take.fold is not None})
    return replace(
        holding_out({take.take for take in training if take.held_out}),
        folds=tuple(holding_out({take.take for take in training if take.fold == fold}) for fold in folds),
    )
