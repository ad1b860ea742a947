"""Atomic writes, and names that are safe to use in a path."""

import json
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

LEFT_OUT = "left_out.txt"


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yields a temporary name beside `path`, which replaces `path` if the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, content: Any) -> None:
    with atomic_path(path) as partial:
        partial.write_text(json.dumps(content, indent=2, ensure_ascii=False) + "\n", "utf-8", newline="\n")


def mark_left_out(folder: Path, reason: str) -> None:
    """For an output folder with nothing to hold. DVC needs it to exist, and warns on every run if it is empty."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / LEFT_OUT).write_text(reason + "\n", encoding="utf-8")


def is_plain_name(name: str) -> bool:
    """Whether `name` is one visible path component, so that joining it to a folder stays in the folder."""
    return (
        bool(name)
        and not name.startswith(".")
        and not any(mark in "/\\" or ord(mark) < 32 or 0xD800 <= ord(mark) <= 0xDFFF for mark in name)
        and Path(name).name == name
    )
