"""Trains one recognition model: `plain`, `vi_encoder` or `ranked`.

It takes the features from before `align`, so that pre-training sees no label, not even at second hand.
"""

import functools
import json
from pathlib import Path

from pipeline_lib.datasets.index_files import read_index
from pipeline_lib.distillation.recognition.settings import PretrainingSettings, RecognitionSettings
from pipeline_lib.runtime.hub import locate_model
from pipeline_lib.storage import schemas
from pipeline_lib.storage.shards import RECIPE_NAME
from pipeline_lib.storage.tables import read_table
from pipeline_lib.training.outcomes import Curves
from stages.context import FEATURES, INDEX, RANKINGS, Stage, run_stage
from stages.training import train_or_leave_out


def train(stage: Stage, folder: Path, source: Path | None, update: bool) -> Curves:
    from pipeline_lib.distillation.recognition.pixels import PixelSource
    from pipeline_lib.distillation.recognition.training import RecognitionRun
    from pipeline_lib.runtime.devices import choose_device
    from pipeline_lib.training.partition import load_partition

    catalog, settings = (
        read_index(INDEX, "takes", "views", "steps", "classes"),
        stage.section("recognition", RecognitionSettings),
    )
    rankings = read_table(RANKINGS / "training.parquet", schemas.RANKINGS) if stage.variant == "ranked" else None
    run = RecognitionRun(
        name=stage.variant,
        data=load_partition(FEATURES, catalog, rankings),
        classes=catalog.classes,
        recipes={"features": json.loads((FEATURES / RECIPE_NAME).read_bytes())},
        pixels=PixelSource(stage.root, catalog.views, stage.machine, stage.store),
        settings=settings,
        seed=stage.section("seed", int),
    )
    device, curves = choose_device(stage.machine.device), Curves()
    if source:
        model = run.load_model(source, for_these_classes=update).to(device)
    else:
        pretraining = stage.section("pretraining", PretrainingSettings)
        timesformer = locate_model(settings.timesformer, stage.workspace) if settings.timesformer else None
        model = run.new_model(pretraining, timesformer).to(device)
        if stage.variant != "plain":
            curves = run.pretrain(model, "ranked" if stage.variant == "ranked" else "vi_encoder", pretraining)
    if update:
        curves += [row | {"epoch": len(curves) + row["epoch"]} for row in run.fine_tune(model)]
    model.save(folder)
    return curves


def main(stage: Stage) -> None:
    train_or_leave_out(stage, "recognition", functools.partial(train, stage))


if __name__ == "__main__":
    run_stage("train_recognition", main)
