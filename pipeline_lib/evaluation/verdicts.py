"""Naming the models that do not beat their controls, after a run and whenever one is used."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from pipeline_lib.evaluation.headlines import HEADLINES
from pipeline_lib.runtime.errors import InputError
from pipeline_lib.runtime.progress import log
from pipeline_lib.storage.files import write_json
from pipeline_lib.training.model_folder import model_digest

NAME = "verdicts.json"


def shortfalls(scores: Sequence[dict[str, Any]], model: str) -> list[str]:
    """A sentence for each task in which the model scores no more than the best control that is listed before it."""
    sentences = []
    for headline in HEADLINES:
        task, metric, controls = headline.task, headline.metric, headline.controls
        values = {name: row["value"] for name, row in headline.rows(list(scores)).items()}
        rivals = [name for name in controls[: (*controls, model).index(model)] if name in values]
        if model in values and rivals and values[model] <= values[best := max(rivals, key=values.__getitem__)]:
            sentences.append(
                f"In {task}, the model {model} does not beat its control: "
                f"its {metric} is {values[model]:.3f}, and that of {best} is {values[best]:.3f}."
            )
    return sentences


def write_verdicts(folder: Path, scores: Sequence[dict[str, Any]], models: dict[str, Path]) -> None:
    """Writes down the models that do not beat their controls.

    By each model's digest, so that a verdict never passes to a model that was trained since.
    """
    verdicts = {model_digest(path): found for name, path in models.items() if (found := shortfalls(scores, name))}
    write_json(folder / NAME, {"format_version": 1, "beaten": verdicts})


def read_verdicts(folders: Iterable[Path]) -> dict[str, list[str]]:
    """The sentences on beaten models in these folders, by each model's digest."""
    verdicts: dict[str, list[str]] = {}
    for path in (folder / NAME for folder in folders if (folder / NAME).is_file()):
        try:
            verdicts |= json.loads(path.read_bytes())["beaten"]
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(path, "it is damaged", "Remove it, or run `dvc repro`.") from error
    return verdicts


def verdicts_on(model: Path) -> list[str]:
    """The sentences on a model: from its own folder, from the workspace that it lies in, or from the current one."""
    workspaces = model.resolve().parent.parent.parent, Path("data")
    verdicts = read_verdicts([model, *(folder for data in workspaces for folder in data.glob("evaluation/*"))])
    return verdicts.get(model_digest(model), []) if verdicts else []


def warn_if_beaten(model: Path) -> None:
    for sentence in verdicts_on(model):
        log.warning("%s Check its answers.", sentence)


def copy_verdicts(model: Path, copy: Path) -> None:
    """Writes the sentences on a model into a copy of it."""
    if found := verdicts_on(model):
        write_json(copy / NAME, {"format_version": 1, "beaten": {model_digest(model): found}})
