"""Digests and lengths of the data set's files, remembered until a file changes."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pipeline_lib.datasets.catalog import Catalog, View
from pipeline_lib.datasets.feature_files import FEATURE_SUFFIXES, load_matrix
from pipeline_lib.runtime.digests import quick_digest
from pipeline_lib.runtime.errors import InputError
from pipeline_lib.runtime.machine import MachineSettings
from pipeline_lib.runtime.progress import progress
from pipeline_lib.runtime.workers import Done, Failed, run_in_workers
from pipeline_lib.storage.files import atomic_path
from pipeline_lib.storage.media_paths import media_of
from pipeline_lib.storage.store import Store, code_version, key_of

_WHOLE_FILE_BYTES = 32 << 20  # for poses, where an edit of one number keeps the size
_CODE = (
    *(f"pipeline_lib.video.{name}" for name in ("probe", "container", "timeline")),
    "pipeline_lib.runtime.digests",
    "pipeline_lib.storage.media_paths",
    __name__,
)


def measure_files(root: Path, catalog: Catalog, machine: MachineSettings, store: Store, *, quick: bool = False) -> None:
    """Fills in digests and lengths. A view that cannot be read is taken out, and becomes a problem.

    A file of features is digested whole, so that any edit is noticed. `quick` is for callers that keep no features.
    """
    wanted = {file.path: False for file in catalog.pose_files} | {view.path: True for view in catalog.views}
    facts = _facts(root, wanted, machine, store, quick)
    for file in catalog.pose_files:
        fact = facts[file.path]
        file.digest = "unreadable" if isinstance(fact, Failed) else fact["digest"]
    readable = []
    for view in catalog.views:
        fact = facts[view.path]
        if isinstance(fact, Failed):
            catalog.report(fact.cause, fact.remedy, view.take, view.camera, view.path)
            catalog.unreadable_views += 1
            continue
        view.digest = fact["digest"]
        for note in fact.get("notes", ()):
            catalog.report(note, "If that is not right, convert it with ffmpeg.", view.take, view.camera, view.path)
        view.seconds = fact["seconds"] if "seconds" in fact else _feature_seconds(view, fact["rows"], catalog)
        readable.append(view)
    catalog.views = readable


def _feature_seconds(view: View, rows: int, catalog: Catalog) -> float:
    """The length that the metadata states, if the rows bear it out; else what the rows cover."""
    assert view.rows_per_second and view.first_row_seconds is not None
    # The last row's middle is as far from the end as the first row's is from the start.
    margin = max(view.first_row_seconds, 0.5 / view.rows_per_second)
    covered = view.first_row_seconds + (rows - 1) / view.rows_per_second + margin
    if view.seconds and abs(view.seconds - covered) <= max(1.0, 1 / view.rows_per_second):
        return view.seconds
    if view.seconds:
        problem = f"its {rows} rows cover {covered:.1f} s, but the take lasts {view.seconds:.1f} s"
        catalog.report(
            problem, "Check the file, and dataset.features.rows_per_second.", view.take, view.camera, view.path
        )
    return covered


def _facts(root: Path, wanted: dict[str, bool], machine: MachineSettings, store: Store, quick: bool) -> dict[str, Any]:
    memory = store.path("headers", key_of(str(root.resolve()), code_version(*_CODE), quick), ".json")
    try:
        known = json.loads(memory.read_bytes())
    except (OSError, ValueError):
        known = {}
    stamps = {name: _stamp(root / name) for name in wanted}
    facts = {name: known[name] for name in wanted if name in known and known[name]["stamp"] == stamps[name]}
    names = [name for name in wanted if name not in facts]
    if not names:
        return facts
    jobs = [(root / name, wanted[name], quick) for name in names]
    events = run_in_workers(_measure, jobs, workers=machine.worker_count, stall_seconds=machine.stall_seconds)
    try:
        with progress("Reading headers", len(jobs)) as advance:
            for index, item in events:
                name = names[index]
                if isinstance(item, dict):
                    known[name] = item = item | {"stamp": stamps[name]}
                if not isinstance(item, Done):
                    facts[name] = item
                    advance(1)
    finally:
        with atomic_path(memory) as partial:
            partial.write_text(json.dumps(known), encoding="utf-8")
    return facts


def _stamp(path: Path) -> list[int] | None:
    """The size and the times by which a change to a file is noticed."""
    try:
        found = [file.stat() for file in media_of(path).files]
    except OSError:
        return None
    return [number for each in found for number in (each.st_size, each.st_mtime_ns, each.st_ctime_ns)]


def _measure(job: tuple[Path, bool, bool]) -> Iterator[dict[str, Any]]:
    """A worker's job: a file's digest, and its length if it is a view."""
    from pipeline_lib.video.probe import probe

    path, is_view, quick = job
    for file in media_of(path).files:
        if not file.is_file():
            raise InputError(file, "it is a broken link, or not an ordinary file", "Replace it with the file itself.")
    if not is_view:
        yield {"digest": quick_digest(path, whole_up_to_bytes=_WHOLE_FILE_BYTES)}
    elif path.suffix.lower() in FEATURE_SUFFIXES:
        rows = len(load_matrix(path))
        yield {"rows": rows, "digest": quick_digest(path, whole_up_to_bytes=0 if quick else path.stat().st_size)}
    else:
        yield vars(probe(path))
