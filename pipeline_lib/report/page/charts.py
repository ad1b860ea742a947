"""The page's charts."""

import math
from collections.abc import Callable

import numpy as np
import polars as pl
from matplotlib.axes import Axes

from pipeline_lib.report.drawing import Drawing
from pipeline_lib.report.page.sources import Sources, data_address

_CURVES_IN_A_ROW = 4
_BINS = 10
_STREAMS = {"backbone": "backbone", "prism": "invariant stream", "prism_variant": "variant stream"}


def loss_curves(sources: Sources) -> str | None:
    """Draws every trained model's loss, and gives the picture's address."""
    folder = sources.data / "curves"
    read = {path: pl.read_csv(path.read_bytes(), infer_schema_length=None) for path in sorted(folder.rglob("*.csv"))}
    curves = {path.relative_to(folder).with_suffix("").as_posix(): c for path, c in read.items() if c["epoch"][0]}
    if not curves:
        return None
    rows = math.ceil(len(curves) / _CURVES_IN_A_ROW)
    figure = Drawing(figsize=(11.5, 2.2 * rows), layout="constrained")
    for place, (name, curve) in enumerate(curves.items(), 1):
        axes = figure.add_subplot(rows, _CURVES_IN_A_ROW, place)
        axes.plot(curve["epoch"], curve["loss"], color="#0b62a4", marker="." if len(curve) < 30 else None)
        axes.set(title=name, xlabel="epoch")
        axes.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
        if "phase" in curve.columns:
            for phase, first, last in (
                curve.group_by("phase").agg(a=pl.min("epoch"), b=pl.max("epoch")).sort("phase").rows()
            ):
                axes.axvspan(first - 0.5, last + 0.5, color="#e69f00", alpha=0.25 if phase % 2 else 0.08, linewidth=0)
                axes.text(
                    (first + last) / 2, 0.97, f"{phase:g}", transform=axes.get_xaxis_transform(), ha="center", va="top"
                )
    return data_address(figure.png(), "png")


def similarity_maps(sources: Sources) -> str | None:
    """Draws how each stream's similarity follows that of each caption (PRISM's figure 5)."""
    return _for_each_stream(sources, "similarities", 3.3, _draw_similarities)


def trajectories(sources: Sources) -> str | None:
    """Draws the path of a take's videos in t-SNE (PRISM's figure 4)."""
    return _for_each_stream(sources, "trajectories", 4, _draw_trajectories)


def _for_each_stream(
    sources: Sources, name: str, height: float, draw: Callable[[Axes, pl.DataFrame], None]
) -> str | None:
    """One panel for each stream that has this table."""
    read = {title: sources.table(f"evaluation/retrieval/{name}/{model}") for model, title in _STREAMS.items()}
    tables = {title: table for title, table in read.items() if len(table)}
    if not tables:
        return None
    figure = Drawing(figsize=(11.5, height), layout="constrained")
    for axes, (title, table) in zip(figure.subplots(1, len(tables), squeeze=False)[0], tables.items(), strict=True):
        draw(axes, table)
        axes.set_title(title)
    return data_address(figure.png(), "png")


def _draw_similarities(axes: Axes, pairs: pl.DataFrame) -> None:
    places = [pairs[column].to_numpy() for column in ("variant_text", "invariant_text")]
    counts, across, up = np.histogram2d(places[0], places[1], _BINS)
    sums = np.histogram2d(places[0], places[1], (across, up), weights=pairs["video"].to_numpy())[0]
    axes.figure.colorbar(axes.pcolormesh(across, up, np.where(counts > 2, sums / counts.clip(min=1), np.nan).T))
    axes.set(xlabel="similarity of variant captions", ylabel="similarity of invariant captions")


def _draw_trajectories(axes: Axes, points: pl.DataFrame) -> None:
    for _, video in points.group_by("take", "camera", maintain_order=True):
        axes.plot(video["x"], video["y"], color="#999", linewidth=0.5, zorder=1)
    axes.scatter(points["x"], points["y"], c=points["phase"] % 10, cmap="tab10", vmin=0, vmax=9, s=14, zorder=2)
    axes.set(xticks=[], yticks=[])
