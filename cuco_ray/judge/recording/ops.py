"""The step graph, from the trace at the timed shape."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from operator import itemgetter

from cuco_ray import ir
from cuco_ray.ir import ByteRange, CallSite, KernelFootprint, Op, OpKind
from cuco_ray.ir.fitting import variables_of
from cuco_ray.judge.recording.accesses import accesses_of, accesses_per_ms
from cuco_ray.judge.recording.growth import Place, flops_of, growth_of
from cuco_ray.judge.recording.trace import RawOp, Trace, matrices_of, vectors_of
from cuco_ray.judge.runner.sim_profile import read_profile
from cuco_ray.topology import Topology
from cuco_ray.workload import Workload
from cuco_ray.workload.dtypes import BY_CUDA_CODE, BY_NCCL_CODE, ITEM_BYTES
from cuco_ray.workload.expressions import evaluate

_PS_PER_MS = 1e9
_SHORTER = 0.99  # by more than a declared cost is rounded
_REDUCTIONS = ("sum", "prod", "max", "min", "avg")


def received_bytes(op: RawOp) -> int:
    """What other ranks contribute to a collective's result. A reduction counts each rank's part."""
    if op["kind"] != "collective" or not op["recv_bytes"]:
        return 0
    one_sender = op["name"] in ("ncclRecv", "ncclBroadcast", "ncclScatter")
    size: int = op["bytes"] * (1 if one_sender else op["ranks"] - 1)
    return 2 * size // op["ranks"] if op["name"] == "ncclAllReduce" else size


class GraphBuilder:
    """`complete` are traces in which every block ran."""

    def __init__(
        self,
        workload: Workload,
        topology: Topology,
        timed: Trace,
        complete: Sequence[Trace],
        kernels: Mapping[CallSite, KernelFootprint],
    ) -> None:
        self._workload, self._topology = workload, topology
        self._timed, self._complete, self._kernels = timed, complete, kernels
        profile = read_profile(topology.profile)
        sms = min(float(profile["sm_count"]), workload.limits.sms or float("inf"))
        self._flops_per_ms = sms * float(profile["sm_tensor_tflops"]) * 1e9
        self.accesses_per_ms = accesses_per_ms(sms, float(profile["clock_ghz"]))
        self._bytes_per_ms = float(profile["memory_gbytes"]) * 1e6
        self._node_bytes_per_ms = float(profile["node_gbytes"]) * 1e6
        self._sizes = {b.name: b.bytes_at(workload.dims) for b in workload.buffers}
        self._sizes |= {allocation.name: allocation.size for allocation in timed.allocations}
        # A sampled block stops at its first wait, which may come before its transfers.
        self._senders = {
            op["place"] for t in (timed, *complete) for op in t.ops if t.starts_transfers(op)
        }

    def build(self, follows_data: bool) -> ir.StepGraph:
        """If the step's sizes follow its data the trace lacks them, and a declared cost counts."""
        ranks = [
            [op for op in self._timed.ops if op["rank"] == rank]
            for rank in range(self._topology.world)
        ]
        ops, compute, transfer, on_node, unseen = [], [], [], [], []
        for raw in ranks:
            ops.append(own := tuple(self._ops(raw)))
            pairs = zip(own, raw, strict=True)
            unseen.append(sum(op.ms - _ms(each) for op, each in pairs if op.launch))
            compute.append(_busy_ms(e for e in raw if e["kind"] != "collective") + unseen[-1])
            link, node = (sum(e.get(key, 0) for e in raw) for key in ("link_bytes", "node_bytes"))
            on_node.append(node / self._node_bytes_per_ms)
            transfer.append(max(link / self._topology.link_bytes_per_ms, on_node[-1]))
        compute_ms, link_ms, host_ms = max(compute), max(transfer), self._timed.ms + max(unseen)
        cost, dims = self._workload.cost, self._workload.dims
        declared_ms = evaluate(cost.link_bytes or "0", dims) / self._topology.link_bytes_per_ms
        if follows_data:
            compute_ms = max(compute_ms, evaluate(cost.flops or "0", dims) / self._flops_per_ms)
            link_ms = max(link_ms, declared_ms)
            host_ms += compute_ms - max(compute) + link_ms - max(transfer)
        # host.cu may load one wire with what node-mates could share, as a ring does.
        least_ms = max(declared_ms, *on_node) if cost.link_bytes else link_ms
        rerouted_ms = least_ms if least_ms < _SHORTER * link_ms else 0
        return ir.StepGraph(tuple(ops), self._kernels, compute_ms, link_ms, host_ms, rerouted_ms)

    def _ops(self, raw: Sequence[RawOp]) -> Iterator[Op]:
        records: dict[int, int] = {}
        group_bytes: Counter[int] = Counter()
        for each in (each for each in raw if "group" in each):
            group_bytes[each["group"]] += each["bytes"]
        groups = {group: number for number, group in enumerate(group_bytes)}
        for index, each in enumerate(raw):
            kind = OpKind(each["kind"])
            op = Op(kind, each["site"], max(each["stream"], 0), _ms(each), each.get("bytes", 0))
            op = replace(op, starts_transfers=each["place"] in self._senders)
            if kind is OpKind.KERNEL:
                yield self._kernel(op, each, raw)
            elif kind is OpKind.GEMM:
                yield self._gemm(op, each)
            elif kind is OpKind.COLLECTIVE:
                if total := group_bytes[each.get("group", -1)]:  # they share one kernel's time
                    op = replace(op, ms=op.ms * op.bytes / total)
                yield self._collective(op, each, groups.get(each.get("group", -1)))
            elif kind in (OpKind.COPY, OpKind.FILL):
                reads = self._ranges(each.get("src"), each.get("src_bytes", 0))
                writes = self._ranges(each["dst"], each.get("dst_bytes", op.bytes))
                yield replace(op, reads=reads, writes=writes)
            else:
                if kind is OpKind.EVENT_RECORD:
                    records[each["event"]] = index
                yield replace(op, event=records.get(each.get("event", 0)))

    def _ranges(self, pointer: Sequence[int] | None, size: int) -> tuple[ByteRange, ...]:
        found = self._timed.range_at(pointer, size)
        return (found,) if found and size else ()

    def _kernel(self, op: Op, raw: RawOp, rank: Sequence[RawOp]) -> Op:
        launch, dims = self._timed.launch_of(raw), self._workload.dims
        if raw.get("measured_alone"):
            op = replace(op, ms=max(op.ms, op.bytes / self._bytes_per_ms))
        elif raw["stopped"]:  # its sample says too little, so smaller shapes stand in
            size = self._extrapolated(raw["place"], itemgetter("bytes"))
            if flops := self._flops(raw, rank):
                size = 0  # the simulator's small tiles load far more than the GPU's
            ms = max(size / self._bytes_per_ms, flops / self._flops_per_ms)
            op = replace(op, bytes=round(size), ms=max(ms, op.ms))
        op = replace(op, ms=max(op.ms, accesses_of(raw) / self.accesses_per_ms))
        whole = self._kernels[op.site].whole
        if whole is None:
            everything = tuple(ByteRange(name, 0, size) for name, size in self._sizes.items())
            return replace(op, launch=launch, reads=everything, writes=everything)
        variables = variables_of(launch, raw["rank"], dims)
        found = [(a.writes, ir.span(a, launch, variables, self._sizes)) for a in whole]
        reads, writes = (
            tuple(dict.fromkeys(span for written, span in found if span and written is wanted))
            for wanted in (False, True)
        )
        return replace(op, launch=launch, reads=reads, writes=writes)

    def _extrapolated(self, place: Place, measure: Callable[[RawOp], float]) -> float:
        workload = self._workload
        return growth_of(self._complete, place, measure, dict(workload.formulas)).at(workload.dims)

    def _flops(self, raw: RawOp, rank: Sequence[RawOp]) -> float:
        """A declared cost is better than the estimates, which then only share it out."""
        dims, declared = self._workload.dims, self._workload.cost.flops
        stopped = [each["place"] for each in rank if each.get("stopped")]
        guesses = {place: self._extrapolated(place, flops_of) for place in stopped}
        own = guesses[raw["place"]]
        if not declared or not own:
            return own
        known = sum(flops_of(each) for each in rank if not each.get("stopped"))
        return own * max(0, evaluate(declared, dims) - known) / sum(guesses.values())

    def _gemm(self, op: Op, raw: RawOp) -> Op:
        m, n, k, batches = (raw[key] for key in ("m", "n", "k", "batches"))
        ranges, types, leading, size = {}, {}, {}, 0
        for name, (rows, count) in matrices_of(raw).items():
            code, leading[name], stride = raw[f"{name}_layout"]
            types[name] = BY_CUDA_CODE[code].name
            width = ITEM_BYTES[types[name]]
            extent = (batches - 1) * stride + (count - 1) * leading[name] + rows
            ranges[name] = self._ranges(raw[name], max(0, extent) * width)
            if name != "c" or raw["c"] != raw["d"]:
                size += batches * rows * count * width
        ranges |= {key: self._ranges(raw[key], length) for key, length in vectors_of(raw).items()}
        flags = (bool(raw[key]) for key in ("a_transposed", "b_transposed", "accumulates"))
        gemm = ir.Gemm(m, n, k, batches, types["a"], types["d"], *flags)
        gemm = replace(gemm, lda=leading["a"], ldb=leading["b"], ldc=leading["d"])
        writes = ranges.pop("d") + self._ranges(raw["workspace"], raw["workspace_bytes"])
        reads = tuple(each for found in ranges.values() for each in found)
        return replace(op, bytes=size, reads=reads, writes=writes, gemm=gemm)

    def _collective(self, op: Op, raw: RawOp, group: int | None) -> Op:
        reads, writes = (self._ranges(raw[key], raw[f"{key}_bytes"]) for key in ("send", "recv"))
        windows = {b.name for b in self._workload.buffers if b.symmetric} | {"the workspace"}
        call = ir.Collective(
            function=raw["name"],
            dtype=BY_NCCL_CODE[raw["type"]].name,
            bytes=raw["bytes"],
            in_place=any(sent.overlaps(filled) for sent in reads for filled in writes),
            symmetric=all(each.buffer in windows for each in (*reads, *writes)),
            ranks=raw["ranks"],
            peer=raw["peer"],
            reduction=_REDUCTIONS[raw["reduction"]] if "Reduce" in raw["name"] else "",
            group=group,
            link_bytes=raw["link_bytes"],
            received_bytes=received_bytes(raw),
        )
        return replace(op, reads=reads, writes=writes, collective=call)


def _ms(op: RawOp) -> float:
    ms: float = (op.get("end", 0) - op.get("start", 0)) / _PS_PER_MS
    return ms


def _busy_ms(ops: Iterable[RawOp]) -> float:
    """Ops on several streams can run at the same time."""
    busy = until = 0
    for start, end in sorted((op["start"], op["end"]) for op in ops if "end" in op):
        busy += max(0, end - max(start, until))
        until = max(until, end)
    return busy / _PS_PER_MS
