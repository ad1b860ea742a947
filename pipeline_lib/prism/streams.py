"""Both streams of every view, row by row, as shards like the backbone's."""

from pathlib import Path
from typing import Any

from pipeline_lib.datasets.catalog import View
from pipeline_lib.features.tokens import TokenSource
from pipeline_lib.prism.model import Prism
from pipeline_lib.prism.networks import INVARIANT, VARIANT
from pipeline_lib.runtime.progress import progress
from pipeline_lib.storage.files import write_json
from pipeline_lib.storage.schemas import SHARDS
from pipeline_lib.storage.shards import INDEX_NAME, RECIPE_NAME, extent, shard_name, write_shard
from pipeline_lib.storage.tables import write_table
from pipeline_lib.training.model_folder import model_digest

STREAMS = {"invariant": INVARIANT, "variant": VARIANT}


def write_streams(model: Prism, model_folder: Path, views: list[View], tokens: TokenSource, out: Path) -> None:
    rows, width = list[dict[str, Any]](), model.settings.width
    with progress("Encoding views", len(views)) as advance:
        for view, frames in tokens.each(views):
            encoded, name = model.rows(frames), shard_name(view.take, view.camera)
            for stream, place in STREAMS.items():
                write_shard(out / stream / name, encoded[:, place])
            rows.append(vars(view) | extent(len(encoded), model.rows_per_second) | {"path": name, "dim": width})
            advance(1)
    order = {(view.take, view.camera): place for place, view in enumerate(views)}
    rows.sort(key=lambda row: order[row["take"], row["camera"]])
    made_by = {"prism": model_digest(model_folder), "dim": width, "captions": model.recipes.get("captions", {})}
    for stream in STREAMS:
        write_table(out / stream / INDEX_NAME, rows, SHARDS)
        write_json(out / stream / RECIPE_NAME, model.recipes["features"] | made_by | {"stream": stream})
