"""Trains one grounding model: `plain`, `distilled`, `dense` or `dense_distilled`."""

import shutil
from pathlib import Path

from pipeline_lib.datasets.index_files import read_index
from pipeline_lib.distillation.grounding.settings import DenseSettings, RegressionSettings, WindowSettings
from pipeline_lib.distillation.settings import CurriculumSettings
from pipeline_lib.storage import schemas
from pipeline_lib.storage.tables import read_table
from stages.context import ALIGNED, DATA, INDEX, Stage, run_stage
from stages.inputs import LABELS, TRAINING_RANKING
from stages.training import Job, Trained, train_or_leave_out

_PROJECTION = DATA / "models/align/projection"


def train(stage: Stage, job: Job) -> Trained:
    from pipeline_lib.distillation.grounding.training import GroundingRun
    from pipeline_lib.runtime.devices import choose_device
    from pipeline_lib.training.partition import load_partition

    distils = stage.variant.endswith("distilled")
    rankings = read_table(TRAINING_RANKING, schemas.RANKINGS) if distils else None
    run = GroundingRun(
        name=stage.variant,
        aligned=ALIGNED,
        data=load_partition(ALIGNED, read_index(INDEX, "takes", "steps"), rankings),
        windows=stage.section("grounding.windows", WindowSettings),
        network=stage.section("grounding.dense", DenseSettings)
        if stage.variant.startswith("dense")
        else stage.section("grounding.regression", RegressionSettings),
        curriculum=stage.section("curriculum", CurriculumSettings) if distils else None,
        seed=stage.section("seed", int),
    )
    model = (run.load_model(job.source) if job.source else run.new_model()).to(choose_device(job.device))

    def save(folder: Path) -> None:
        model.save(folder)
        shutil.copytree(_PROJECTION, folder / "align", dirs_exist_ok=True, copy_function=shutil.copyfile)

    return Trained(save, run.train(model) if job.updates else [])


def main(stage: Stage) -> None:
    ranking = [TRAINING_RANKING] * stage.variant.endswith("distilled")
    inputs = [*LABELS, ALIGNED / "index.parquet", ALIGNED / "steps.parquet", _PROJECTION, *ranking]
    train_or_leave_out(stage, "grounding", train, inputs)


if __name__ == "__main__":
    run_stage("train_grounding", main)
