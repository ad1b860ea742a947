"""Finding files, takes and cameras by name, however it was written: `cam_01`, `Cam1`, `cam01.mp4`."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from pipeline_lib.runtime.errors import InputError

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mts", ".m2ts", ".ts"}
    | {".mpg", ".mpeg", ".wmv", ".flv", ".ogv", ".3gp", ".mxf"}
)


def name_parts(name: str) -> tuple[str, ...]:
    """Words and numbers, without case, punctuation or leading zeros: `Cam_01` is `("cam", "1")`."""
    stem, dot, suffix = unicodedata.normalize("NFC", name).rpartition(".")
    bare = stem if dot and f".{suffix.lower()}" in VIDEO_SUFFIXES else stem + dot + suffix
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", bare)
    return tuple(part.lstrip("0") or "0" for part in re.findall(r"\d+|[^\W\d_]+", spaced.casefold()))


def loose_name(name: str) -> str:
    """Equal for two spellings of one name. Numbers stay apart, so that `1_11` is not `11_1`."""
    return "".join(f"<{part}>" if part.isdigit() else part for part in name_parts(name)) or name


class NameFinder:
    """Finds the name that a table means among those on disk."""

    def __init__(self, names: Iterable[str]) -> None:
        self._exact = {unicodedata.normalize("NFC", name): name for name in names}
        self._loose = defaultdict(list)
        for name in self._exact.values():
            self._loose[loose_name(name)].append(name)

    def find(self, written: str, where: object) -> str | None:
        """The name that was meant, or None. One that could be read in two ways is an error."""
        if exact := self._exact.get(unicodedata.normalize("NFC", written)):
            return exact
        if "/" in written.rstrip("/") or "\\" in written.rstrip("\\"):
            return None  # a path is not another spelling of its last part
        candidates = self._loose.get(loose_name(written), [])
        if len(candidates) > 1:
            cause = f"{written!r} could mean {' or '.join(sorted(candidates))}"
            raise InputError(str(where), cause, "Write the name exactly.")
        return candidates[0] if candidates else None


def visible_files(folder: Path) -> list[Path]:
    """Lists the files under a folder, less the litter of archives and file managers."""
    return sorted(
        path
        for path in _every_file(folder)
        if path.is_file()
        and not any(part.startswith((".", "__MACOSX", "~$")) for part in path.relative_to(folder).parts)
        and path.name.casefold() not in ("thumbs.db", "desktop.ini")
    )


def _every_file(folder: Path) -> Iterator[Path]:
    """Walks a folder, and through links too, which is how large data sets are often put together."""
    met = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        if (real := Path(parent).resolve()) in met:
            folders.clear()
        else:
            met.add(real)
            yield from (Path(parent, name) for name in names)


def child(folder: Path, name: str) -> Path | None:
    """The entry of a folder that has this name, however it is spelt: `groundTruth`, `ground_truth`."""
    return next((path for path in sorted(folder.iterdir()) if loose_name(path.name) == loose_name(name)), None)
