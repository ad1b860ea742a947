"""The rankings table of a whole data set."""

import numpy as np
import pyarrow as pa

from pipeline_lib.datasets.catalog import Catalog, by_take
from pipeline_lib.geometry.scene import Scene
from pipeline_lib.ranking.settings import RankingSettings
from pipeline_lib.ranking.takes import BASES, LISTED_ORDER, USER_TABLE, judge_take, plain_merits, ranks_from
from pipeline_lib.runtime.errors import Problem
from pipeline_lib.runtime.progress import counted
from pipeline_lib.storage.schemas import RANKINGS
from pipeline_lib.video.clock import row_count


def rank_takes(
    catalog: Catalog,
    scenes: dict[str, Scene],
    settings: RankingSettings,
    supplied: dict[str, np.ndarray] | None = None,
    *,
    geometry_first: bool = False,
) -> tuple[pa.Table, list[Problem]]:
    """Sorted by take, second and rank.

    `supplied` has the user's own merits by take, (seconds, exo views). They replace the rule; with
    `geometry_first`, only where the rule has no moving point to go by.
    """
    views_by_take = by_take(catalog.views)
    parts, problems, listed = [RANKINGS.empty_table()], [], []
    for take in catalog.takes:
        views = sorted(views_by_take[take.take], key=lambda view: not view.is_ego)
        cameras, seconds = [view.camera for view in views if not view.is_ego], row_count(take.seconds)
        merits, found = judge_take(take.take, cameras, seconds, scenes.get(take.take, Scene()), settings)
        if supplied and take.take in supplied and not (geometry_first and np.isfinite(merits.alignment).any()):
            merits, found = plain_merits(supplied[take.take], USER_TABLE), []
        problems += found
        if merits.basis[0] == LISTED_ORDER and len(cameras) > 1:
            listed.append(take.take)

        ego_column = np.full((seconds, len(views) - len(cameras)), np.nan)
        ranks = ranks_from(np.hstack([np.full_like(ego_column, np.inf), merits.merit]), views)
        second, view = np.nonzero(ranks >= 0)
        order = np.lexsort((ranks[second, view], second))
        second, view = second[order], view[order]
        front = np.hstack([ego_column, merits.in_front])[second, view]
        columns = {
            "take": pa.repeat(take.take, len(second)),
            "second": second.astype(np.int32),
            "camera": pa.array([view.camera for view in views]).take(view),
            "rank": ranks[second, view].astype(np.int32),
            "is_ego": view < ego_column.shape[1],
            "alignment": pa.array(
                np.hstack([ego_column, merits.alignment])[second, view], pa.float32(), from_pandas=True
            ),
            "in_front": pa.array(front == 1, mask=np.isnan(front)),
            "basis": pa.array(BASES).take(merits.basis[second]),
        }
        parts.append(pa.table(columns, RANKINGS))
    if listed:
        problems.append(
            Problem(
                problem=f"{counted(len(listed), 'take')}, such as {listed[0]}, had no camera poses: "
                "exo views keep their listed order, and none counts as best or worst",
                remedy="Supply a calibration and the ego's poses, or set dataset.ranking_table.",
            )
        )
    return pa.concat_tables(parts), problems
