"""The tables of found steps that people open, correct and feed back."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pipeline_lib.datasets.catalog import View
from pipeline_lib.datasets.frame_numbers import TakeSpan, video_frames
from pipeline_lib.report.plain_text import as_csv
from pipeline_lib.runtime.digests import file_digest
from pipeline_lib.runtime.errors import Problem
from pipeline_lib.runtime.machine import MachineSettings
from pipeline_lib.runtime.progress import log
from pipeline_lib.storage.files import back_up, write_text
from pipeline_lib.storage.store import Store

STEP_COLUMNS = ("take", "start", "end", "label", "confidence")
_FRAME_COLUMNS = ("take", "camera", "start", "end", "label", "start_video_frame", "end_video_frame")


def write_step_tables(
    out: Path, spans: Sequence[dict[str, Any]], root: Path, views: Sequence[View], machine: MachineSettings
) -> list[Problem]:
    """Writes `steps.csv`, and `frames.csv` with each span in each camera's own frame numbers."""
    write_csv(out / "steps.csv", STEP_COLUMNS, spans)
    frames, problems = video_frames(
        root, views, [TakeSpan(s["take"], None, s["start"], s["end"]) for s in spans], machine
    )
    by_camera = [span | each for span, own in zip(spans, frames, strict=True) for each in own]
    write_csv(out / "frames.csv", _FRAME_COLUMNS, by_camera)
    return problems


@contextmanager
def keeping_edits(path: Path, store: Store, remark: str) -> Iterator[None]:
    """Goes around the writing of a file, and first backs up one that is not as it was last written."""
    if path.exists() and not store.get_json("written", file_digest(path)[:32]):
        log.warning("%s was edited, and is kept as %s. %s", path, back_up(path), remark)
    yield
    store.put_json("written", file_digest(path)[:32], True)


def write_csv(path: Path, columns: Sequence[str], rows: Sequence[dict[str, Any]]) -> None:
    """Writes a CSV file. It has a byte order mark only beyond ASCII, where Excel needs one."""
    text = as_csv(columns, ([row[column] for column in columns] for row in rows))
    write_text(path, text[1:] if text[1:].isascii() else text)
