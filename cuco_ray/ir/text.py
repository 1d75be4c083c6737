"""The step graph as text, for a user and for the LLM."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby

from cuco_ray.ir.footprint import Access
from cuco_ray.ir.graph import ByteRange, Op, OpKind, StepGraph

_WORK = (OpKind.KERNEL, OpKind.GEMM, OpKind.COPY, OpKind.FILL)
_MOST_NAMED = 3


def dependences(ops: Sequence[Op]) -> list[set[int]]:
    """For each of a rank's ops, the earlier ones whose data it needs, directly or not."""
    needs: list[set[int]] = []
    read_by_host: set[int] = set()  # any later call's arguments may come from these
    for index, op in enumerate(ops):
        found = set(read_by_host)
        for earlier in reversed(range(index)):
            if earlier not in found and op.conflicts_with(ops[earlier]):
                found |= {earlier, *needs[earlier]}
        needs.append(found)
        if op.kind is OpKind.COPY and op.reads and not op.writes:
            read_by_host = {index, *found}
    return needs


def ceiling_line(graph: StepGraph) -> str:
    if graph.starts_transfers:
        return (
            "host.cu already starts its own transfers. The step graph cannot time them apart from "
            "its computation, so it does not say what more overlap would give."
        )
    rerouted = f"({graph.rerouted_ms:.3g} ms by the best route) " if graph.rerouted_ms else ""
    return (
        f"Perfect overlap would give {graph.ceiling:.2f}x: host.cu takes {graph.host_ms:.3g} ms, "
        f"its computation {graph.compute_ms:.3g} ms and its transfers {graph.link_ms:.3g} ms "
        f"{rerouted}[simulated]"
    )


def describe(graph: StepGraph) -> str:
    """Ranks that make the same calls are shown once."""
    lines = []
    ranks = range(len(graph.ops))
    for _, alike in groupby(ranks, key=lambda rank: _calls(graph.ops[rank])):
        first, *others = alike
        ops = graph.ops[first]
        lines.append(f"Ranks {first} to {others[-1]}" if others else f"Rank {first}")
        lines += [line for index, op in enumerate(ops) for line in _op(index, op)]
        lines += [
            "",
            "What can overlap",
            *(list(_overlaps(graph, ops)) or ["  nothing is sent"]),
            "",
        ]
    if graph.kernels:
        lines += ["Kernel footprints", *_kernels(graph), ""]
    return "\n".join([*lines, ceiling_line(graph)])


def _calls(ops: Sequence[Op]) -> list[object]:
    return [(op.site, op.starts_transfers) for op in ops]


def _op(index: int, op: Op) -> Iterator[str]:
    facts = []
    if launch := op.launch:
        facts.append(f"{_sizes(launch.grid)} blocks of {_sizes(launch.block)} threads")
    if gemm := op.gemm:
        batches = f"{gemm.batches} x " if gemm.batches > 1 else ""
        facts.append(f"{batches}m={gemm.m} n={gemm.n} k={gemm.k} in {gemm.a_type}")
    elif op.bytes:
        facts.append(_bytes(op.bytes))
    if op.collective and op.collective.in_place:
        facts.append("in place")
    if op.stream > 0:
        facts.append(f"on side stream {op.stream - 1}")
    if op.ms >= 1e-3:
        facts.append(f"{op.ms:.3g} ms")
    yield f"  {index + 1}. {op.site}" + (f": {', '.join(facts)}" if facts else "")
    verbs = (("reads", op.reads), ("writes", op.writes))
    if uses := [f"{verb} {_buffers(ranges)}" for verb, ranges in verbs if ranges]:
        yield f"     {'; '.join(uses)}"


def _overlaps(graph: StepGraph, ops: Sequence[Op]) -> Iterator[str]:
    needs = dependences(ops)
    work = [index for index, op in enumerate(ops) if op.kind in _WORK]
    for index, call in enumerate(ops):
        if call.starts_transfers:
            yield f"  {index + 1}. {call.site} already starts its own transfers"
        if call.kind is not OpKind.COLLECTIVE:
            continue
        yield f"  {index + 1}. {call.site}"
        free = [i for i in work if i not in needs[index] and index not in needs[i]]
        feeding = [i for i in work if i in needs[index]]
        fed = [i for i in work if index in needs[i]]
        if free:
            yield f"     is independent of {_listed(ops, free)}, and can run at the same time"
        for side, found in (("follows", feeding), ("precedes", fed)):
            by_reason = defaultdict(list)
            for i in found:
                by_reason[_why_whole(graph, ops[i])].append(i)
            for reason, alike in by_reason.items():
                stays = "stays" if len(alike) == 1 else "stay"
                how = f"{stays} whole: {reason}" if reason else "can be cut into chunks"
                yield f"     {side} {_listed(ops, alike)}, which {how}"
        if not work:
            yield "     has no computation to hide behind"


def _listed(ops: Sequence[Op], indices: Sequence[int]) -> str:
    """A long run of neighbours is given by its ends."""
    parts = []
    for _, pairs in groupby(enumerate(indices), key=lambda pair: pair[1] - pair[0]):
        names = [f"{i + 1}. {ops[i].site.name}" for _, i in pairs]
        parts += [f"{names[0]} to {names[-1]}"] if len(names) > _MOST_NAMED else names
    return ", ".join(parts)


def _why_whole(graph: StepGraph, op: Op) -> str:
    if op.kind is OpKind.GEMM:
        return "no schedule cuts a call of cuBLASLt" if op.is_lt_matmul else ""
    if op.kind is not OpKind.KERNEL:
        is_on_device = op.writes and (op.reads or op.kind is OpKind.FILL)
        return "" if is_on_device else "it copies to or from the host"
    footprint = graph.kernels[op.site]
    if footprint.splits and all(a.stride == "0" for s in footprint.splits for a in s.accesses):
        return "no address follows its block index"
    return footprint.reason


def _kernels(graph: StepGraph) -> Iterator[str]:
    for site, footprint in graph.kernels.items():
        if not footprint.splits:
            yield f"  {site} cannot be split: {footprint.reason}"
            continue
        axes = " or ".join(split.axis for split in footprint.splits)
        resizable = ", and takes a grid of any size" if footprint.resizable else ""
        best = footprint.splits[0]
        yield f"  {site} splits along {axes}{resizable}. With b = blockIdx.{best.axis}, it"
        yield from (f"     {_access(access)}" for access in best.accesses)


def _access(access: Access) -> str:
    verb = "writes" if access.writes else "reads"
    pointer = access.pointer if isinstance(access.pointer, str) else f"argument {access.pointer}"
    if access.is_anywhere:
        return f"{verb} {pointer} anywhere"
    start = [access.offset] if access.offset != "0" else []
    for index, step in (("b", access.stride), ("j", access.pitch)):
        if step != "0":
            start.append(f"{index} * ({step})" if " " in step else f"{index} * {step}")
    edge = access.edge
    only = f", in the {'last' if edge.is_last else 'first'} {edge.depth} alone" if edge else ""
    return f"{verb} {pointer}: {access.bytes} bytes at {' + '.join(start) or 0}{only}"


def _buffers(ranges: Sequence[ByteRange]) -> str:
    return ", ".join(dict.fromkeys(each.buffer for each in ranges))


def _sizes(sizes: Sequence[int]) -> str:
    return " x ".join(map(str, sizes[: 3 if sizes[2] > 1 else 2 if sizes[1] > 1 else 1]))


def _bytes(count: int) -> str:
    for unit, size in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= size:
            return f"{count / size:.3g} {unit}"
    return f"{count} bytes"
