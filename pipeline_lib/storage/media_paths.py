"""The path of a view that is not one whole file: `a.mp4#t=12,30.5` is a span, and `a.mp4#then=b.mp4` is two in a row.

Such a path stands wherever a video's does, in the table of views too.
"""

import os
import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

_SPAN = re.compile(r"(.+)#t=(\d+(?:\.\d+)?),(\d+(?:\.\d+)?)")
_THEN = "#then="


class Media(NamedTuple):
    files: list[Path]
    span: tuple[float, float] | None = None
    """The start and the end within the one file, in seconds."""


def span_path(file: str, start: float, end: float) -> str:
    return f"{file}#t={start:.6f},{end:.6f}"


def joined_path(files: Sequence[str]) -> str:
    """The files must be in one folder."""
    return _THEN.join([files[0], *(PurePosixPath(file).name for file in files[1:])])


def media_of(path: Path) -> Media:
    """What a view's path stands for. A file that has such a name is itself."""
    if "#t" not in path.name or os.path.isfile(path):  # noqa: PTH113, as `Path.is_file` fails on a long name
        return Media([path])
    if span := _SPAN.fullmatch(path.name):
        return Media([path.with_name(span[1])], (float(span[2]), float(span[3])))
    return Media([path.parent / name for name in path.name.split(_THEN)])


def container_suffix(path: str) -> str:
    """Such as `.mp4`."""
    span = _SPAN.fullmatch(path)
    return "." + (span[1] if span else path).rpartition(".")[2].lower()
