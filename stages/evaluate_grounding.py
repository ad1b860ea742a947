"""Scores the grounding models and their controls, by chunk and over whole videos."""

from pipeline_lib.datasets.index_files import read_index
from pipeline_lib.distillation.grounding.evaluation import evaluate_grounding
from pipeline_lib.evaluation.reported import load_reported
from pipeline_lib.evaluation.settings import EvaluationSettings
from stages.context import ALIGNED, INDEX, RANKINGS, Stage, run_stage
from stages.evaluation import trained_models, write_results


def main(stage: Stage) -> None:
    settings = stage.section("evaluate", EvaluationSettings)
    reported = load_reported(ALIGNED, read_index(INDEX, "takes", "steps"), RANKINGS / "evaluation.parquet", settings)
    chunk_seconds = stage.section("grounding.windows.chunk_seconds", int)
    results = evaluate_grounding(reported, ALIGNED, trained_models("grounding"), chunk_seconds, stage.machine.device)
    write_results(stage, results)


if __name__ == "__main__":
    run_stage("evaluate@grounding", main)
