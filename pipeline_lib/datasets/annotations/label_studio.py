"""Label Studio's JSON: timeline labels on video, which count frames from 1, and labels on audio, in seconds."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote
from xml.sax.saxutils import quoteattr

from pipeline_lib.datasets.annotations.sheets import Player, Sheet, Span
from pipeline_lib.datasets.text_files import SAVE_AS_UTF8, read_text
from pipeline_lib.runtime.errors import InputError
from pipeline_lib.runtime.progress import counted
from pipeline_lib.video.probe import frame_rate

_MEDIA = ("video", "video_url", "audio", "url")
_RATE_WITHOUT_VIDEO = 24.0


def read_label_studio(path: Path, notes: list[tuple[str, str]]) -> list[Sheet]:
    """A sheet for each task, from its latest annotation. Predictions count only in a file with no annotation at all."""
    doubts: list[str] = []
    remedy = "Export it from Label Studio as JSON, not as JSON-MIN."
    try:
        loaded = json.loads(read_text(path, doubts))
        tasks = loaded if isinstance(loaded, list) else [loaded]
        details = [task["data"] for task in tasks]
        done = [[each for each in task.get("annotations", []) if not each.get("was_cancelled")] for task in tasks]
        if not any(done) and any(done := [task.get("predictions", []) for task in tasks]):
            notes.append(("it has no annotations, so a model's predictions are taken as labels", "Check them first."))
        if several := sum(len(each) > 1 for each in done):
            notes.append((f"{counted(several, 'task')} had several annotations, and the latest counts", "Keep one."))
        sheets = [_sheet(data, own, notes) for data, own in zip(details, done, strict=True) if own]
    except (AttributeError, LookupError, TypeError, ValueError, ZeroDivisionError) as error:
        raise InputError(path, f"it is no export of Label Studio ({type(error).__name__}: {error})", remedy) from error
    notes += [(doubt, SAVE_AS_UTF8) for doubt in doubts]
    return sheets


def _sheet(data: dict[str, Any], annotations: list[dict[str, Any]], notes: list[tuple[str, str]]) -> Sheet:
    sheet = Sheet([str(data.get("take", ""))], next((str(data[key]) for key in (*_MEDIA, *data) if key in data), ""))
    rate = float(data.get("fps") or 0)
    results = max(reversed(annotations), key=lambda each: each.get("updated_at") or "")["result"]
    for result in results:
        value, meta = result["value"], result.get("meta") or {}
        description = " ".join(meta.get("text") or []) or None
        if "timelinelabels" in value:
            sheet.is_in_frames = not rate
            for each in value["ranges"]:
                start, end = (each["start"] - 1) / (rate or 1), each["end"] / (rate or 1)
                if rate and "seconds" in meta and _frames(meta["seconds"], rate) == each:
                    start, end = map(float, meta["seconds"])
                sheet.spans += [Span(start, end, str(label), description) for label in value["timelinelabels"] or [""]]
        elif {"labels", "start", "end"} <= value.keys() and "text" not in value:
            sheet.spans += [
                Span(float(value["start"]), float(value["end"]), str(label), description) for label in value["labels"]
            ]
        else:
            notes.append((f"its results of the type {result.get('type')} are not used", "Only spans can be steps."))
    return sheet


def _frames(seconds: Sequence[float], rate: float) -> dict[str, int]:
    start, end = seconds
    first = max(1, round(start * rate) + 1)
    return {"start": first, "end": max(first, round(end * rate))}


def tasks_of(root: Path, takes: Mapping[str, tuple[list[Span], list[Player]]]) -> list[dict[str, Any]]:
    """A task for each take, with its spans as a prediction. Each keeps its exact times for as long as it is not moved.

    Videos are given as Label Studio's local files, under a document root that is the data set's parent folder.
    """
    tasks = []
    for take, (spans, players) in takes.items():
        file, lead = (players[0].files[0], players[0].lead) if players else (None, 0)
        rate = frame_rate(file) if file else _RATE_WITHOUT_VIDEO
        results = []
        for number, span in enumerate(spans):
            seconds = [round(span.start + lead, 6), round(span.end + lead, 6)]
            results.append(
                {"id": f"step{number}", "from_name": "steps", "to_name": "video", "type": "timelinelabels"}
                | {"value": {"ranges": [_frames(seconds, rate)], "timelinelabels": [span.label]}}
                | {
                    "meta": {"seconds": seconds, "text": list(filter(None, [span.description]))},
                    "score": span.confidence,
                }
            )
        within = file.relative_to(root.absolute().parent).as_posix() if file else ""
        data = {"video": f"/data/local-files/?d={quote(within)}", "take": take, "fps": rate}
        tasks.append({"data": data, "predictions": [{"model_version": "crossview", "result": results}]})
    return tasks


def interface(labels: Sequence[str]) -> str:
    """The labelling configuration that those tasks need."""
    choices = "".join(f"    <Label value={quoteattr(label)}/>\n" for label in labels)
    return (
        f'<View>\n  <TimelineLabels name="steps" toName="video">\n{choices}  </TimelineLabels>\n'
        '  <Video name="video" value="$video" frameRate="$fps"/>\n</View>\n'
    )
