"""Which schedules have something to overlap in a step, by its graph."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from cuco_ray.ir import Gemm, Op, OpKind, StepGraph

_COMPUTE = (OpKind.KERNEL, OpKind.GEMM, OpKind.COPY, OpKind.FILL)
_TILE_TYPES = {"bfloat16": "cuco::bf16", "float16": "__half"}
_BOUNDARY_SHARE = 0.25  # of what a kernel writes; if less is sent, it has an interior
_NARROW = 64  # columns of a product
_SPARE_SMS, _LIGHT_SHARE = 4, 0.15  # of the GEMM's time
_SUMMED_TYPES, _ONE_SHOT_BYTES = ("float32", "float16", "bfloat16"), 512 << 10  # as in OneShotSum
_WORTHWHILE_SHARE = 0.02  # of the step's time


@dataclass(frozen=True)
class ScheduleKind:
    name: str
    cut: str  # a cuco::Cut
    summary: str
    chunks: int  # to start from, for a large transfer
    fused: tuple[str, ...] = ()  # a cuco::Fuse for each kind of GEMM
    cuts_k: bool = False
    spare_sms: int = 0

    @property
    def placement(self) -> str:
        return "tile_fused" if self.fused else "stream_split"


REORDER = ScheduleKind(
    "reorder", "none", "Transfers start early, and other work runs beside them.", 1
)
PRODUCER_CHUNKS = ScheduleKind(
    "producer_chunks",
    "producers",
    "Peers' shares are computed first, and each is sent when done.",
    8,
)
BOUNDARY_FIRST = ScheduleKind(
    "boundary_first", "producers", "The blocks that write what is sent run before the interior.", 1
)
CONSUMER_CHUNKS = ScheduleKind(
    "consumer_chunks", "consumers", "The own share is used first, and then each as it arrives.", 8
)
PIPELINE = ScheduleKind(
    "pipeline", "both", "Chunks flow through the ops before and after transfers.", 8
)
SPLIT_K = ScheduleKind(
    "split_k",
    "both",
    "A GEMM adds up its terms as they arrive, and so rounds more often.",
    2,
    cuts_k=True,
)
LOW_LATENCY = ScheduleKind(
    "low_latency",
    "none",
    "A small all-reduce takes one trip with no handshake, inside the kernel that follows it.",
    1,
)


def tile_fused(kinds: Sequence[str], spare_sms: int = 0) -> ScheduleKind:
    summary = "TileGemm waits for its rows, or sends and reduces them, within one kernel."
    return ScheduleKind("tile_fused", "both", summary, 16, tuple(kinds), spare_sms=spare_sms)


def with_plain_gemms(graph: StepGraph) -> StepGraph:
    """cuco::plain_gemm is recorded as a kernel, but a schedule knows it for a GEMM of any size."""
    plain = Gemm(0, 0, 0, a_transposed=True)

    def known(op: Op) -> Op:
        is_plain = op.kind is OpKind.KERNEL and op.site.name.startswith("multiply_tiles")
        return replace(op, kind=OpKind.GEMM, gemm=plain) if is_plain else op

    return replace(graph, ops=tuple(tuple(map(known, ops)) for ops in graph.ops))


def is_sum_within_a_node(op: Op) -> bool:
    if (call := op.collective) is None or call.ranks == 1 or call.link_bytes:
        return False
    is_sum = (call.function, call.reduction) == ("ncclAllReduce", "sum")
    return is_sum and call.dtype in _SUMMED_TYPES


def schedules_for(graph: StepGraph, has_other_sizes: bool = False) -> list[ScheduleKind]:
    """The most promising first."""
    sums = (op.collective for ops in graph.ops for op in ops if is_sum_within_a_node(op))
    may_be_small = any(call and (has_other_sizes or call.bytes <= _ONE_SHOT_BYTES) for call in sums)
    return [*_overlapping(graph), *([LOW_LATENCY] if may_be_small else [])]


def _overlapping(graph: StepGraph) -> list[ScheduleKind]:
    graph = with_plain_gemms(graph)
    found: set[ScheduleKind] = set()
    kinds: set[str] = set()
    for ops in graph.ops:
        for at, transfer in enumerate(ops):
            if transfer.kind is not OpKind.COLLECTIVE:
                continue
            before, after = _tied(transfer, ops[:at][::-1]), _tied(transfer, ops[at + 1 :])
            for op in (op for op in ops if not op.is_lt_matmul):  # nothing moves across those
                if op.kind in _COMPUTE and op.ms >= _WORTHWHILE_SHARE * graph.host_ms:
                    precedes = any(op is other for other in before)
                    tied = precedes or any(op is other for other in after)
                    if not tied or (precedes and _only_holds_the_buffer(op, transfer, before)):
                        found.add(REORDER)
                    if tied and _can_be_cut(op, graph):
                        found.update(_cutting(op, transfer, precedes))
                    if op.gemm and tied and (kind := _fused_kind(op.gemm)):
                        kinds.add(kind)
    cuts = {schedule.cut for schedule in found}
    if {"producers", "consumers"} <= cuts:
        found.add(PIPELINE)
    if kinds:
        found.add(fused := tile_fused(sorted(kinds), _spare_sms(graph)))
    order = (PIPELINE, PRODUCER_CHUNKS, BOUNDARY_FIRST, CONSUMER_CHUNKS, SPLIT_K, REORDER)
    return [schedule for schedule in ([fused] if kinds else []) + [*order] if schedule in found]


def _spare_sms(graph: StepGraph) -> int:
    """Some, if only light kernels lie between the step's one GEMM and its transfers.

    If the link is the slower, the SMs have time to stop for those kernels.
    """
    ops = graph.ops[0]
    gemms = [at for at, op in enumerate(ops) if op.gemm]
    if len(gemms) != 1 or graph.link_ms > graph.compute_ms:
        return 0
    ends = [*gemms, *(at for at, op in enumerate(ops) if op.collective)]
    between = sum(op.ms for op in ops[min(ends) : max(ends)] if op.kind is OpKind.KERNEL)
    return _SPARE_SMS if 0 < between < _LIGHT_SHARE * ops[gemms[0]].ms else 0


def _tied(transfer: Op, others: Sequence[Op]) -> list[Op]:
    """Those that a chain of conflicts leads to, in the order given."""
    reached = [transfer]
    for op in others:
        if any(op.conflicts_with(earlier) for earlier in reached):
            reached.append(op)
    return reached[1:]


def _only_holds_the_buffer(op: Op, transfer: Op, before: Sequence[Op]) -> bool:
    """The op reads what the transfer then overwrites, so a second buffer would untie the two."""
    holds = any(read.overlaps(part) for read in op.reads for part in transfer.writes)
    feeds = any(w.overlaps(part) for each in before for w in each.writes for part in transfer.reads)
    return holds and not feeds


def _can_be_cut(op: Op, graph: StepGraph) -> bool:
    footprint = graph.kernels.get(op.site)
    return op.kind is not OpKind.KERNEL or bool(footprint and footprint.splits)


def _cutting(op: Op, transfer: Op, is_producer: bool) -> Iterator[ScheduleKind]:
    if is_producer:
        sent = sum(part.bytes for part in transfer.reads or transfer.writes)
        is_boundary = sent < _BOUNDARY_SHARE * sum(part.bytes for part in op.writes)
        yield BOUNDARY_FIRST if is_boundary and op.conflicts_with(transfer) else PRODUCER_CHUNKS
        return
    yield CONSUMER_CHUNKS
    if op.gemm:
        # An operand's memory runs along k, chunk after chunk, if k counts its columns.
        along_k = (not op.gemm.a_transposed, op.gemm.b_transposed)
        for operand, is_along_k in zip(op.reads, along_k, strict=False):
            if is_along_k and any(operand.overlaps(part) for part in transfer.writes):
                yield SPLIT_K


def _fused_kind(gemm: Gemm) -> str | None:
    is_plain = gemm.batches == 1 and not gemm.accumulates and not gemm.b_transposed
    if not is_plain or gemm.a_type != gemm.c_type or gemm.a_type not in _TILE_TYPES:
        return None
    if 0 < gemm.m < _NARROW < gemm.n:  # most of each tile would be empty
        return None
    layout = "nk" if gemm.a_transposed else "kn"
    return f"cuco::Fuse<{_TILE_TYPES[gemm.a_type]}, cuco::Weights::{layout}>"
