"""Reading run folders: finished, killed or still being written."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from cuco_ray.errors import UserError
from cuco_ray.records import LaunchMode
from cuco_ray.results.folder import CONFIG, SEARCH_STATE, SUMMARY
from cuco_ray.results.remote import local_copy, uri_of
from cuco_ray.results.storage import read_file, table_files
from cuco_ray.results.tables import ADDED_LATER, FORMAT_VERSION, SCHEMAS

_NULLABLE = {pa.int32(): pd.Int32Dtype(), pa.int64(): pd.Int64Dtype()}
_SUMMARY_KEYS = (
    *("state", "workload", "dims", "topology", "simulated", "label", "seconds", "llm_usd"),
    *("baseline_ms", "overlapped_ms", "floor_ms", "best"),
)


@dataclass(frozen=True, eq=False)
class StoredRun:
    path: Path
    summary: dict[str, Any] = field(repr=False)
    search: dict[str, Any] = field(repr=False)  # what the search strategy has kept
    candidates: pd.DataFrame = field(repr=False)
    measurements: pd.DataFrame = field(repr=False)
    verdicts: pd.DataFrame = field(repr=False)
    waits: pd.DataFrame = field(repr=False)
    llm_calls: pd.DataFrame = field(repr=False)
    spans: pd.DataFrame = field(
        repr=False, default_factory=SCHEMAS["spans"].empty_table().to_pandas
    )


def load_run(folder: str | Path) -> StoredRun:
    """Of a run at a URI, `path` is a copy that lasts as long as this process."""
    path = local_copy(folder)
    # In the reverse of the order of writing, so that whatever a file refers to is there.
    summary = _summary(path)
    search = _json(path / SEARCH_STATE) if (path / SEARCH_STATE).exists() else {}
    return StoredRun(path, summary, search, **{name: _table(path, name) for name in SCHEMAS})


def load_runs(folders: Iterable[str | Path], table: str = "summary") -> pd.DataFrame:
    """One table of several runs, with a `run` column. `summary` has a row for each run."""
    if table != "summary" and table not in SCHEMAS:
        raise UserError(f"there is no table '{table}'; choose from summary, {', '.join(SCHEMAS)}")
    frames = []
    for folder in folders:
        path = local_copy(folder)
        summary = _summary(path)
        frame = pd.json_normalize(summary) if table == "summary" else _table(path, table)
        frame.insert(0, "run", uri_of(folder) or str(path))
        frames.append(frame)
    if not frames:
        raise UserError("no run folders were given")
    return pd.concat(frames, ignore_index=True)


def _summary(folder: Path) -> dict[str, Any]:
    path = folder / SUMMARY
    try:
        if not path.exists():
            if (folder / CONFIG).exists():
                raise UserError(f"{folder} has no {SUMMARY}: its run has judged nothing")
            raise UserError(f"{folder} is not a run folder; give one that `cuco-ray run` wrote")
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from error
    summary = _json(path)
    _require_known(path, str(summary.get("format_version")))
    if missing := [key for key in _SUMMARY_KEYS if key not in summary]:
        raise UserError(f"{path} is damaged: it has no {', '.join(missing)}")
    summary.setdefault("best_uncompressed", summary["best"] if _is_plain(summary["best"]) else None)
    summary.setdefault("launch_mode", LaunchMode.PLAIN.value)
    return summary


def _is_plain(best: object) -> bool:
    match best:
        case {"directive": {"compression": compression}}:
            return bool(compression == "none")
    return True


def _json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is damaged: {error}") from error
    if not isinstance(content, dict):
        raise UserError(f"{path} is damaged: it is not a JSON object")
    return content


def _table(folder: Path, name: str) -> pd.DataFrame:
    """With every column of this release: one that was added since the run is null."""
    parts = [SCHEMAS[name].empty_table()]
    try:
        is_absent = name in ADDED_LATER and not (folder / f"{name}.parquet").exists()
        for path in [] if is_absent else table_files(folder, name):
            parts.append(stored := read_file(path))
            if version := (stored.schema.metadata or {}).get(b"format_version"):
                _require_known(path, version.decode(errors="replace"))
        table = pa.concat_tables(parts, promote_options="default")
    except pa.ArrowException as error:
        raise UserError(f"{path} is damaged: {error}") from error
    except OSError as error:
        raise UserError(f"{path}: {error.strerror or error}") from error
    return table.to_pandas(types_mapper=_NULLABLE.get)


def _require_known(path: Path, version: str) -> None:
    if not version.isdecimal():
        raise UserError(f"{path} has no format_version; cuco-ray did not write it")
    if int(version) > FORMAT_VERSION:
        raise UserError(
            f"{path} has format version {version}, and this cuco-ray reads up to "
            f"{FORMAT_VERSION}; upgrade cuco-ray"
        )
