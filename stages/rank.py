"""The ranking that training uses, the one that evaluation uses, and each rule's choices for scoring."""

from pipeline_lib.datasets.catalog import read_index
from pipeline_lib.datasets.scenes import load_scenes
from pipeline_lib.datasets.settings import PoseSettings
from pipeline_lib.ranking.pixels import measure_cues
from pipeline_lib.ranking.settings import EVALUATION, RankingSettings
from pipeline_lib.ranking.supplied import read_supplied
from pipeline_lib.ranking.table import KnownGeometry, best_exo_choices, rank_takes
from pipeline_lib.storage import schemas
from pipeline_lib.storage.tables import write_table
from stages.context import INDEX, RANKINGS, Stage, run_stage


def main(stage: Stage) -> None:
    catalog = read_index(INDEX, "takes", "views", "pose_files")
    settings = stage.section("ranking", RankingSettings)
    scenes = load_scenes(stage.root, catalog, stage.section("poses", PoseSettings), stage.machine, stage.store)
    scenes.refuse_errors()
    supplied, of_table = read_supplied(stage.root, catalog)
    cues, of_pixels = measure_cues(stage.root, catalog, scenes.by_take, settings, stage.machine, stage.store)
    known: KnownGeometry = {}
    training, of_ranking = rank_takes(catalog, scenes.by_take, settings, supplied, cues, known=known)
    stage.problems += scenes.problems + of_table + of_pixels + of_ranking
    write_table(RANKINGS / "training.parquet", training, schemas.RANKINGS)
    evaluation, _ = rank_takes(catalog, scenes.by_take, EVALUATION, supplied, geometry_first=True, known=known)
    write_table(RANKINGS / "evaluation.parquet", evaluation, schemas.RANKINGS)
    write_table(
        RANKINGS / "choices.parquet", best_exo_choices(catalog, scenes.by_take, settings, cues, known), schemas.CHOICES
    )


if __name__ == "__main__":
    run_stage("rank", main)
