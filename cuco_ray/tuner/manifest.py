"""What a run starts from besides its configuration. A resumed run must start from the same."""

import hashlib
from dataclasses import dataclass, fields, is_dataclass, replace
from pathlib import Path
from typing import Self

from cuco_ray.errors import UserError
from cuco_ray.lowering.seed import Seed
from cuco_ray.propose import read_seeds
from cuco_ray.search import SearchSettings
from cuco_ray.topology import Topology, shortfall
from cuco_ray.tuner.warm_start import WarmStart, load_warm_start
from cuco_ray.util.files import expand_home
from cuco_ray.util.job_paths import portable_path
from cuco_ray.workload import Workload


@dataclass(frozen=True)
class HardwareInfo:
    """What the preflight found. It shaped the run's plans, so a resumed run goes by it."""

    arch: str
    gin: bool
    lsa_ranks: int | None
    link_gbps: float
    rails_only: bool = False

    @classmethod
    def of(cls, topology: Topology, arch: str) -> Self:
        return cls(arch, topology.gin, topology.lsa_ranks, topology.link_gbps, topology.rails_only)

    def require_compatible(self, found: Topology, arch: str) -> Topology:
        then = replace(found, gin=self.gin, lsa_ranks=self.lsa_ranks, link_gbps=self.link_gbps)
        then = replace(then, rails_only=self.rails_only)
        lack = shortfall(found, then) or (arch != self.arch and f"sm_{arch}, not sm_{self.arch}")
        if lack:
            raise UserError(
                f"the preflight now finds {lack}. Resume on hardware like the run's own, or "
                "start a new run with search.start_from=DIR"
            )
        return then


@dataclass(frozen=True)
class RunManifest:
    workload: str  # a shipped name, or a path
    digest: str  # of all that was loaded from there
    seeds: tuple[tuple[str, str], ...]  # the names and sources of files to judge in generation 0
    lessons: tuple[str, ...]
    fast_path: Seed | None = None  # for a workload that has no strategies
    hardware: HardwareInfo | None = None
    stops_early: bool = (
        False  # as it began: a resume that lifts this must still make the same plans
    )

    @classmethod
    def gather(cls, where: str | Path, workload: Workload, settings: SearchSettings) -> Self:
        path = expand_home(where)
        is_folder = path.is_file() or (path / "workload.yaml").exists()
        folder = settings.start_from
        earlier = load_warm_start(folder, workload.name) if folder else WarmStart()
        seeds = (*read_seeds(settings.seeds), *earlier.winners)
        name = portable_path(path) if is_folder else str(where)
        return cls(name, _of(workload), seeds, earlier.lessons, stops_early=settings.stop_early)

    def is_of(self, workload: Workload) -> bool:
        return _of(workload) == self.digest

    def require_same(self, workload: Workload) -> None:
        if not self.is_of(workload):
            raise UserError(
                f"{self.workload} has changed since this run began, so its verdicts no longer "
                "hold; start a new run, with search.start_from=DIR to keep the winners and lessons"
            )


def _of(workload: Workload) -> str:
    written = replace(workload.as_written(), formulas=())  # they only explain the shapes
    return hashlib.sha256(ascii(_stated(written)).encode()).hexdigest()


def _stated(value: object) -> object:
    """Without what is empty or the default, so that a field of a later release changes nothing."""
    if isinstance(value, tuple):
        return [_stated(item) for item in value]
    if not is_dataclass(value):
        return value
    given = ((field, getattr(value, field.name)) for field in fields(value))
    found = {field.name: _stated(v) for field, v in given if v != field.default}
    return sorted((name, v) for name, v in found.items() if v not in ([], {}))
