"""A run folder's files. Each is replaced whole, so no reader and no kill sees half of one.

Until its run ends, a table is a Parquet dataset: a folder of parts. Given a plain file,
pandas reads the footer and the rows through separate opens, and fails if it is replaced between.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from cuco_ray.errors import UserError

_PART = "rows.parquet"


def part_name(index: int) -> str:
    """They sort in the order of their rows."""
    return f"rows_{index:05}.parquet" if index else _PART


def table_file(folder: Path, name: str) -> Path:
    """The table, or its first part."""
    path = folder / f"{name}.parquet"
    return path / _PART if path.is_dir() else path


def table_files(folder: Path, name: str) -> list[Path]:
    first = table_file(folder, name)
    return [first, *sorted((folder / f"{name}.parquet").glob("rows_*.parquet"))]


def read_file(path: Path) -> pa.Table:
    with path.open("rb") as file:  # once, because a live run replaces it
        return pq.ParquetFile(file).read(use_threads=False)


def as_parquet(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, compression="zstd")
    return bytes(sink.getvalue())


def write_table(folder: Path, name: str, table: pa.Table) -> None:
    """As one part."""
    path = folder / f"{name}.parquet"
    replace_file(folder, path if path.is_file() else path / _PART, as_parquet(table))


def compact_table(folder: Path, name: str) -> None:
    """Puts one file in a dataset's place."""
    if (path := folder / f"{name}.parquet").is_dir():
        whole = folder / f".{name}.partial"
        with reporting(path):
            try:
                files = table_files(folder, name)
                with pq.ParquetWriter(whole, pq.read_schema(files[0]), compression="zstd") as out:
                    for file in files:
                        out.write_table(read_file(file))
                swap(whole, path)
            finally:
                whole.unlink(missing_ok=True)


def swap(new: Path, path: Path) -> None:
    """Either may be a file or a folder."""
    aside = path.with_name(f".{path.name}.old")
    with reporting(path):
        _remove(aside)
        if path.exists():
            path.rename(aside)
        new.rename(path)
        _remove(aside)


def sweep(folder: Path) -> None:
    """Removes the unfinished files that a killed driver left."""
    with reporting(folder):
        for path in folder.glob(".*.partial"):
            path.unlink()


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)


def replace_file(folder: Path, path: Path, data: bytes) -> None:
    """`path` is in the run's `folder`, or one level below."""
    partial = folder / f".{path.name}.{os.getpid()}.partial"
    with reporting(path):
        try:
            partial.write_bytes(data)
            path.parent.mkdir(exist_ok=True)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


@contextmanager
def reporting(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror or error}") from error
