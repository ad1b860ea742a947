"""One vector per second of every view."""

from pipeline_lib.datasets.index_files import read_index
from pipeline_lib.features.collection import collect_features
from pipeline_lib.features.settings import FeatureSettings
from stages.context import FEATURES, INDEX, Stage, run_stage


def main(stage: Stage) -> None:
    views, settings = read_index(INDEX, "views").views, stage.section("features", FeatureSettings)
    collected = collect_features(stage.root, views, FEATURES, settings, stage.machine, stage.store, stage.workspace)
    stage.problems += collected.problems
    stage.limit_failures(collected.failed_views, len(views), stage.section("dataset.max_failed_share", float))


if __name__ == "__main__":
    run_stage("features", main)
