"""What all editors' files come to: for each recording, some spans on the clock of a video."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from pipeline_lib.datasets.catalog import View
from pipeline_lib.storage.media_paths import media_of


class Span(NamedTuple):
    start: float
    end: float
    label: str
    description: str | None = None
    confidence: float | None = None


@dataclass
class Sheet:
    """One recording's spans, as an editor's file has them."""

    names: list[str]
    """What its take may be called, the likeliest first."""

    media: str = ""
    """The path or address of the video whose time the spans are in."""

    spans: list[Span] = field(default_factory=list)
    is_in_frames: bool = False
    """Whether the spans count frames at a rate that the file does not state."""


@dataclass(frozen=True)
class Player:
    """A view, as an editor can play it."""

    files: list[Path]
    """Absolute, and in a row."""

    lead: float
    """The second of the first file at which the take starts. It is negative for a camera that started late."""


def players(root: Path, views: list[View]) -> list[Player]:
    """A take's videos, first those that show its start."""
    found = []
    for view in views:
        files, span = media_of((root / view.path).absolute())
        if not view.rows_per_second:
            found.append(Player(files, (span[0] if span else 0) - view.offset_seconds))
    return sorted(found, key=lambda player: max(0, -player.lead))
