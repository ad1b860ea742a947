"""Trains one grounding model, such as `plain`, `distilled` or `dense`."""

import shutil
from pathlib import Path
from typing import get_type_hints

from pipeline_lib.storage import schemas
from pipeline_lib.storage.tables import read_table
from pipeline_lib.tasks.grounding.settings import MODELS, CurriculumSettings, GroundingSettings, WindowSettings
from stages.context import ALIGNED, DATA, Stage, run_stage
from stages.inputs import TRAINING_RANKING, label_files, training_catalog
from stages.training import TrainedModel, TrainingJob, train_or_leave_out

_PROJECTION = DATA / "models/align/projection"


def train(stage: Stage, job: TrainingJob) -> TrainedModel:
    from pipeline_lib.runtime.devices import choose_device
    from pipeline_lib.tasks.grounding.train import GroundingRun
    from pipeline_lib.training.corpus import load_partition

    network, distils = MODELS[stage.variant]
    rankings = read_table(TRAINING_RANKING, schemas.RANKINGS) if distils else None
    run = GroundingRun(
        name=stage.variant,
        aligned=ALIGNED,
        data=load_partition(ALIGNED, training_catalog(stage), rankings),
        windows=stage.section("grounding.windows", WindowSettings),
        network_name=network,
        network=stage.section(f"grounding.{network}", get_type_hints(GroundingSettings)[network]),
        curriculum=stage.section("curriculum", CurriculumSettings) if distils else None,
        seed=stage.section("seed", int),
    )
    model = (run.load_model(job.source) if job.source else run.new_model()).to(choose_device(job.device))

    def save(folder: Path) -> None:
        model.save(folder)
        shutil.copytree(_PROJECTION, folder / "align", dirs_exist_ok=True, copy_function=shutil.copyfile)

    return TrainedModel(save, run.train(model) if job.updates else [])


def main(stage: Stage) -> None:
    ranking = [TRAINING_RANKING] * MODELS[stage.variant].distils
    inputs = [*label_files(stage), ALIGNED / "index.parquet", ALIGNED / "steps.parquet", _PROJECTION, *ranking]
    train_or_leave_out(stage, "grounding", train, inputs)


if __name__ == "__main__":
    run_stage("train_grounding", main)
