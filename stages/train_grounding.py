"""Trains one grounding model: `plain`, `distilled`, `dense` or `dense_distilled`."""

import functools
import shutil
from pathlib import Path

from pipeline_lib.datasets.index_files import read_index
from pipeline_lib.distillation.grounding.settings import DenseSettings, RegressionSettings, WindowSettings
from pipeline_lib.distillation.settings import CurriculumSettings
from pipeline_lib.storage import schemas
from pipeline_lib.storage.tables import read_table
from pipeline_lib.training.outcomes import Curves
from stages.context import ALIGNED, DATA, INDEX, RANKINGS, Stage, run_stage
from stages.training import train_or_leave_out


def train(stage: Stage, folder: Path, source: Path | None, update: bool) -> Curves:
    from pipeline_lib.distillation.grounding.training import GroundingRun
    from pipeline_lib.runtime.devices import choose_device
    from pipeline_lib.training.partition import load_partition

    distils = stage.variant.endswith("distilled")
    rankings = read_table(RANKINGS / "training.parquet", schemas.RANKINGS) if distils else None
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
    model = (run.load_model(source) if source else run.new_model()).to(choose_device(stage.machine.device))
    curves = run.train(model) if update else []
    model.save(folder)
    shutil.copytree(DATA / "models/align/projection", folder / "align", dirs_exist_ok=True)
    return curves


def main(stage: Stage) -> None:
    train_or_leave_out(stage, "grounding", functools.partial(train, stage))


if __name__ == "__main__":
    run_stage("train_grounding", main)
