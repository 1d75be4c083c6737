"""One run of a step under the simulator's recorder (native/sim/runtime/recorder.h)."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from cuco_ray.ir import ByteRange, Launch
from cuco_ray.ir.fitting import AllocationAccesses
from cuco_ray.ir.intervals import Rows
from cuco_ray.records import Status
from cuco_ray.workload import Dims

QUICK_WORK = 4 << 20
"""The `Trace.work` up to which a step is quick enough to be run many times."""

_WORK_PER_THREAD = 8

RawOp = dict[str, Any]
"""As the recorder writes it, with its `index`, and later its `site`."""


def matrices_of(gemm: RawOp) -> dict[str, tuple[int, int]]:
    """The rows and columns of those that it uses. It writes `d`, and reads the others."""
    m, n, k = gemm["m"], gemm["n"], gemm["k"]
    return {
        "a": (k, m) if gemm["a_transposed"] else (m, k),
        "b": (n, k) if gemm["b_transposed"] else (k, n),
        **({"c": (m, n)} if gemm["accumulates"] else {}),
        "d": (m, n),
    }


def vectors_of(gemm: RawOp) -> dict[str, int]:
    """The keys of its bias and scales, with their sizes in bytes."""
    return {f"vector{i}": gemm[f"vector{i}_bytes"] for i in range(gemm["vectors"])}


@dataclass(frozen=True)
class Probe:
    """How to run the step."""

    dims: Dims
    seed: int | None = 0  # None leaves the inputs zero
    hostile: bool = False
    sampled: bool = False  # only a few blocks of each kernel run, and only integer inputs are drawn
    no_blocks: bool = False
    one_block: bool = False  # of each launch, which may then run for longer
    resized: int = 0  # a kernel, which gets `grid_x` blocks along x
    grid_x: int = 0


@dataclass(frozen=True)
class Allocation:
    name: str
    size: int
    declared: bool
    rank: int


@dataclass(frozen=True)
class Trace:
    probe: Probe
    ops: Sequence[RawOp] = ()
    allocations: Sequence[Allocation] = ()
    # Rows of op, block, allocation, kind, start and end. Those of one op are together.
    touched: Rows = field(default_factory=lambda: np.empty((0, 6), np.int64))
    ms: float = 0.0
    failure: str = ""
    status: Status = Status.VERIFIED
    culprit_read: Sequence[str] = ()  # the allocations that a launch had read when it failed

    @property
    def work(self) -> float:
        """What its kernels cost the simulator when all their blocks run, in accesses to memory."""
        launches = (op for op in self.ops if "accesses" in op)
        return sum(
            op["accesses"] + _WORK_PER_THREAD * math.prod(op["grid"] + op["block"])
            for op in launches
        )

    def range_at(self, pointer: Sequence[int] | None, size: int | None = None) -> ByteRange | None:
        """None for memory that is not the device's. Without a size, up to the allocation's end."""
        if pointer is None:
            return None
        allocation, offset = self.allocations[pointer[0]], pointer[1]
        size = max(0, allocation.size - offset) if size is None else size
        return ByteRange(allocation.name, offset, size)

    def starts_transfers(self, op: RawOp) -> bool:
        """Whether a kernel uses GIN or another rank's memory, or a copy uses the latter."""
        ends = filter(None, (op.get("src"), op.get("dst")))
        is_remote = any(self.allocations[end[0]].rank != op["rank"] for end in ends)
        return is_remote or bool(op.get("transfers"))

    def launch_of(self, op: RawOp) -> Launch:
        arguments = (self.range_at(a["at"]) if isinstance(a, dict) else a for a in op["arguments"])
        return Launch(tuple(op["grid"]), tuple(op["block"]), op["shared_bytes"], tuple(arguments))

    def touches_of(self, op: RawOp) -> Mapping[str, AllocationAccesses]:
        rows, found = self._rows_by_op.get(op["index"], self.touched[:0]), {}
        for index in np.unique(rows[:, 2]):
            allocation, own = self.allocations[index], rows[rows[:, 2] == index]
            kinds = (own[own[:, 3] == kind][:, [1, 4, 5]] for kind in range(3))
            found[allocation.name] = AllocationAccesses(
                allocation.size, allocation.declared, *kinds
            )
        return found

    @cached_property
    def _rows_by_op(self) -> Mapping[int, Rows]:
        parts = np.split(self.touched, np.flatnonzero(np.diff(self.touched[:, 0])) + 1)
        return {int(part[0, 0]): part for part in parts if len(part)}
