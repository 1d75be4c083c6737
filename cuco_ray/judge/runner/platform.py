"""What differs between a GPU and the simulator, as far as the judge is concerned."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, Protocol

import psutil

from cuco_ray.workload import Dims

Array = Any
"""A NumPy or a CuPy array."""


def resident_bytes() -> int:
    return int(psutil.Process().memory_info().rss)


class Paging(Protocol):
    """Memory for a judge whose arrays do not fit on one GPU."""

    host_bytes: int  # that are free

    def begin(self) -> None:
        """From now on, the arrays of `xp` may be paged out to the host."""

    def empty(self, rank: int, size: int) -> Array:
        """Bytes that stay on that rank's own GPU, and that `xp` can compute with."""


@dataclass(frozen=True)
class Platform:
    """Made inside the runner process, by `platform(workload, topology)` in gpu.py or sim.py."""

    xp: ModuleType  # its arrays live where the ranks can read them
    runtime: Path  # implements native/runner/abi.h
    options: Mapping[str, str]  # for CucoGroup::options
    timed_dims: Dims  # the shape that is run where the workload's `dims` are meant
    free_bytes: int  # of the memory that xp allocates
    address: Callable[[Array], int]
    # The bytes of a build as the ranks of a node must load them.
    bind: Callable[[bytes, int], bytes] = lambda library, node: library
    needs_dry_run: Callable[[bytes], bool] = lambda library: False  # see Harness.dry_run
    stalls_at_new_shapes: Callable[[bytes], bool] = lambda _: False  # in spite of dry runs
    waits_on_host: Callable[[bytes], bool] = lambda _: False  # if the build shows it
    byte_scale: float = 1.0  # how many bytes at `dims` one byte at `timed_dims` stands for
    noisy: bool = True  # whether equal rounds can differ in time, so that many must be timed
    hosted: range | None = None  # the ranks that run in this process; None for all
    paging: Paging | None = None  # where each rank has a GPU
    nccl: str = ""  # its version, if it is real
    bytes_taken: Callable[[], int] = resident_bytes  # only its changes mean anything
