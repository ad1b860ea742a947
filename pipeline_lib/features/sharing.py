"""Between the store and DVC's outputs, which are what `dvc push` and `dvc pull` carry."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from pipeline_lib.datasets.catalog import View
from pipeline_lib.features.tokens import TokenSource
from pipeline_lib.runtime.errors import InputError
from pipeline_lib.runtime.progress import log, sized
from pipeline_lib.storage.files import link_or_copy
from pipeline_lib.storage.schemas import SHARDS
from pipeline_lib.storage.shards import INDEX_NAME, extent, open_shard, shard_name
from pipeline_lib.storage.store import Store, is_intact, is_key
from pipeline_lib.storage.tables import read_rows, write_table


def share_patches(tokens: TokenSource, views: Sequence[View], out: Path) -> None:
    """Writes `out/<take>/<camera>.npz`, with a row for each frame, and their index."""
    paths = tokens.keep(views)
    rows = list[dict]()
    size = sized(sum(path.stat().st_size for path in paths))
    log.info("Patch tokens: %s, for `dvc push`. With share_patches: false they stay in the store alone.", size)
    for view, path in zip(views, paths, strict=True):
        name = shard_name(view.take, view.camera)
        (frames, dim) = open_shard(path).shape
        link_or_copy(path, out / name, link=tokens.machine.link_outputs)
        length = extent(frames, tokens.frames_per_second)
        rows.append(vars(view) | length | {"path": name, "dim": dim, "key": path.stem, "notes": []})
    write_table(out / INDEX_NAME, rows, SHARDS)


def refill_shards(store: Store, kind: str, out: Path, *, link: bool) -> int:
    """Gives the store the shards under `out` that it lacks, as after `dvc pull`. Returns how many."""
    added = 0
    with contextlib.suppress(InputError):  # there is no such output yet
        for row in read_rows(out / INDEX_NAME, SHARDS):
            shard = out / shard_name(row["take"], row["camera"])
            if not is_key(row["key"]) or (path := store.path(kind, row["key"], ".npz")).exists():
                continue
            if is_intact(shard):
                if row["notes"]:
                    store.put_json(kind, row["key"], row["notes"])
                with store.adding(path) as partial:
                    link_or_copy(shard.resolve(), partial, link=link)
                added += 1
    return added
