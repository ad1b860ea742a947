"""Trains one labelling model: `supervised` or `distilled`, or the control `clock`, `linear` or `self_trained`."""

from pipeline_lib.datasets.catalog import read_index
from pipeline_lib.tasks.labelling.settings import TEACHERS, LabellingSettings
from pipeline_lib.training.corpus import read_informed_ranks
from pipeline_lib.training.model_folder import holds_model
from pipeline_lib.training.transfer import require_same_inputs
from stages.context import FEATURES, INDEX, SUPERVISED, Stage, run_stage
from stages.inputs import TRAINING_RANKING, MethodInputs
from stages.training import TrainedModel, TrainingJob, train_or_leave_out


def train(stage: Stage, job: TrainingJob) -> TrainedModel:
    from pipeline_lib.tasks.labelling.data import load_takes
    from pipeline_lib.tasks.labelling.model import Labeller, LabellingRun

    recipe = MethodInputs(FEATURES).recipe
    if job.source and not job.updates:
        model = Labeller.load(job.source)
        require_same_inputs(job.source, model.recipes, {"features": recipe})
        return TrainedModel(model.save, [])
    catalog = read_index(INDEX, "takes", "steps")
    has_teacher = stage.variant in TEACHERS
    labelled = {step.take for step in catalog.steps}
    names = [take.take for take in catalog.takes if take.split == "train" and (has_teacher or take.take in labelled)]
    rankings = read_informed_ranks(TRAINING_RANKING) if has_teacher else None
    takes, steps = load_takes(FEATURES, catalog, names, rankings)
    settings = stage.section("labelling", LabellingSettings)
    seed = stage.section("seed", int)
    run = LabellingRun(takes=takes, steps=steps, recipe=recipe, settings=settings, seed=seed, device=job.device)
    supervised = Labeller.load(SUPERVISED).method if has_teacher and holds_model(SUPERVISED) else None
    return TrainedModel(run.train(stage.variant, supervised).save, [])


def main(stage: Stage) -> None:
    train_or_leave_out(stage, "labelling", train, [], spreads=False)


if __name__ == "__main__":
    run_stage("train_labelling", main)
