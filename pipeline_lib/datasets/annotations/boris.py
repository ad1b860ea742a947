"""BORIS: its exports of aggregated and of tabular events are read, and a project and such an export are written."""

import datetime
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pipeline_lib.datasets.annotations.sheets import Player, Sheet, Span
from pipeline_lib.datasets.catalog import Catalog
from pipeline_lib.datasets.take_tables import read_table
from pipeline_lib.datasets.typed_tables import NoHeaderError, Row
from pipeline_lib.runtime.errors import InputError
from pipeline_lib.runtime.progress import counted
from pipeline_lib.video.probe import estimate_seconds, frame_rate

COLUMNS = (
    "Observation id",
    "Media file name",
    "Subject",
    "Behavior",
    "Behavior type",
    "Start (s)",
    "Stop (s)",
    "Comment start",
)

_MEDIA = ("media_file_name", "media_file_path", "media_file")
_OPTIONAL = (
    "observation_id",
    "subject",
    "behavior_type",
    "status",
    "comment",
    "comment_start",
    "time_offset_s",
    *_MEDIA,
)


def read_boris(
    root: Path, path: Path, subjects: Sequence[str], catalog: Catalog, notes: list[tuple[str, str]]
) -> list[Sheet]:
    """A sheet for each observation, with its state events. It raises `NoHeaderError` for any other table."""
    try:
        table = read_table(
            root, path, "boris", ["behavior", "start", "stop_s"], _OPTIONAL, catalog, {"start": "Start (s)"}
        )
    except NoHeaderError:
        table = read_table(root, path, "boris", ["behavior", "time"], _OPTIONAL, catalog)
    titles = {cells[0].strip('"'): cells[1].strip('"') for cells in table.titles if len(cells) > 1}  # before version 8
    sheets: dict[str, Sheet] = {}
    begun: dict[tuple[str, ...], Row] = {}
    points = 0

    def seconds(row: Row, column: str) -> float:
        shift = row["time_offset_s"] or titles.get("Time offset (s)") or "0"
        return row.seconds(column) - Row(path, row.line, {"the time offset": shift}, row.decimal_marks).seconds(
            "the time offset"
        )

    for row in (row for row in table.rows if not subjects or row["subject"] in subjects):
        name = row["observation_id"] or titles.get("Observation id", "")
        sheet = sheets.setdefault(name, Sheet([name, path.stem], next(filter(None, map(row.__getitem__, _MEDIA)), "")))
        kind, key = (row["status"] or row["behavior_type"]).upper(), (name, row["subject"], row["behavior"])
        try:
            if kind == "POINT":
                points += 1
            elif "stop_s" in row.cells:
                span = Span(seconds(row, "start"), seconds(row, "stop_s"), row["behavior"], row["comment_start"])
                sheet.spans.append(span)
            elif kind == "START" and key not in begun:
                begun[key] = row
            elif kind == "STOP" and (first := begun.pop(key, None)):
                sheet.spans.append(
                    Span(seconds(first, "time"), seconds(row, "time"), row["behavior"], first["comment"])
                )
            else:
                raise row.fault(f"{row['behavior']!r} is not paired", "Pair its START and STOP in BORIS.")
        except InputError as error:
            notes.append((f"{error.cause}, so the step is left out", error.remedy))
    for row in begun.values():
        notes.append((f"line {row.line}: {row['behavior']!r} never stops, so it is left out", "Stop it in BORIS."))
    if points:
        notes.append((f"{counted(points, 'point event')} went unused", "Only a state event can be a step."))
    if len(everyone := sorted({row["subject"] for row in table.rows})) > 1 and not set(subjects) & set(everyone):
        notes.append((f"it has the subjects {everyone}", "To read only some, name them in dataset.steps.tiers."))
    return list(sheets.values())


def export_rows(takes: Mapping[str, tuple[list[Span], list[Player]]]) -> list[tuple]:
    """The rows of an export of aggregated events, under COLUMNS."""
    return [
        (
            take,
            str(player.files[0]) if player else "",
            "No focal subject",
            span.label,
            "STATE",
            start,
            end,
            span.description,
        )
        for take, (spans, players) in takes.items()
        for player in [_played(players)]
        for span in spans
        for start, end in [_times(span, player)]
    ]


def project(takes: Mapping[str, tuple[list[Span], list[Player]]], labels: Sequence[str]) -> dict[str, Any]:
    """A project in BORIS's format 7.0, with an observation for each take."""
    now = datetime.datetime.now().isoformat(timespec="seconds")
    plain = dict.fromkeys(["key", "description", "category", "excluded", "coding map"], "")
    observations = {}
    for take, (spans, players) in takes.items():
        player = _played(players)
        files = {str(file): file for file in player.files} if player else {}
        events = []
        for span in spans:
            start, end = _times(span, player)
            events += [[start, "", span.label, "", span.description or ""], [end, "", span.label, "", ""]]
        facts = {
            "length": {name: estimate_seconds(file) for name, file in files.items()},
            "fps": {name: frame_rate(file) for name, file in files.items()},
            "hasVideo": dict.fromkeys(files, True),
            "hasAudio": dict.fromkeys(files, False),
            "offset": {"1": 0.0},
        }
        observations[take] = {
            "type": "MEDIA" if files else "LIVE",
            "file": {str(number): list(files) * (number == 1) for number in range(1, 9)} if files else [],
            "date": now,
            "description": "",
            "time offset": 0.0,
            "events": events,
            "independent_variables": {},
            "visualize_spectrogram": False,
            "close_behaviors_between_videos": False,
            "media_info": facts,
        }
    return {
        "project_format_version": "7.0",
        "project_name": "steps",
        "project_date": now,
        "project_description": "Steps that a model found.",
        "time_format": "s",
        "behaviors_conf": {
            str(number): plain | {"type": "State event", "code": label, "modifiers": {}}
            for number, label in enumerate(labels)
        },
        "observations": observations,
        "behavioral_categories": [],
    } | {name: {} for name in ("subjects_conf", "independent_variables", "coding_map", "converters")}


def _played(players: list[Player]) -> Player | None:
    return players[0] if players else None


def _times(span: Span, player: Player | None) -> tuple[float, float]:
    """On the played video's clock."""
    lead = player.lead if player else 0
    return round(span.start + lead, 3), round(span.end + lead, 3)
