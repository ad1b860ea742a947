"""Finding files in a folder as people have it, among the litter of archives and file managers."""

import os
from collections.abc import Iterator
from pathlib import Path

from pipeline_lib.datasets.names import loose_name


def visible_files(folder: Path) -> list[Path]:
    return sorted(
        path
        for path in _every_file(folder)
        if path.is_file()
        and not any(part.startswith((".", "__MACOSX", "~$")) for part in path.relative_to(folder).parts)
        and path.name.casefold() not in ("thumbs.db", "desktop.ini")
    )


def _every_file(folder: Path) -> Iterator[Path]:
    """Through links too, which is how large data sets are often put together."""
    met = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        if (real := Path(parent).resolve()) in met:
            folders.clear()
        else:
            met.add(real)
            yield from (Path(parent, name) for name in names)


def child(folder: Path, name: str) -> Path | None:
    """However it is spelt: `groundTruth`, `ground_truth`."""
    return next((path for path in sorted(folder.iterdir()) if loose_name(path.name) == loose_name(name)), None)
