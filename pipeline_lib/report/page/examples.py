"""The page's examples: captions, retrievals and attributions, each with its frames."""

from collections import Counter
from typing import Any

import polars as pl

from pipeline_lib.datasets.splits import stable_hash
from pipeline_lib.report.page.sources import Sources

_CAPTIONS = 8
_RETRIEVALS = 8
_MOST_CELLS = 1024


def _middle(row: dict[str, Any]) -> tuple[str, str, float]:
    """A clip's take, camera and middle instant."""
    return row["take"], row["camera"], (row["start_seconds"] + row["end_seconds"]) / 2


def _sample(table: pl.DataFrame, count: int) -> list[dict[str, Any]]:
    """Draws rows by a hash of their place, and never by how well they turned out."""
    return sorted(table.iter_rows(named=True), key=lambda row: stable_hash(str(_middle(row)), "report"))[:count]


def caption_examples(sources: Sources) -> dict[str, Any]:
    """A few captions with their frames, the model's first, and counts of all."""
    table = sources.table("captions/captions")
    if table.is_empty():
        return {"rows": [], "sources": {}, "written": 0, "hinted": 0}
    written = table.filter(source="model")
    rows = _sample(written, _CAPTIONS)
    rows += _sample(table.filter(pl.col("source") != "model"), _CAPTIONS - len(rows))
    pictures = sources.pictures(list(map(_middle, rows)))
    return {
        "rows": [row | {"picture": picture} for row, picture in zip(rows, pictures, strict=True)],
        "sources": dict(sorted(Counter(table["source"]).items())),
        "written": len(written),
        "hinted": written["hinted"].sum(),
        "leaking": written["leaks"].sum(),
    }


def retrieval_examples(sources: Sources) -> list[dict[str, Any]]:
    """A few queries, each with the clip that PRISM found."""
    rows = _sample(sources.table("predictions/retrieval/prism"), _RETRIEVALS)
    found = [(row["found_take"], row["found_camera"], (row["found_start"] + row["found_end"]) / 2) for row in rows]
    pictures = sources.pictures([*map(_middle, rows), *found])
    for row, (take, _, middle), query, answer in zip(rows, found, pictures, pictures[len(rows) :], strict=False):
        steps = (s for s in sources.catalog.steps if s.take == take and s.start_seconds <= middle < s.end_seconds)
        row |= {"picture": query, "found_picture": answer, "found_label": next((step.label for step in steps), None)}
    return rows


def attribution_examples(sources: Sources) -> list[dict[str, Any]]:
    """Frames with each patch's strength in a stream."""
    rows = [
        row
        for row in sources.table("evaluation/retrieval/attributions").to_dicts()
        if len(row["shares"]) <= _MOST_CELLS
    ]
    offsets = {(view.take, view.camera): view.offset_seconds for view in sources.catalog.views}
    pictures = sources.pictures(
        [(r["take"], r["camera"], r["seconds"] + offsets[r["take"], r["camera"]]) for r in rows]
    )
    return [
        row | {"picture": picture, "strengths": [share / max(*row["shares"], 1e-12) for share in row["shares"]]}
        for row, picture in zip(rows, pictures, strict=True)
        if picture
    ]
