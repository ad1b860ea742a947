"""Found steps, in the files of the editors in which people correct them, or as a LeRobot data set's subtasks."""

import json
import shutil
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pipeline_lib.datasets.annotations import boris, elan, label_studio
from pipeline_lib.datasets.annotations.sheets import Span, players
from pipeline_lib.datasets.catalog import Catalog, by_take
from pipeline_lib.datasets.lerobot.writing import write_copy
from pipeline_lib.report.step_tables import keeping_edits, write_csv
from pipeline_lib.runtime.errors import InputError, require_choice
from pipeline_lib.runtime.progress import log
from pipeline_lib.storage.files import write_text
from pipeline_lib.storage.store import Store

FORMATS = ("elan", "boris", "label-studio", "lerobot")

_BRING_BACK = "To learn from your corrections, put that file into the data set's steps folder."


def choose_formats(asked: Sequence[str] | str | None, out: Path, catalog: Catalog, *, force: bool) -> list[str]:
    """Checks the formats before any work is done. By default they are those that the labels came in."""
    if asked is None:
        return [name for name in FORMATS if name in catalog.tables_read.values()]
    names = [name.strip().lower() for name in (asked.split(",") if isinstance(asked, str) else asked)]
    for name in names:
        require_choice("format", name, FORMATS)
    if "lerobot" in names and not catalog.layout.startswith("LeRobot"):
        raise InputError("format", "only a LeRobot data set can be given subtasks", "Choose another format.")
    if "lerobot" in names and (out / "lerobot").exists() and not force:
        raise InputError(out / "lerobot", "there is a data set there already", "Move it, or replace it with --force.")
    return names


def export_steps(
    formats: Sequence[str], out: Path, found: Sequence[dict[str, Any]], root: Path, catalog: Catalog, store: Store
) -> None:
    """Writes the found steps in each format. The LeRobot copy also gets those that were learned from."""
    spans = defaultdict(list)
    for span in found:
        spans[span["take"]].append(Span(span["start"], span["end"], span["label"], None, span["confidence"]))
    views = by_take(catalog.views)
    labelled = by_take(catalog.steps)
    takes = {take: (spans[take], players(root, own)) for take, own in views.items() if take not in labelled}
    labels = sorted({each.label for each in catalog.classes} | {span["label"] for span in found})

    def write(name: str, text: str) -> None:
        with keeping_edits(out / name, store, _BRING_BACK):
            write_text(out / name, text)

    if "elan" in formats:
        for take, (own, played) in takes.items():
            with keeping_edits(path := out / "elan" / f"{take}.eaf", store, _BRING_BACK):
                elan.write_elan(path, own, played)
    if "boris" in formats:
        write("boris/steps.boris", json.dumps(boris.project(takes, labels), indent=1))
        with keeping_edits(path := out / "boris/steps.csv", store, _BRING_BACK):
            write_csv(
                path, boris.COLUMNS, [dict(zip(boris.COLUMNS, row, strict=True)) for row in boris.export_rows(takes)]
            )
    if "label-studio" in formats:
        write("label-studio/steps.json", json.dumps(label_studio.tasks_of(root, takes), indent=1))
        write("label-studio/interface.xml", label_studio.interface(labels))
    if "lerobot" in formats:
        given = {take: [Span(s.start_seconds, s.end_seconds, s.label) for s in own] for take, own in labelled.items()}
        if (out / "lerobot").exists():
            shutil.rmtree(out / "lerobot")
        write_copy(root, out / "lerobot", {**spans, **given})
    for name in formats:
        log.info("The steps are also in %s.", out / name)
