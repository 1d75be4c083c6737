"""A table that is being written, in parts, so that a save costs the same however long the run."""

import shutil
from itertools import chain
from pathlib import Path

import pyarrow as pa

from cuco_ray.results import storage
from cuco_ray.results.tables import Row, as_table

PART_KEYS = 256


class Dataset:
    """Rows are filed under a number, such as their candidate's, and come out in that order.

    It starts empty and hidden. `publish` puts it in the place of whatever table was there.
    """

    def __init__(self, folder: Path, name: str, key: str | None) -> None:
        """`key` is the column that holds that number. Without one, each number has one row."""
        self._folder, self._name, self._key = folder, name, key
        self._path, self._hidden = folder / f"{name}.parquet", folder / f".{name}.new"
        self._home = self._hidden
        self._open: dict[int, dict[int, list[Row]]] = {0: {}}  # the parts that are in memory
        self._changed = {0}
        self._sizes: dict[int, int] = {}  # of the parts that are on disk
        self._is_compact = False
        shutil.rmtree(self._hidden, ignore_errors=True)

    def get(self, number: int) -> list[Row]:
        return self._part(number // PART_KEYS).get(number, [])

    def put(self, number: int, rows: list[Row]) -> None:
        self._part(number // PART_KEYS)[number] = rows
        self._changed.add(number // PART_KEYS)

    def save(self) -> None:
        """Writes the parts that have changed, and forgets those that have not."""
        for index in sorted(self._changed):
            part = self._open[index]
            rows = chain.from_iterable(part[number] for number in sorted(part))
            self._write(index, as_table(self._name, rows))
        if self._changed:
            self._open = {index: self._open[index] for index in self._changed}
        self._changed.clear()

    def publish(self) -> None:
        self.save()
        if self._home == self._hidden:
            storage.swap(self._hidden, self._path)
            self._home = self._path

    def compact(self) -> None:
        """Leaves one plain file."""
        self.publish()
        storage.compact_table(self._folder, self._name)
        self._is_compact, self._open = True, {}

    def _part(self, index: int) -> dict[int, list[Row]]:
        if self._is_compact:
            self._take_apart()
        if index not in self._open:
            part: dict[int, list[Row]] = {}
            with storage.reporting(self._path):
                is_saved = index in self._sizes
                rows = storage.read_file(self._file(index)).to_pylist() if is_saved else []
            for place, row in enumerate(rows, index * PART_KEYS):
                part.setdefault(row[self._key] if self._key else place, []).append(row)
            self._open[index] = part
        return self._open[index]

    def _take_apart(self) -> None:
        whole, start = storage.read_file(self._path), 0
        self._home, self._is_compact = self._hidden, False
        for index, size in sorted(self._sizes.items()):
            self._write(index, whole.slice(start, size))
            start += size

    def _write(self, index: int, table: pa.Table) -> None:
        storage.replace_file(self._folder, self._file(index), storage.as_parquet(table))
        self._sizes[index] = table.num_rows

    def _file(self, index: int) -> Path:
        return self._home / storage.part_name(index)
