"""What the stages that train one model each have in common."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from pipeline_lib.runtime.progress import log
from pipeline_lib.storage.files import mark_left_out
from pipeline_lib.training import launching
from pipeline_lib.training.checkpoints import resumable
from pipeline_lib.training.model_folder import holds_model, write_curves
from pipeline_lib.training.outcomes import Curves, NotTrainable
from pipeline_lib.training.settings import TransferSettings
from stages.context import DATA, INDEX, Stage


@dataclass(frozen=True)
class TrainingJob:
    """What a stage is to do with its model: where to start from, and whether to train at all."""

    source: Path | None
    """The model to start from."""

    updates: bool
    device: str


@dataclass(frozen=True)
class TrainedModel:
    save: Callable[[Path], None]
    curves: Curves


def train_or_leave_out(
    stage: Stage,
    task: str,
    train: Callable[[Stage, TrainingJob], TrainedModel],
    inputs: Sequence[Path],
    *,
    spreads: bool = True,
) -> None:
    """Trains and saves the stage's model, or says why it is left out.

    `inputs` are the files that a checkpoint rests on. With `spreads`, several processes may share the work.
    """
    name = stage.variant or task
    folder = DATA / "models" / task / name
    curves = Curves()
    is_on = stage.section(f"models.{task}.{name}", bool)
    if is_on and spreads and launching.can_launch(stage.machine):
        stage.writes = False
        return launching.launch(f"stages.train_{task}", [stage.variant] * bool(stage.variant), stage.machine)
    if launching.local_rank():
        stage.writes = False
        log.setLevel(logging.ERROR)
    transfer = stage.section("transfer", TransferSettings)
    source = stage.locate(transfer.models) / task / name if transfer.models else None
    try:
        if not is_on:
            mark_left_out(folder, f"models.{task}.{name} is false")
        elif source and not holds_model(source):
            raise NotTrainable("transfer.models has no such model", "Train it there, or switch it off here.")
        else:
            with resumable(stage.store, lambda: stage.key(INDEX / "transfer.json", *inputs)):
                with launching.joined(stage.machine.device) as device:
                    trained = train(stage, TrainingJob(source, source is None or transfer.fine_tune, device))
                if stage.writes:
                    trained.save(folder)
                curves = trained.curves
    except NotTrainable as error:
        mark_left_out(folder, error.reason)
        stage.leave_out(f"the {task} model {name}", error.reason, error.remedy)
    if stage.writes:
        write_curves(DATA / "curves" / task / f"{name}.csv", curves)
    return None
