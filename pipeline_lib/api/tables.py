"""A workspace's tables as polars frames: as they are now, or in an experiment or a git revision."""

import io
from pathlib import Path

import polars as pl

from pipeline_lib.runtime.errors import InputError
from pipeline_lib.storage.tables import refuse_newer_table

_SHORT_NAMES = {
    **{name: f"results/{name}" for name in ("scores", "measures", "problems")},
    **{name: f"index/{name}" for name in ("takes", "views", "steps", "classes", "narrations")},
    "rankings": "rankings/training",
    "captions": "captions/captions",
    "segments": "evaluation/subactions/segments",
}


def load_table(name: str, workspace: Path | str = ".", rev: str | None = None) -> pl.DataFrame:
    """Reads a table by its path under `data/`, such as `predictions/grounding/dense`, or by a short name such as
    `scores`.

    `workspace` is the workspace or any folder in it. `rev` is the name of a DVC experiment, or a git revision.
    """
    root = workspace_root(workspace)
    stem = name.removeprefix("data/").removesuffix(".parquet").removesuffix(".csv")
    path = f"data/{_SHORT_NAMES.get(stem, stem)}.{'csv' if stem.startswith('curves/') else 'parquet'}"
    content = _read_now(root, path) if rev is None else read_revision(root, path, rev)
    try:
        if path.endswith(".csv"):
            return pl.read_csv(content, infer_schema_length=None)
        refuse_newer_table(root / path, pl.read_parquet_metadata(io.BytesIO(content)))
        return pl.read_parquet(content)
    except pl.exceptions.PolarsError as error:
        raise InputError(root / path, "it is damaged", "Run `dvc checkout --force` or `dvc repro`.") from error


def list_experiments(workspace: Path | str = ".") -> list[str]:
    """The names of the workspace's DVC experiments, on any commit."""
    from dvc.repo import Repo

    with Repo(str(workspace_root(workspace))) as repo:
        return sorted(name for found in repo.experiments.ls(all_commits=True).values() for name, _ in found)


def workspace_root(folder: Path | str) -> Path:
    """The folder with `dvc.yaml` that this one lies in."""
    start = Path(folder).expanduser().resolve()
    root = next((each for each in (start, *start.parents) if (each / "dvc.yaml").is_file()), None)
    if root is None or not start.is_dir():
        raise InputError(start, "it is not in a workspace", "Name the folder that has dvc.yaml.")
    return root


def read_revision(root: Path, path: str, rev: str) -> bytes:
    """The content of a file in a DVC experiment or a git revision."""
    import dvc.api
    from dvc.exceptions import DvcException

    try:
        return dvc.api.read(path, repo=str(root), rev=rev, mode="rb")
    except (DvcException, OSError) as error:
        cause = f"{path} cannot be read there ({str(error).splitlines()[0] if str(error) else 'it has no such file'})"
        raise InputError(rev, cause, "`dvc exp list -A` names the experiments; a commit needs its dvc.lock.") from error


def _read_now(root: Path, path: str) -> bytes:
    if not (root / path).is_file():
        beside = sorted(each.stem for each in (root / path).parent.glob(f"*{Path(path).suffix}"))
        remedy = f"Run `dvc repro`, or choose from {', '.join(beside or _SHORT_NAMES)}."
        raise InputError(root / path, "there is no such table", remedy)
    return (root / path).read_bytes()
