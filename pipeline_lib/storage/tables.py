"""Parquet tables with a declared schema and a format version."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from pipeline_lib.runtime.errors import InputError
from pipeline_lib.storage.files import atomic_path

_FORMAT, _VERSION = b"crossview.format", b"crossview.version"
_NEWEST = 3  # of any table


def declare(name: str, version: int, /, **columns: pa.DataType) -> pa.Schema:
    """Makes a table's schema, stamped with its name and its format version."""
    assert version <= _NEWEST
    return pa.schema(list(columns.items()), metadata={_FORMAT: name, _VERSION: str(version)})


def to_table(rows: Iterable[Any], schema: pa.Schema) -> pa.Table:
    """A table from dictionaries or dataclass instances."""
    return pa.Table.from_pylist([row if isinstance(row, dict) else vars(row) for row in rows], schema)


def write_table(path: Path, rows: pa.Table | Iterable[Any], schema: pa.Schema, group_rows: int | None = None) -> None:
    """Writes rows as Parquet with exactly this schema, atomically."""
    table = rows.select(schema.names).cast(schema) if isinstance(rows, pa.Table) else to_table(rows, schema)
    with atomic_path(path) as partial, pa.OSFile(str(partial), "wb") as file:
        pq.write_table(table.replace_schema_metadata(schema.metadata), file, group_rows, compression="zstd")


def open_native(path: Path) -> pa.NativeFile:
    """Opens a file for Arrow. Never give it a Python file: its threads may let go of one while Python exits, which
    aborts.
    """
    return pa.OSFile(str(path))


@contextmanager
def _opened(path: Path, schema: pa.Schema) -> Iterator[pq.ParquetFile]:
    """Opens a table, and refuses one of another kind or of a newer version."""
    try:
        with open_native(path) as file:
            stamp = (parquet := pq.ParquetFile(file)).schema_arrow.metadata or {}
            if stamp.get(_FORMAT) != schema.metadata[_FORMAT]:
                raise InputError(path, f"it is not a {schema.metadata[_FORMAT].decode()} table", "Run `dvc repro`.")
            refuse_newer(path, int(stamp[_VERSION]), int(schema.metadata[_VERSION]))
            yield parquet
    except (OSError, pa.ArrowInvalid) as error:
        raise InputError(path, "it is missing or damaged", "Run `dvc repro` to write it.") from error


def read_batches(path: Path, schema: pa.Schema, rows: int) -> Iterator[pa.RecordBatch]:
    """Reads a table that may be too large for memory, so many rows at a time."""
    with _opened(path, schema) as parquet:
        yield from parquet.iter_batches(rows)


def read_table(path: Path, schema: pa.Schema) -> pa.Table:
    """Reads a table of this schema. Columns that an earlier version lacks come back empty."""
    with _opened(path, schema) as parquet:
        table = parquet.read()
    if int(table.schema.metadata[_VERSION]) < int(schema.metadata[_VERSION]):  # later versions only add columns
        for column in schema:
            if column.name not in table.column_names:
                table = table.append_column(column, pa.nulls(len(table), column.type))
    return table


def read_rows(path: Path, schema: pa.Schema) -> list[dict[str, Any]]:
    return read_table(path, schema).to_pylist()


def refuse_newer_table(path: Path, metadata: dict[str, str]) -> None:
    """Refuses a table of any kind whose Parquet metadata has a version newer than any that is known."""
    refuse_newer(path, int(metadata.get(_VERSION.decode(), 1)), _NEWEST)


def refuse_newer(path: Path, version: int, known: int) -> None:
    if version > known:
        cause = f"it has format version {version}, and this crossview reads up to {known}"
        raise InputError(path, cause, "Install a newer crossview.")
