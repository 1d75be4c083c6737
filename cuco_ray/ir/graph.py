"""The step graph: what host.cu does on each rank, at the timed shape."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

from cuco_ray.ir.footprint import KernelFootprint


class NotRecorded(Exception):
    """The step has no graph. The message says why."""


@dataclass(frozen=True, order=True)
class CallSite:
    """The user's line, also for a call that a cuco:: helper makes."""

    file: str
    line: int
    name: str  # the kernel's, or the CUDA, cuBLAS or NCCL function's

    def __str__(self) -> str:
        return f"{self.name} ({self.file}:{self.line})"


class OpKind(StrEnum):
    KERNEL = "kernel"
    GEMM = "gemm"
    COLLECTIVE = "collective"
    COPY = "copy"
    FILL = "fill"
    EVENT_RECORD = "event_record"
    EVENT_WAIT = "event_wait"
    HOST_WAIT = "host_wait"


@dataclass(frozen=True)
class ByteRange:
    """A range of one of the rank's allocations."""

    buffer: str
    offset: int
    bytes: int

    def overlaps(self, other: "ByteRange") -> bool:
        start, end = max(self.offset, other.offset), min(self.end, other.end)
        return self.buffer == other.buffer and start < end

    @property
    def end(self) -> int:
        return self.offset + self.bytes


@dataclass(frozen=True)
class Launch:
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    shared_bytes: int = 0
    # An integer's value; for a pointer, its allocation from there on; None for anything else.
    arguments: tuple[int | ByteRange | None, ...] = ()

    @property
    def blocks(self) -> int:
        return self.grid[0] * self.grid[1] * self.grid[2]


@dataclass(frozen=True)
class Gemm:
    """As cuBLAS is called, so column-major: C is m x n. The op reads A, B, and C if beta is set.

    cuBLASLt's then reads its bias and scales. It writes D, which `c_type` and `ldc` describe, and
    its workspace.
    """

    m: int
    n: int
    k: int
    batches: int = 1
    a_type: str = "bfloat16"  # and B's; a workload's dtype
    c_type: str = "bfloat16"
    a_transposed: bool = False
    b_transposed: bool = False
    accumulates: bool = False  # beta is not 0
    lda: int = 0
    ldb: int = 0
    ldc: int = 0

    @property
    def flops(self) -> int:
        return 2 * self.m * self.n * self.k * self.batches


@dataclass(frozen=True)
class Collective:
    function: str  # "ncclAllGather"
    dtype: str
    bytes: int  # of its `count` elements
    in_place: bool
    symmetric: bool  # all its buffers are
    ranks: int  # of its communicator
    peer: int = 0  # or the root
    reduction: str = ""  # "sum", "prod", "max", "min" or "avg"
    group: int | None = None  # calls between one ncclGroupStart and its end have the same
    link_bytes: int = 0  # what the rank sends to other nodes
    received_bytes: int = 0  # what other ranks contribute to this rank's result


@dataclass(frozen=True)
class Op:
    kind: OpKind
    site: CallSite
    stream: int  # 0 is r.stream, and i + 1 is r.side_stream(i)
    ms: float  # simulated; a collective's includes the wait for its peers
    bytes: int  # loaded and stored; for a collective, its `count` elements
    reads: tuple[ByteRange, ...] = ()
    writes: tuple[ByteRange, ...] = ()
    launch: Launch | None = None
    gemm: Gemm | None = None
    collective: Collective | None = None
    event: int | None = None  # the index among the rank's ops of the record that it is or waits for
    starts_transfers: bool = False  # a kernel or a copy that reaches other ranks by itself

    @property
    def is_lt_matmul(self) -> bool:
        return self.kind is OpKind.GEMM and self.site.name == "cublasLtMatmul"

    def conflicts_with(self, other: "Op") -> bool:
        """Whether one writes what the other reads or writes, so that their order matters."""
        return any(
            written.overlaps(touched)
            for a, b in ((self, other), (other, self))
            for written in a.writes
            for touched in (*b.reads, *b.writes)
        )


@dataclass(frozen=True)
class StepGraph:
    """Its times come from the simulator's hardware profile."""

    ops: tuple[tuple[Op, ...], ...]  # by rank, in the order of the host's calls
    kernels: Mapping[CallSite, KernelFootprint]
    compute_ms: float  # of the busiest rank's kernels, GEMMs and copies
    link_ms: float  # of the busiest rank's host NCCL calls, at the link's full rate
    host_ms: float  # of the step as it is written
    rerouted_ms: float = 0  # of the transfers, if cost.link_bytes says that a better route exists

    @property
    def starts_transfers(self) -> bool:
        """If so, its computation and transfers cannot be timed apart, and its floor is unknown."""
        return any(op.starts_transfers for ops in self.ops for op in ops)

    @property
    def floor_ms(self) -> float:
        """The step's time if computation and communication overlapped perfectly."""
        return max(self.compute_ms, self.rerouted_ms or self.link_ms)

    @property
    def ceiling(self) -> float:
        """The speedup that perfect overlap would give."""
        return max(1.0, self.host_ms / self.floor_ms) if self.floor_ms else 1.0
