"""`crossview ground`: when each named step happens in one video, or in several of one take."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl

from pipeline_lib.api.defaults import Defaults
from pipeline_lib.api.videos import VideoReader, cameras, view_of_file
from pipeline_lib.evaluation.verdicts import warn_if_beaten
from pipeline_lib.language.text_vectors import embed_like
from pipeline_lib.methods.grounding.decoding import all_spans
from pipeline_lib.runtime.devices import choose_device
from pipeline_lib.runtime.errors import InputError
from pipeline_lib.storage.store import scratch_store
from pipeline_lib.tasks.alignment.model import Projection
from pipeline_lib.tasks.grounding.fusion import fuse
from pipeline_lib.tasks.grounding.model import Grounder

_COLUMNS = {"text": pl.String, "start_seconds": pl.Float64, "end_seconds": pl.Float64, "confidence": pl.Float64}


def ground(
    video: Path | str,
    texts: Sequence[str] | str,
    model: Path | str,
    *,
    with_videos: Sequence[Path | str] | Path | str = (),
    ego: bool = False,
    device: str | None = None,
) -> pl.DataFrame:
    """Finds any number of spans for each text, in order of time. `model` is a dense grounding model's folder.

    `with_videos` are further cameras that start at the same instant. `ego` is about `video` alone.
    """
    folder = Path(model)
    machine = Defaults().machine(device)
    paths = cameras(video, with_videos)
    seconds = max(view_of_file(path, machine).seconds for path in paths)
    texts = list(dict.fromkeys([texts] if isinstance(texts, str) else texts))
    if not texts or not all(text.strip() for text in texts):
        raise InputError("texts", "there is nothing to look for in an empty one", "Name each step in a few words.")
    grounder = Grounder.load(folder).to(choose_device(machine.device))
    projection = Projection.load(folder / "align").to(grounder.device)
    if not grounder.network.scores_rows:
        cause = "the paper's model gives exactly one span in each chunk, and cannot search a whole video"
        raise InputError(folder, cause, "Use data/models/grounding/dense.")
    warn_if_beaten(folder)
    with scratch_store() as store:
        reader = VideoReader.like(projection.recipes["features"], folder / "align", machine, store)
        queries = projection.project_text(embed_like(texts, projection.recipes["text"], folder, machine))
        views = [
            projection.project_video(reader.rows(view), is_ego=ego and not number)
            for number, view in enumerate(reader.all(paths))
        ]
    features = fuse([(0, view) for view in views], max(map(len, views))) if len(views) > 1 else views[0]
    rate = reader.rows_per_second
    spans = [
        (text, round(start / rate, 3), round(min(end / rate, seconds), 3), round(confidence, 3))
        for text, curve in zip(texts, grounder.probabilities(features, queries), strict=True)
        for start, end, confidence in all_spans(curve, rate)
    ]
    return pl.DataFrame(spans, _COLUMNS, orient="row").sort("start_seconds", maintain_order=True)
