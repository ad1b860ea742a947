"""Scores the recognition models and their control on exo clips."""

from pipeline_lib.datasets.index_files import read_index
from pipeline_lib.distillation.recognition.evaluation import evaluate_recognition
from pipeline_lib.distillation.recognition.pixels import PixelSource
from pipeline_lib.evaluation.reported import load_reported
from pipeline_lib.evaluation.settings import EvaluationSettings
from stages.context import INDEX, RANKINGS, Stage, run_stage
from stages.evaluation import trained_models, write_results
from stages.inputs import method_inputs


def main(stage: Stage) -> None:
    catalog, settings = (
        read_index(INDEX, "takes", "views", "steps", "classes"),
        stage.section("evaluate", EvaluationSettings),
    )
    reported = load_reported(method_inputs(stage).shards, catalog, RANKINGS / "evaluation.parquet", settings)
    pixels = PixelSource(stage.root, catalog.views, stage.machine, stage.store)
    write_results(stage, evaluate_recognition(reported, trained_models("recognition"), pixels, stage.machine))


if __name__ == "__main__":
    run_stage("evaluate@recognition", main)
