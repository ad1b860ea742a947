"""A workspace's stages as DVC sees them, and which of them it would run."""

import os
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from pipeline_lib.runtime.errors import InputError


@dataclass(frozen=True)
class Stage:
    name: str
    command: list[str]
    deps: list[Path]
    outs: list[Path]
    is_stale: bool

    @property
    def is_ours(self) -> bool:
        return self.command[:2] == ["python", "-m"] and self.command[2].startswith("stages.")

    def reads(self, paths: list[Path]) -> bool:
        """Whether one of its inputs holds one of these paths, or lies within one."""
        return any(dep.is_relative_to(path) or path.is_relative_to(dep) for dep in self.deps for path in paths)


class Pipeline(NamedTuple):
    stages: list[Stage]
    links_outputs: bool


def read_pipeline(root: Path) -> Pipeline:
    """The stages in the order in which DVC runs them, and whether its cache links the outputs."""
    from dvc.exceptions import DvcException
    from dvc.repo import Repo
    from dvc.repo.reproduce import plan_repro

    try:
        with Repo(str(root)) as repo:
            stale = repo.status()
            stages = [
                Stage(
                    each.addressing,
                    shlex.split(each.cmd) if isinstance(each.cmd, str) else [],
                    [Path(os.path.relpath(dep.fs_path, root)) for dep in each.deps],
                    [Path(os.path.relpath(out.fs_path, root)) for out in each.outs],
                    each.addressing in stale,
                )
                for each in plan_repro(repo.index.graph, list(repo.index.stages))
            ]
            links = str(repo.config["cache"].get("type", ""))
            return Pipeline(stages, "hardlink" in links or "symlink" in links)
    except DvcException as error:
        raise InputError(
            root, f"DVC cannot read the pipeline ({error})", "Mend that, or run `crossview upgrade`."
        ) from error


def would_run(stages: list[Stage], root: Path) -> list[Stage]:
    """The stages that DVC finds changed, those that a fresh index in this folder changes, and all that follow."""
    fresh = [path for folder in (Path("data/index"), Path("data/code")) for path in folder.iterdir()]
    changed = [path for path in fresh if not (root / path).is_file() or (root / path).read_bytes() != path.read_bytes()]
    found = []
    for stage in stages:
        if stage.is_stale or stage.reads(changed):
            found.append(stage)
            changed += stage.outs * (stage.name not in ("index", "simulate"))
    return found


def with_inputs(wanted: list[Stage], stages: list[Stage]) -> list[Stage]:
    """These stages and all that they read from, in order, but for the two that list the data."""
    needed = list(wanted)
    for stage in reversed(stages):
        if stage not in needed and any(each.reads(stage.outs) for each in needed):
            needed.append(stage)
    return [stage for stage in stages if stage in needed and stage.name not in ("simulate", "index")]
