"""The inputs that several stages share."""

import json
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pipeline_lib.datasets.catalog import Catalog
from pipeline_lib.features.collection import shelf_for
from pipeline_lib.features.settings import FeatureSettings, PatchSettings
from pipeline_lib.features.tokens import TokenSource
from pipeline_lib.runtime.errors import InputError
from pipeline_lib.storage.schemas import SHARDS
from pipeline_lib.storage.shards import INDEX_NAME, RECIPE_NAME
from pipeline_lib.storage.tables import read_rows
from pipeline_lib.training.settings import Input
from stages.context import FEATURES, INDEX, PRISM_MODEL, RANKINGS, STREAMS, Stage

LABELS = (INDEX / "takes.parquet", INDEX / "steps.parquet")
TRAINING_RANKING = RANKINGS / "training.parquet"


@dataclass(frozen=True)
class MethodInputs:
    """The features that the parameter `input` chooses."""

    shards: Path

    @property
    def identity(self) -> list[Path]:
        """Small files that change whenever a shard does."""
        return [self.shards / INDEX_NAME, self.shards / RECIPE_NAME]

    @property
    def recipe(self) -> dict[str, Any]:
        if not (self.shards / RECIPE_NAME).is_file():
            raise InputError("input", f"there is no {self.shards}, as its model was not trained", "Set it to features.")
        return json.loads((self.shards / RECIPE_NAME).read_bytes())

    def bundle_into(self, folder: Path) -> None:
        """A model that reads PRISM's stream needs PRISM wherever it goes."""
        if self.shards != FEATURES:
            shutil.copytree(PRISM_MODEL, folder / "prism", dirs_exist_ok=True, copy_function=shutil.copyfile)

    def bundling(self, save: Callable[[Path], None]) -> Callable[[Path], None]:
        def save_both(folder: Path) -> None:
            save(folder)
            self.bundle_into(folder)

        return save_both


def method_inputs(stage: Stage) -> MethodInputs:
    chosen: Input = stage.section("input", Input)  # type: ignore[arg-type]
    return MethodInputs(FEATURES if chosen == "features" else STREAMS / "invariant")


def token_source(stage: Stage, catalog: Catalog, patches: PatchSettings) -> TokenSource:
    """Also leaves `catalog` with only the views that have features."""
    readable = {(shard["take"], shard["camera"]) for shard in read_rows(FEATURES / INDEX_NAME, SHARDS)}
    catalog.views = [view for view in catalog.views if (view.take, view.camera) in readable]
    settings = stage.section("features", FeatureSettings)
    shelf = shelf_for(stage.root, catalog.views, settings, stage.store, stage.workspace)
    return TokenSource(shelf, patches, stage.machine)
