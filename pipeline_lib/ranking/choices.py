"""The best exo view at every second by each rule, for scoring the rules against each other."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from pipeline_lib.datasets.catalog import Catalog
from pipeline_lib.geometry.scene import Scene
from pipeline_lib.ranking.settings import Method, RankingSettings
from pipeline_lib.ranking.table import rank_takes
from pipeline_lib.storage.schemas import CHOICES

_COMPARED: tuple[Method, ...] = ("random", "nearest", "paper", "visibility")


def best_exo_choices(catalog: Catalog, scenes: dict[str, Scene], settings: RankingSettings) -> pa.Table:
    """Only for the views that geometry can rank, so that every rule faces the same choice."""
    exo_only = replace(catalog, views=[view for view in catalog.views if not view.is_ego])
    with_exo = {view.take for view in exo_only.views}
    exo_only.takes = [take for take in catalog.takes if take.take in scenes and take.take in with_exo]
    parts = []
    for method in _COMPARED:
        table, _ = rank_takes(exo_only, scenes, replace(settings, method=method))
        best = table.filter((table["rank"].to_numpy() == 0) & ~np.isnan(table["alignment"].to_numpy()))
        parts.append(best.append_column("method", pa.repeat(method, len(best))).select(CHOICES.names))
    return pa.concat_tables(parts)
