"""A command's answer as a table or as JSON, and as the files that were asked for."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl

from pipeline_lib.api.replacing import refuse_replacing
from pipeline_lib.datasets.names import VIDEO_SUFFIXES
from pipeline_lib.report import plain_text
from pipeline_lib.report.summary import score_lines
from pipeline_lib.runtime.errors import InputError
from pipeline_lib.runtime.progress import counted, log
from pipeline_lib.storage.files import write_text
from pipeline_lib.storage.schemas import SCORES
from pipeline_lib.storage.tables import read_rows

_SEGMENTS_SHOWN = 40
_SEGMENT_SCORES = ("mof", "moc", "miou", "f1")


def show(table: pl.DataFrame, as_json: bool, more_rows: Sequence[Sequence[str]] = ()) -> None:
    """Prints a table, aligned or as JSON."""
    if as_json:
        print(json.dumps(table.to_dicts(), indent=1))
    else:
        print(
            "\n".join(
                plain_text.aligned([table.columns, *(list(map(_shown, row)) for row in table.rows()), *more_rows])
            )
        )


def show_segmentation(segments: pl.DataFrame, out: Path, as_json: bool) -> None:
    """Prints the scores if there are any, and else the first segments."""
    if as_json:
        show(segments, as_json)
    elif (out / "scores.parquet").exists():
        rows = [row for row in read_rows(out / "scores.parquet", SCORES) if row["subset"] == "all"]
        rows = [row for metric in _SEGMENT_SCORES for row in rows if row["metric"] == metric]
        print("\n".join([*score_lines(rows, "metric", "model"), "Steps are matched to classes per activity."]))
    else:
        unit = "frame" if segments["start_seconds"].null_count() else "seconds"
        show(segments.select("activity", "take", "step", f"start_{unit}", f"end_{unit}").head(_SEGMENTS_SHOWN), as_json)
    log.info("Wrote %s, with timelines, to %s.", counted(len(segments), "segment"), out)


class Exports:
    """The files that `--vtt` and `--csv` ask for. It is made before the work, so that a wrong name costs no waiting."""

    def __init__(self, vtt: Path | None, csv: Path | None, columns: Sequence[str], *in_use: Path, force: bool) -> None:
        self._vtt = vtt
        self._csv = csv
        taken = [path.resolve() for path in in_use]
        for path in filter(None, [vtt, csv]):
            if path.resolve() in taken or path.is_dir() or path.suffix.lower() in VIDEO_SUFFIXES:
                raise InputError(path, "the export would overwrite something else", "Name a .vtt or a .csv file.")
            taken.append(path.resolve())
            refuse_replacing(path, columns if path is csv else None, force=force)

    def write(self, spans: pl.DataFrame, *text_columns: str, cues: int | None = None) -> None:
        if self._csv:
            write_text(self._csv, plain_text.as_csv(spans.columns, spans.rows()))
        if self._vtt and spans["start_seconds"].null_count():
            raise InputError(self._vtt, "feature files have frames but no times", "Use --csv.")
        if self._vtt:
            rows = spans.select("start_seconds", "end_seconds", *text_columns).rows()[:cues]
            write_text(self._vtt, plain_text.as_webvtt((a, b, ": ".join(map(str, words))) for a, b, *words in rows))


def _shown(value: Any) -> str:
    return "" if value is None else f"{round(value, 3):g}" if isinstance(value, float) else str(value)
