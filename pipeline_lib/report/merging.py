"""The scores of all tasks, and the problems of all stages, each as one table."""

from pathlib import Path
from typing import Any

from pipeline_lib.storage.schemas import PROBLEMS, SCORES, TEXT
from pipeline_lib.storage.tables import declare, read_rows

ALL_PROBLEMS = declare("all_problems", 1, stage=TEXT, **dict.fromkeys(PROBLEMS.names, TEXT))


def merge_scores(folder: Path, name: str = "scores") -> list[dict[str, Any]]:
    return [row for path in sorted(folder.glob(f"*/{name}.parquet")) for row in read_rows(path, SCORES)]


def merge_problems(folder: Path) -> list[dict[str, Any]]:
    return [
        {"stage": path.stem} | row for path in sorted(folder.glob("*.parquet")) for row in read_rows(path, PROBLEMS)
    ]
