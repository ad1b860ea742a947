"""The takes that a model may learn from, and those on which its checkpoint is chosen."""

from dataclasses import dataclass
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

    def require_steps(self) -> None:
        if not len(self.fit.step_sightings()):
            raise NotTrainable("no training take has labelled steps", "Add steps.csv, or keystep annotations.")


def load_partition(folder: Path, catalog: Catalog, rankings: pa.Table | None = None) -> Partition:
    def part(held_out: bool) -> Corpus:
        takes = (take.take for take in catalog.takes if take.split == "train" and take.held_out == held_out)
        return load_corpus(folder, takes, catalog.steps, rankings)

    return Partition(part(held_out=False), part(held_out=True))
