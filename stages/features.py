"""Rows of features for every view. The same pass leaves patch tokens and the captioner's frames in the store."""

from collections.abc import Callable

from pipeline_lib.datasets.catalog import View
from pipeline_lib.datasets.index_files import read_index
from pipeline_lib.features.collection import collect_features, shelf_for
from pipeline_lib.features.making import Wanted
from pipeline_lib.features.settings import FeatureSettings, PatchSettings
from pipeline_lib.features.shelf import Shelf
from pipeline_lib.language.clip_stills import order_stills
from pipeline_lib.language.clips import list_clips
from pipeline_lib.language.settings import CaptionSettings
from stages.context import FEATURES, INDEX, Stage, run_stage


def main(stage: Stage) -> None:
    views, settings = read_index(INDEX, "views").views, stage.section("features", FeatureSettings)
    shelf = shelf_for(stage.root, views, settings, stage.store, stage.workspace)
    collected = collect_features(shelf, views, FEATURES, stage.machine, _for_later_stages(stage, shelf))
    stage.problems += collected.problems
    stage.limit_failures(collected.failed_views, len(views), stage.section("dataset.max_failed_share", float))


def _for_later_stages(stage: Stage, shelf: Shelf) -> Callable[[View], Wanted]:
    """No output depends on this: those stages make whatever they find missing."""
    catalog = read_index(INDEX, "takes", "views", "steps", "narrations")
    caption, patches = stage.untracked("caption", CaptionSettings), stage.untracked("prism.patches", PatchSettings)
    clips, stills = list_clips(catalog, caption.window_seconds), dict[str, list]()
    for number, order in order_stills(clips, caption, shelf.store).items():
        stills.setdefault(clips[number].view.path, []).append(order)
    uses_patches = stage.untracked("models.prism.prism", bool) and shelf.gives_patches
    kept = {take.take for take in catalog.takes if uses_patches and patches.keeps(take.split)}
    return lambda view: Wanted(view, patches if view.take in kept else None, stills.get(view.path, []))


if __name__ == "__main__":
    run_stage("features", main)
