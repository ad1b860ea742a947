"""What the stages that train one model each have in common."""

from collections.abc import Callable
from pathlib import Path

from pipeline_lib.storage.files import mark_left_out
from pipeline_lib.training.model_folder import holds_model, write_curves
from pipeline_lib.training.outcomes import Curves, NotTrainable
from pipeline_lib.training.settings import TransferSettings
from stages.context import DATA, Stage


def train_or_leave_out(stage: Stage, task: str, train: Callable[[Path, Path | None, bool], Curves]) -> None:
    """Calls `train(folder to save in, model to start from, whether to update it)`, unless the model is off."""
    name, folder, curves = stage.variant, DATA / "models" / task / stage.variant, Curves()
    transfer = stage.section("transfer", TransferSettings)
    source = stage.locate(transfer.models) / task / name if transfer.models else None
    try:
        if not stage.section(f"models.{task}.{name}", bool):
            mark_left_out(folder, f"models.{task}.{name} is false")
        elif source and not holds_model(source):
            raise NotTrainable("transfer.models has no such model", "Train it there, or switch it off here.")
        else:
            curves = train(folder, source, source is None or transfer.fine_tune)
    except NotTrainable as error:
        mark_left_out(folder, error.reason)
        stage.leave_out(f"the {task} model {name}", error.reason, error.remedy)
    write_curves(DATA / "curves" / task / f"{name}.csv", curves)
