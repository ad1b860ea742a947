"""Fits one method of finding sub-actions to each activity's training takes. It sees no label but their number."""

from typing import Any

from pipeline_lib.datasets.catalog import read_index
from pipeline_lib.storage import schemas
from pipeline_lib.storage.tables import read_table
from pipeline_lib.tasks.subactions.settings import METHODS, MOST_STEPS, StepCount
from pipeline_lib.training.outcomes import NotTrainable, mean_curves
from pipeline_lib.training.transfer import require_same_inputs
from stages.context import INDEX, Stage, run_stage
from stages.inputs import LABELS, TRAINING_RANKING, method_inputs
from stages.training import TrainedModel, TrainingJob, train_or_leave_out


def train(stage: Stage, job: TrainingJob) -> TrainedModel:
    from pipeline_lib.tasks.subactions.data import activities_of
    from pipeline_lib.tasks.subactions.model import SubactionModel, count_steps

    inputs = method_inputs(stage)
    (section, kind) = METHODS[stage.variant]
    if job.source and not job.updates:
        model = SubactionModel.load(job.source)
        require_same_inputs(job.source, model.recipes, {"features": inputs.recipe})
        return TrainedModel(inputs.bundling(model.save), [])
    settings: Any = stage.section(f"subactions.{section}", kind)
    wanted: StepCount = stage.section("subactions.steps", StepCount)  # type: ignore[arg-type]
    catalog = read_index(INDEX, "takes", "steps")
    seed = stage.section("seed", int)
    fuses = stage.variant == "crossfit"
    weighing = (read_table(TRAINING_RANKING, schemas.RANKINGS), settings.view_decay) if fuses else ()
    model = SubactionModel(stage.variant, settings, {"features": inputs.recipe})
    takes = catalog.takes
    curves = []
    for activity in activities_of(inputs.shards, [t for t in takes if t.split == "train"], catalog, *weighing):
        if wanted == "labels" and activity.labelled_steps > MOST_STEPS:
            remedy = "Give each take its activity in takes.csv, or set subactions.steps to a number."
            raise NotTrainable(f"the labels of {activity.name} name more than {MOST_STEPS} steps", remedy)
        curves.append(model.fit(activity, count_steps(activity, wanted), seed, job.device)[1])
    if not curves:
        raise NotTrainable("there is no training take", "Give a take the split train, or use `crossview segment`.")
    return TrainedModel(inputs.bundling(model.save), mean_curves(curves))


def main(stage: Stage) -> None:
    train_or_leave_out(stage, "subactions", train, [*LABELS, *method_inputs(stage).identity], spreads=False)


if __name__ == "__main__":
    run_stage("train_subactions", main)
