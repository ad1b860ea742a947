"""Rows of features for every view. The same pass leaves patch tokens and the captioner's frames in the store."""

from collections.abc import Callable

from pipeline_lib.datasets.catalog import View, read_index
from pipeline_lib.features.cache import FeatureCache
from pipeline_lib.features.extract import ExtractionRequest, collect_features, open_cache
from pipeline_lib.features.settings import FeatureSettings, PatchSettings
from pipeline_lib.language.clip_frames import request_clip_frames
from pipeline_lib.language.clips import list_clips
from pipeline_lib.language.settings import CaptionSettings
from stages.context import FEATURES, INDEX, Stage, run_stage


def main(stage: Stage) -> None:
    views = read_index(INDEX, "views").views
    settings = stage.section("features", FeatureSettings)
    cache = open_cache(stage.root, views, settings, stage.store, stage.workspace)
    collected = collect_features(cache, views, FEATURES, stage.machine, _for_later_stages(stage, cache))
    stage.problems += collected.problems
    stage.limit_failures(collected.failed_views, len(views), stage.section("dataset.max_failed_share", float))


def _for_later_stages(stage: Stage, cache: FeatureCache) -> Callable[[View], ExtractionRequest]:
    """Asks each view's pass for patch tokens and caption frames too. Later stages make whatever they find missing."""
    catalog = read_index(INDEX, "takes", "views", "steps", "narrations")
    caption, patches = stage.untracked("caption", CaptionSettings), stage.untracked("prism.patches", PatchSettings)
    clips = list_clips(catalog, caption.window_seconds)
    frame_requests = dict[str, list]()
    for number, order in request_clip_frames(clips, caption, cache.store).items():
        frame_requests.setdefault(clips[number].view.path, []).append(order)
    uses_patches = stage.untracked("models.prism.prism", bool) and cache.gives_patches
    kept = {take.take for take in catalog.takes if uses_patches and patches.keeps(take.split)}
    return lambda view: ExtractionRequest(
        view, patches if view.take in kept else None, frame_requests.get(view.path, [])
    )


if __name__ == "__main__":
    run_stage("features", main)
