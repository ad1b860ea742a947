"""The `ranking` task: how often each rule picks the exo view that is truly best, or that people chose."""

import numpy as np
import polars as pl
import pyarrow as pa

from pipeline_lib.datasets.catalog import Catalog
from pipeline_lib.evaluation.scores import Results, score_rows
from pipeline_lib.runtime.progress import log
from pipeline_lib.storage.schemas import REAL, TEXT, WHOLE
from pipeline_lib.storage.tables import declare

PREDICTIONS = declare("ranking_predictions", 1, take=TEXT, second=WHOLE, camera=TEXT, metric=TEXT, value=REAL)

_MOMENT = ["take", "second"]


def evaluate_rankings(choices: pa.Table, truth: pa.Table, catalog: Catalog, resamples: int) -> Results:
    """Scores each ranking rule.

    `choices` has each rule's best exo view per second. No rule is trained, so every take counts.
    """
    exo = pl.DataFrame(
        [(v.take, v.camera) for v in catalog.views if not v.is_ego], {"take": str, "camera": str}, orient="row"
    )
    seen = pl.DataFrame(truth).join(exo, on=["take", "camera"])
    seen = seen.filter(pl.col("visible_pixels").max().over(_MOMENT) > 0).select(
        *_MOMENT,
        "camera",
        "unoccluded_share",
        most_pixels=(pl.col("visible_pixels") == pl.col("visible_pixels").max().over(_MOMENT)).cast(float),
    )
    # A choice of a camera whose video is absent is one that no rule could have made.
    per_moment = pl.DataFrame(
        [(n.take, int(n.time_seconds), n.best_exo) for n in catalog.narrations if not n.unsure],
        {"take": str, "second": pl.Int32, "chosen": str},
        orient="row",
    ).join(exo, left_on=["take", "chosen"], right_on=["take", "camera"])
    per_take = pl.DataFrame([(t.take, t.best_exo) for t in catalog.takes], {"take": str, "chosen": str}, orient="row")
    per_take = per_take.join(exo, left_on=["take", "chosen"], right_on=["take", "camera"])

    results = Results()
    for (method,), picks in pl.DataFrame(choices).group_by("method", maintain_order=True):
        usual = picks.group_by("take").agg(pl.col("camera").mode().min(), second=pl.lit(None, pl.Int32))
        agrees = (pl.col("camera") == pl.col("chosen")).cast(float)
        parts = {
            "most_pixels": picks.join(seen, on=[*_MOMENT, "camera"]).with_columns(value="most_pixels"),
            "unoccluded_share": picks.join(seen, on=[*_MOMENT, "camera"]).with_columns(value="unoccluded_share"),
            "best_exo": picks.join(per_moment, on=_MOMENT).with_columns(value=agrees),
            "best_exo_per_take": usual.join(per_take, on="take").with_columns(value=agrees),
        }
        frame = pl.concat(
            part.with_columns(metric=pl.lit(name)).select(PREDICTIONS.names) for name, part in parts.items()
        )
        items = frame.sort("metric", *_MOMENT, "value").to_arrow().cast(PREDICTIONS)
        if len(items):
            metrics = {
                name: np.where(items["metric"].to_numpy() == name, items["value"].to_numpy(), np.nan) for name in parts
            }
            results.keep("predictions/ranking", method, items)
            results.scores += score_rows("ranking", method, items, metrics, resamples)
    if not results.scores:
        log.info("The ranking is not scored. That needs poses, and the demo's true visibility or Ego-Exo4D's best_exo.")
    return results
