"""The tables of found steps that people open, correct and feed back."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pipeline_lib.datasets.catalog import View
from pipeline_lib.datasets.frame_numbers import TakeSpan, video_frames
from pipeline_lib.report.plain_text import as_csv
from pipeline_lib.runtime.errors import Problem
from pipeline_lib.runtime.machine import MachineSettings
from pipeline_lib.storage.files import write_text

STEP_COLUMNS = ("take", "start", "end", "label", "confidence")
_FRAME_COLUMNS = ("take", "camera", "start", "end", "label", "start_video_frame", "end_video_frame")


def write_step_tables(
    out: Path, spans: Sequence[dict[str, Any]], root: Path, views: Sequence[View], machine: MachineSettings
) -> list[Problem]:
    """Writes `steps.csv`, and `frames.csv` with each span in each camera's own frame numbers."""
    _write(out / "steps.csv", STEP_COLUMNS, spans)
    frames, problems = video_frames(
        root, views, [TakeSpan(s["take"], None, s["start"], s["end"]) for s in spans], machine
    )
    by_camera = [span | each for span, own in zip(spans, frames, strict=True) for each in own]
    _write(out / "frames.csv", _FRAME_COLUMNS, by_camera)
    return problems


def _write(path: Path, columns: Sequence[str], rows: Sequence[dict[str, Any]]) -> None:
    """Writes a CSV file. It has a byte order mark only beyond ASCII, where Excel needs one."""
    text = as_csv(columns, ([row[column] for column in columns] for row in rows))
    write_text(path, text[1:] if text[1:].isascii() else text)
