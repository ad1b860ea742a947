"""A LeRobot data set's `meta/` folder, and the paths that its templates give."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from pipeline_lib.datasets.text_files import read_text
from pipeline_lib.runtime.errors import InputError

DOWNLOAD_AGAIN = "Download the data set's meta and data folders again."

Episode = dict[str, Any]


@contextmanager
def documented(path: Path) -> Iterator[None]:
    """Turns whatever a damaged or unusual file leads to into one line that names it."""
    try:
        yield
    except (AttributeError, LookupError, TypeError, ValueError, ZeroDivisionError, OSError, pa.ArrowException) as error:
        cause = f"it is not as LeRobot writes it ({type(error).__name__}: {error})"
        raise InputError(path, cause, DOWNLOAD_AGAIN) from error


def take_name(episode: Episode) -> str:
    return f"episode_{episode['episode_index']:06d}"


class Metadata:
    def __init__(self, root: Path) -> None:
        self.root = root
        with documented(path := root / "meta/info.json"):
            self.info: dict[str, Any] = json.loads(read_text(path))
            self.version = str(self.info["codebase_version"])
            self.fps = float(self.info["fps"])
            self.features: dict[str, dict[str, Any]] = dict(self.info["features"])
        if not self.version.startswith(("v2.", "v3.")):
            raise InputError(
                path, f"its format is {self.version}, not v2.1 or v3.0", "Convert it with LeRobot's script."
            )
        self.shares_files = self.version.startswith("v3.")

    @cached_property
    def episode_files(self) -> list[Path]:
        return sorted((self.root / "meta/episodes").glob("*/[!.]*.parquet"))

    @cached_property
    def episodes(self) -> list[Episode]:
        """Each episode's row, without its statistics."""
        if not self.shares_files:
            return self._lines("episodes")
        if not self.episode_files:
            raise InputError(self.root / "meta/episodes", "it lists no episode", DOWNLOAD_AGAIN)
        rows = []
        for path in self.episode_files:
            with documented(path):
                names = [name for name in pq.read_schema(path).names if not name.startswith("stats/")]
                rows += pq.read_table(path, columns=names).to_pylist()
        return rows

    def texts(self, kind: str) -> dict[int, str]:
        """The text of each `task` or `subtask`, by its index."""
        if not (path := self.root / f"meta/{kind}s.parquet").is_file():
            return {row[f"{kind}_index"]: row[kind] for row in self._lines(f"{kind}s")}
        with documented(path):
            table = pq.read_table(path)
            return dict(enumerate(table[kind if kind in table.column_names else "__index_level_0__"].to_pylist()))

    def video_file(self, episode: Episode, key: str) -> str:
        return self._filled("video_path", episode, f"videos/{key}", video_key=key)

    def data_file(self, episode: Episode) -> str:
        return self._filled("data_path", episode, "data")

    def _lines(self, name: str) -> list[dict[str, Any]]:
        with documented(path := self.root / f"meta/{name}.jsonl"):
            return [json.loads(line) for line in read_text(path).split("\n") if line.strip()]

    def _filled(self, template: str, episode: Episode, prefix: str, **values: Any) -> str:
        """Fills in a template's plain fields alone, as it is somebody else's text."""
        index = episode["episode_index"]
        chunk = episode.get(f"{prefix}/chunk_index", index // (self.info.get("chunks_size") or 1000))
        values |= {"episode_index": index, "episode_chunk": chunk, "chunk_index": chunk}
        if self.shares_files:
            values["file_index"] = episode[f"{prefix}/file_index"]
        path = re.sub(
            r"\{(\w+)(?::(0?\d?d))?\}", lambda field: format(values[field[1]], field[2] or ""), self.info[template]
        )
        if PurePosixPath(path).is_absolute() or ".." in re.split(r"[/\\]", path) or ":" in path:
            raise InputError(self.root / "meta/info.json", f"its {template} leads outside the data set", "Correct it.")
        return path
