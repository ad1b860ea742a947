"""Scores the sub-action models and the equal split on the reported takes."""

from pipeline_lib.datasets.index_files import read_index
from pipeline_lib.evaluation.settings import EvaluationSettings
from pipeline_lib.storage import schemas
from pipeline_lib.storage.tables import read_table
from pipeline_lib.subactions.evaluation import evaluate_subactions
from stages.context import INDEX, Stage, run_stage
from stages.evaluation import trained_models, write_results
from stages.inputs import TRAINING_RANKING, method_inputs


def main(stage: Stage) -> None:
    catalog, settings = read_index(INDEX, "takes", "views", "steps"), stage.section("evaluate", EvaluationSettings)
    shards, rankings = method_inputs(stage).shards, read_table(TRAINING_RANKING, schemas.RANKINGS)
    models = trained_models("subactions")
    write_results(stage, evaluate_subactions(shards, catalog, rankings, models, settings, stage.root, stage.machine))


if __name__ == "__main__":
    run_stage("evaluate@subactions", main)
