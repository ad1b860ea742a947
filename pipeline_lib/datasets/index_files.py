"""A catalog as the tables under `data/index/`, and back."""

from pathlib import Path

from pipeline_lib.datasets.catalog import Catalog, Narration, PoseFile, Step, StepClass, Take, View
from pipeline_lib.storage import schemas
from pipeline_lib.storage.tables import read_rows, write_table

_TABLES = {
    "takes": (Take, schemas.TAKES),
    "views": (View, schemas.VIEWS),
    "steps": (Step, schemas.STEPS),
    "classes": (StepClass, schemas.CLASSES),
    "narrations": (Narration, schemas.NARRATIONS),
    "pose_files": (PoseFile, schemas.POSE_FILES),
}


def write_index(folder: Path, catalog: Catalog) -> None:
    for name, (_, schema) in _TABLES.items():
        write_table(folder / f"{name}.parquet", getattr(catalog, name), schema)


def read_index(folder: Path, *names: str) -> Catalog:
    """Only the named tables, so that a stage reads no more than it declares."""
    catalog = Catalog(layout="index")
    for name in names:
        record, schema = _TABLES[name]
        setattr(catalog, name, [record(**row) for row in read_rows(folder / f"{name}.parquet", schema)])
    return catalog
