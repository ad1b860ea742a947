"""An episode's steps, by whichever of LeRobot's conventions for subtasks it follows."""

import itertools
from collections import defaultdict
from typing import Any

import pyarrow.compute as pc
import pyarrow.parquet as pq

from pipeline_lib.datasets.catalog import Catalog, Step
from pipeline_lib.datasets.lerobot.metadata import DOWNLOAD_AGAIN, Episode, Metadata, documented, take_name
from pipeline_lib.datasets.typed_tables import tidy

LANGUAGE, INDEX = "language_persistent", "subtask_index"

Spans = list[tuple[float, float, str]]


def read_subtasks(meta: Metadata, episodes: list[Episode], catalog: Catalog) -> list[Step]:
    """From the language column, else the index of each frame, else the episode's lists, else a task that changes."""
    by_file = defaultdict(list)
    for episode in episodes:
        by_file[meta.data_file(episode)].append(episode)
    names = meta.texts("subtask") if INDEX in meta.features else {}
    tasks = meta.texts("task") if any(len(each.get("tasks") or []) > 1 for each in episodes) else {}
    steps = []
    for file, own in by_file.items():
        frames = _frames(meta, file, catalog) if names or tasks or LANGUAGE in meta.features else {}
        for episode in own:
            columns = frames.get(episode["episode_index"], {})
            listed = _from_lists(episode)
            changes = _runs(columns.get("task_index", []), tasks, meta.fps)
            spans = (
                _from_language(columns.get(LANGUAGE) or [], episode["length"] / meta.fps, listed, meta.fps)
                or _runs(columns.get(INDEX, []), names, meta.fps)
                or listed
                or changes * (len(changes) > 1)
            )
            steps += [
                Step(
                    take=take_name(episode), start_seconds=round(start, 6), end_seconds=round(end, 6), label=tidy(label)
                )
                for start, end, label in spans
                if tidy(label)
            ]
    return steps


def _frames(meta: Metadata, file: str, catalog: Catalog) -> dict[int, dict[str, Any]]:
    """For each episode in a table of frames: its indices in order, and the language list that every frame repeats."""
    if not (path := meta.root / file).is_file():
        catalog.report("it is missing, so the subtasks in it are not read", DOWNLOAD_AGAIN, path=file)
        return {}
    found: dict[int, dict[str, Any]] = defaultdict(dict)
    with documented(path):
        present = pq.read_schema(path).names
        indices = [name for name in (INDEX, "task_index") if name in present]
        table = pq.read_table(path, columns=["episode_index", "frame_index", *indices]).sort_by("frame_index")
        for row in (
            table.group_by("episode_index", use_threads=False)
            .aggregate([(name, "list") for name in indices])
            .to_pylist()
        ):
            found[row["episode_index"]] = {name: row[f"{name}_list"] for name in indices}
        if LANGUAGE in present:
            for batch in pq.ParquetFile(path).iter_batches(4096, columns=["episode_index", "frame_index", LANGUAGE]):
                for row in batch.filter(pc.equal(batch["frame_index"], 0)).to_pylist():
                    found[row["episode_index"]][LANGUAGE] = row[LANGUAGE]
    return found


def _from_language(entries: list[dict[str, Any]], seconds: float, listed: Spans, fps: float) -> Spans:
    """Such a subtask has no end, and lasts until the next. Where the episode's lists have it too, they give its end."""
    starts = sorted(
        (round(each["timestamp"] * fps), each["content"] or "") for each in entries if each["style"] == "subtask"
    )
    ends = {(round(start * fps), label): end for start, end, label in listed}
    following = [frame / fps for frame, _ in starts[1:]] + [seconds]
    return [
        (frame / fps, min(end, ends.get((frame, label), end)), label)
        for (frame, label), end in zip(starts, following, strict=False)
    ]


def _runs(indices: list[int | None], names: dict[int, str], fps: float) -> Spans:
    """A span for each run of one index. A negative or missing one is no step."""
    spans, frame = [], 0
    for index, run in itertools.groupby(indices if names else []):
        start, frame = frame, frame + len(list(run))
        if index is not None and index >= 0:
            spans.append((start / fps, frame / fps, names[index]))
    return spans


def _from_lists(episode: Episode) -> Spans:
    """The fine subtasks, or else the coarse ones. A lone one called `task` is a placeholder."""
    for prefix in ("dense_", "sparse_", ""):
        if (names := episode.get(f"{prefix}subtask_names")) and names != ["task"]:
            times = episode[f"{prefix}subtask_start_times"], episode[f"{prefix}subtask_end_times"]
            return list(zip(*times, names, strict=True))
    return []
