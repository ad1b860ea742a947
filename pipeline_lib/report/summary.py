"""The headline scores, for `dvc metrics` and for the terminal."""

from typing import Any

_HEADLINES = {
    "grounding": ("mean_recall",),
    "recognition": ("top1",),
    "detection": ("f1@0.5",),
    "ranking": ("most_pixels", "best_exo"),
}
_IN_METRICS = ("grounding", "recognition")  # `dvc metrics show` puts everything on one line


def _headlines(scores: list[dict[str, Any]]) -> list[dict[str, Any]]:
    rows = [row for row in scores if row["subset"] == "all" and row["metric"] in _HEADLINES.get(row["task"], ())]
    return sorted(rows, key=lambda row: list(_HEADLINES).index(row["task"]))


def headline_metrics(scores: list[dict[str, Any]]) -> dict[str, Any]:
    metrics: dict[str, Any] = {}
    for row in _headlines(scores):
        if row["task"] in _IN_METRICS:
            values = {row["metric"]: row["value"], "low": row["low"], "high": row["high"]}
            metrics.setdefault(row["task"], {})[row["model"]] = {
                k: round(v, 3) for k, v in values.items() if v is not None
            }
    return metrics


def summary_lines(scores: list[dict[str, Any]]) -> list[str]:
    lines = [f"{'task':<13}{'model':<17}{'metric':<13}{'value':<7}{'95% interval':<16}items"]
    for row in _headlines(scores):
        interval = "one take" if row["low"] is None else f"{row['low']:.3f} to {row['high']:.3f}"
        lines.append(
            f"{row['task']:<13}{row['model']:<17}{row['metric']:<13}{row['value']:<7.3f}{interval:<16}{row['count']}"
        )
    return lines if len(lines) > 1 else ["Nothing could be scored."]
