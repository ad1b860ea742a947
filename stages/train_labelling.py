"""Trains one labelling model: `supervised`, or the control `clock` or `linear`."""

from pipeline_lib.datasets.catalog import read_index
from pipeline_lib.tasks.labelling.settings import LabellingSettings
from pipeline_lib.training.transfer import require_same_inputs
from stages.context import FEATURES, INDEX, Stage, run_stage
from stages.inputs import MethodInputs
from stages.training import TrainedModel, TrainingJob, train_or_leave_out


def train(stage: Stage, job: TrainingJob) -> TrainedModel:
    from pipeline_lib.tasks.labelling.data import load_takes
    from pipeline_lib.tasks.labelling.model import Labeller, train_labeller

    recipe = MethodInputs(FEATURES).recipe
    if job.source and not job.updates:
        model = Labeller.load(job.source)
        require_same_inputs(job.source, model.recipes, {"features": recipe})
        return TrainedModel(model.save, [])
    catalog = read_index(INDEX, "takes", "steps")
    takes, steps = load_takes(FEATURES, catalog, (take.take for take in catalog.takes if take.split == "train"))
    settings, seed = stage.section("labelling", LabellingSettings), stage.section("seed", int)
    return TrainedModel(train_labeller(stage.variant, takes, steps, recipe, settings, seed, job.device).save, [])


def main(stage: Stage) -> None:
    train_or_leave_out(stage, "labelling", train, [], spreads=False)


if __name__ == "__main__":
    run_stage("train_labelling", main)
