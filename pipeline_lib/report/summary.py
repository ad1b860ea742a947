"""The scores and problems of all stages as one table each, and the headlines for DVC and the terminal."""

from pathlib import Path
from typing import Any

from pipeline_lib.evaluation.headlines import HEADLINES
from pipeline_lib.report.plain_text import aligned
from pipeline_lib.storage.schemas import PROBLEMS, SCORES, TEXT
from pipeline_lib.storage.tables import declare, read_rows

ALL_PROBLEMS = declare("all_problems", 1, stage=TEXT, **dict.fromkeys(PROBLEMS.names, TEXT))
Rows = list[dict[str, Any]]

# `dvc metrics show` puts everything on one line, so it gets each method and its control, and no more.
_IN_METRICS = {
    "labelling": ("clock", "supervised"),
    "grounding": ("prior", "plain", "distilled", "dense"),
    "recognition": ("majority", "ranked"),
    "retrieval": ("backbone", "prism"),
    "subactions": ("equal_split", "crossfit"),
}


def merge_scores(folder: Path, name: str = "scores") -> list[dict[str, Any]]:
    """Joins the tables of this name from every task's folder."""
    return [row for path in sorted(folder.glob(f"*/{name}.parquet")) for row in read_rows(path, SCORES)]


def merge_problems(folder: Path) -> list[dict[str, Any]]:
    """Joins every stage's problems, with the stage's name."""
    return [
        {"stage": path.stem} | row for path in sorted(folder.glob("*.parquet")) for row in read_rows(path, PROBLEMS)
    ]


def headlines(scores: Rows) -> Rows:
    """The rows that have each task's headline subset and metric."""
    return [
        row
        for headline in HEADLINES
        for model, row in headline.rows(scores).items()
        if not model.endswith(("_variant", "_joined"))
    ]


def headline_metrics(scores: Rows) -> dict[str, dict[str, float]]:
    """The headlines that `dvc metrics` shows, by task and model."""
    metrics: dict[str, dict[str, float]] = {}
    for row in headlines(scores):
        if row["model"] in _IN_METRICS.get(row["task"], ()):
            metrics.setdefault(row["task"], {})[row["model"]] = round(row["value"], 3)
    return metrics


def headline_csv(scores: Rows) -> str:
    """The headlines as the table that `dvc plots` draws."""
    lines = [f"{row['task']} {row['metric']}: {row['model']},{row['value']:.4f}\n" for row in headlines(scores)]
    return "score,value\n" + ("".join(lines) or "nothing was scored,\n")  # DVC cannot plot an empty file


def interval_of(row: dict[str, Any]) -> str:
    return "one take" if row["low"] is None else f"{row['low']:.3f} to {row['high']:.3f}"


def score_lines(rows: Rows, *keys: str) -> list[str]:
    """A table for a terminal, with these columns before the numbers."""
    if not rows:
        return ["Nothing could be scored."]
    cells = [[*keys, "value", "95% interval", "items"]]
    cells += [[*(row[key] for key in keys), f"{row['value']:.3f}", interval_of(row), str(row["count"])] for row in rows]
    return aligned(cells)
