"""A picture of one take's ranking."""

import difflib
from pathlib import Path

import numpy as np
from matplotlib.ticker import MaxNLocator

from pipeline_lib.api.tables import load_table
from pipeline_lib.datasets.names import NameFinder
from pipeline_lib.report.drawing import Drawing
from pipeline_lib.runtime.errors import InputError


def plot_rankings(
    take: str, workspace: Path | str = ".", rev: str | None = None, *, evaluation: bool = False
) -> Drawing:
    """A matplotlib figure of each camera's rank at each second, by the ranking of training or of `evaluation`."""
    table = load_table("rankings/evaluation" if evaluation else "rankings/training", workspace, rev)
    take = NameFinder(table["take"].unique()).find(take, "take") or take
    if (rows := table.filter(take=take)).is_empty():
        nearest = difflib.get_close_matches(take, table["take"].unique().to_list(), cutoff=0)
        raise InputError(take, "the ranking has no such take", f"Did you mean {' or '.join(nearest)}?")
    cameras = rows.sort(["is_ego", "camera"], descending=[True, False])["camera"].unique(maintain_order=True).to_list()
    ranks = np.full((len(cameras), rows["second"].to_numpy().max() + 1), np.nan)
    ranks[[cameras.index(camera) for camera in rows["camera"]], rows["second"].to_numpy()] = rows["rank"].to_numpy()
    figure = Drawing(figsize=(9, 1.3 + 0.35 * len(cameras)), layout="constrained")
    axes = figure.subplots()
    extent = (0, ranks.shape[1], len(cameras) - 0.5, -0.5)
    image = axes.imshow(ranks, "viridis_r", aspect="auto", interpolation="nearest", extent=extent)
    axes.set_yticks(range(len(cameras)), cameras, parse_math=False)
    axes.set_xlabel("seconds")
    axes.set_title(f"{take}, ranked by {', '.join(sorted(rows['basis'].unique()))}", parse_math=False)
    figure.colorbar(image, label="rank (0 is best)", ticks=MaxNLocator(integer=True))
    return figure
