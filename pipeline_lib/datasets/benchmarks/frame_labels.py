"""The label and mapping files of action segmentation data sets."""

import re
import unicodedata
from pathlib import Path

import numpy as np

from pipeline_lib.datasets.text_files import read_text
from pipeline_lib.runtime.errors import InputError

UNLABELLED = ""

_MOST_FRAMES = 50_000_000
_SPAN = re.compile(r"(\d+)(?:\s*[-,;]\s*|\s+)(\d+)(?:\s*[,;]\s*|\s+)(\S.*)")
_WITH_ID = re.compile(r"(.+?) ?[,;] ?-?\d+$")  # a name, and a column of its ids
_ENTRY = re.compile(r"[\"']?(-?\d+)[\"']?(?:\s*[,;]\s*|\s+)(\S.*)")


def read_mapping(path: Path) -> dict[str, int]:
    """`<id> <name>` lines. Several names may share an id, and -1 is the background."""
    ids: dict[str, int] = {}
    for number, line in enumerate(_lines(path), 1):
        if not line:
            continue
        if not (entry := _ENTRY.fullmatch(line)):
            raise InputError(path, f"line {number} is {line[:40]!r}, not an id and a name", "Write it like `3 stir`.")
        if ids.setdefault(name := _bare(entry[2]), int(entry[1])) != int(entry[1]):
            raise InputError(path, f"line {number} gives {name!r} a second id", "Keep one of the two lines.")
    if not ids:
        raise InputError(path, "it holds no id and no name", "Copy it again, or remove it.")
    return ids


def read_frame_labels(path: Path) -> tuple[list[str], np.ndarray]:
    """The names, and each frame's position among them: from a name on each line, or `start end name` lines."""
    lines = _lines(path)
    filled = [number for number, line in enumerate(lines) if line]
    if not filled:
        raise InputError(path, "it holds no label", "Copy it again, or remove it.")
    if _SPAN.fullmatch(lines[filled[0]]):
        return _from_spans(path, [(number + 1, lines[number]) for number in filled])
    lines = lines[filled[0] : filled[-1] + 1]
    if len(lines) == 2 * len(filled) - 1 and not any(lines[1::2]):  # line ends that were converted twice
        lines = lines[::2]
    if len(lines) > len(filled):
        cause = f"line {filled[0] + lines.index('') + 1} is empty, which could be a frame or a slip"
        raise InputError(path, cause, "Remove the line, or give it a label (-1 is background).")
    places = {line: place for place, line in enumerate(dict.fromkeys(lines))}
    return list(map(_bare, places)), np.array([places[line] for line in lines])


def _lines(path: Path) -> list[str]:
    text = unicodedata.normalize("NFC", read_text(path)).replace("\N{ZERO WIDTH SPACE}", "").rstrip("\x1a")
    return [line.strip().rstrip(",;") for line in text.split("\n")]


def _bare(name: str) -> str:
    return " ".join(name.strip('"').split())


def _from_spans(path: Path, lines: list[tuple[int, str]]) -> tuple[list[str], np.ndarray]:
    """Reads `start end name` lines as a label for each frame.

    Frames count from 1 unless a span starts at 0. A span includes its end, unless the next ones start there.
    """
    spans = []
    for number, line in lines:
        if (span := _SPAN.fullmatch(line)) and int(span[2]) > _MOST_FRAMES:
            cause = f"line {number} is {line[:40]!r}, whose numbers are too large to be frames"
            raise InputError(path, cause, "If they are times, turn them into the numbers of the feature rows.")
        if not span or int(span[1]) > int(span[2]):
            cause = f"line {number} is {line[:40]!r}, not a first frame, a last frame and a name"
            raise InputError(path, cause, "Write it like `31 120 stir`.")
        spans.append((int(span[1]), int(span[2]), _bare(span[3])))
    if all(_WITH_ID.fullmatch(name) for _, _, name in spans):
        spans = [(start, end, _bare(_WITH_ID.sub(r"\1", name))) for start, end, name in spans]
    starts, ends = np.array([span[:2] for span in sorted(spans)]).T
    gaps = starts[1:] - ends[:-1]
    base = min(1, starts[0])
    inclusive = int((gaps == 0).sum() <= (gaps == 1).sum())
    names = [UNLABELLED, *dict.fromkeys(name for _, _, name in spans)]
    labels = np.zeros(ends.max() - base + inclusive, int)
    for start, end, name in sorted(spans):
        labels[start - base : end - base + inclusive] = names.index(name)
    return names, labels
