"""Each buffer's role, from the bytes that the step was seen to read and write."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from cuco_ray.frontend.cuda.buffers import ImportedBuffer
from cuco_ray.frontend.cuda.program_run import AllocationKey
from cuco_ray.frontend.cuda.region import StepRegion, leaves, pointers
from cuco_ray.judge.recording.trace import RawOp, Trace, matrices_of, vectors_of
from cuco_ray.workload import Role
from cuco_ray.workload.dtypes import BY_CUDA_CODE
from cuco_ray.workload.expressions import names_in

_Access = tuple[bool, int, int, int]
"""Whether it writes, the allocation, and the offsets of its start and its end."""


class OutOfBounds(Exception):
    pass


@dataclass(frozen=True)
class BufferUse:
    """Of one buffer, by any rank."""

    reads_old: bool = False  # bytes that the step had not written
    writes: bool = False
    leaves_old: bool = False  # bytes that it never writes
    leaves_unread: bool = False  # bytes that it writes last

    def __or__(self, other: "BufferUse") -> "BufferUse":
        return BufferUse(
            *(a or b for a, b in zip(vars(self).values(), vars(other).values(), strict=True))
        )


def uses_in(trace: Trace) -> dict[str, BufferUse]:
    written = [np.zeros(each.size, bool) for each in trace.allocations]
    unread = [mask.copy() for mask in written]
    reads_old = [False] * len(written)
    for op in trace.ops:
        for writes, index, start, end in sorted(accesses_of(trace, op)):
            if not trace.allocations[index].declared:
                continue
            if end > len(written[index]):
                raise OutOfBounds(
                    f"{op['name']} goes past the end of {trace.allocations[index].name}"
                )
            unread[index][start:end] = writes
            if writes:
                written[index][start:end] = True
            elif not reads_old[index]:
                reads_old[index] = not written[index][start:end].all()
    found: dict[str, BufferUse] = {}
    for each, old, mask, last in zip(trace.allocations, reads_old, written, unread, strict=True):
        use = BufferUse(old, bool(mask.any()), not mask.all(), bool(last.any()))
        found[each.name] = found.get(each.name, BufferUse()) | use
    return found


def initialisers(trace: Trace) -> int:
    """How many of the step's first calls read nothing, and so only make up its inputs."""
    work = [op for op in trace.ops if op["rank"] == 0 and not op["kind"].startswith("event")]
    reading = (i for i, op in enumerate(work) if not all(a[0] for a in accesses_of(trace, op)))
    count = next(reading, 0)
    if any(use.reads_old for use in uses_in(trace).values()):  # a fill may be the step's own
        return max((i + 1 for i in range(count) if work[i]["kind"] == "kernel"), default=0)
    return count


def guessed_uses(
    region: StepRegion, buffers: Mapping[AllocationKey, ImportedBuffer]
) -> dict[str, BufferUse]:
    """Without a run: whatever is not passed as `const` may be read and written."""
    found = {buffer.name: BufferUse(reads_old=True) for buffer in buffers.values()}
    for event in (event for rank in range(region.run.world) for event in region.work(rank)):
        for each in leaves(event["arguments"]):
            if each.get("at") and not each["type"].startswith("const"):
                buffer = buffers[region.run.allocations[each["at"][0]]["key"]]
                found[buffer.name] = BufferUse(True, True, True, True)
    return found


def roles_of(
    buffers: Mapping[AllocationKey, ImportedBuffer],
    uses: Mapping[str, BufferUse],
    regions: Sequence[StepRegion],
) -> dict[str, Role]:
    wanted = {key for region in regions for key in _used_afterwards(region)}
    roles = {}
    for key, buffer in buffers.items():
        use = uses.get(buffer.name, BufferUse())
        if not use.writes:
            roles[buffer.name] = Role.INPUT if use.reads_old else Role.SCRATCH
        elif use.reads_old:
            roles[buffer.name] = Role.INOUT
        elif use.leaves_unread or key in wanted:
            roles[buffer.name] = Role.INOUT if use.leaves_old else Role.OUTPUT
        else:
            roles[buffer.name] = Role.SCRATCH
    weights = _weights(buffers, [name for name in roles if roles[name] is Role.INPUT], regions[0])
    drawn = {name for name, role in roles.items() if role in (Role.INPUT, Role.INOUT)} - weights
    return roles | dict.fromkeys(weights if drawn else (), Role.WEIGHT)


def _weights(
    buffers: Mapping[AllocationKey, ImportedBuffer], read_only: Collection[str], region: StepRegion
) -> set[str]:
    """The floats that are never sent, and do not grow with the batch: the first dim of what is."""
    transfers = (event for event in region.work(0) if event["name"].startswith("nccl"))
    keys = (region.run.allocations[at[0]]["key"] for event in transfers for at in pointers(event))
    moved = [buffers[key] for key in keys]
    extents = (names_in(extent) - {"world"} for buffer in moved for extent in buffer.shape)
    batch = next(filter(None, extents), set())
    if not batch:
        return set()
    grows = {b.name for b in buffers.values() if any(names_in(e) & batch for e in b.shape)}
    floats = {b.name for b in buffers.values() if "float" in b.dtype and b not in moved}
    return (floats - grows).intersection(read_only) if grows.intersection(read_only) else set()


def _used_afterwards(region: StepRegion) -> Iterator[AllocationKey]:
    """Copied to the host, or passed where the step does not pass it."""
    for rank in range(region.run.world):
        own = {
            (e["stack"], i, at[0]) for e in region.work(rank) for i, at in enumerate(pointers(e))
        }
        for event in [*region.calls[rank], *region.later(rank)]:
            found = [event["at"][0]] if event["kind"] == "readback" and event["at"] else []
            if event["kind"] == "work":
                passed = enumerate(pointers(event))
                found = [at[0] for i, at in passed if (event["stack"], i, at[0]) not in own]
            yield from (region.run.allocations[index]["key"] for index in found)


def accesses_of(trace: Trace, op: RawOp) -> Iterator[_Access]:
    def at(key: str, size: int, writes: bool, offset: int = 0) -> list[_Access]:
        place = op.get(key)
        return (
            [(writes, place[0], place[1] + offset, place[1] + offset + size)]
            if place and size
            else []
        )

    if op["kind"] == "kernel":
        rows = trace.touched[trace.touched[:, 0] == op["index"]]
        for index, kind, start, end in np.unique(rows[:, 2:], axis=0).tolist():
            yield from (
                (writes, index, start, end) for writes in ([False], [True], [False, True])[kind]
            )
    elif op["kind"] == "collective":
        yield from at("send", op["send_bytes"], False) + at("recv", op["recv_bytes"], True)
    elif op["kind"] in ("copy", "fill"):
        extent = op["dst_bytes" if op["kind"] == "copy" else "bytes"]
        yield from at("src", op.get("src_bytes", 0), False) + at("dst", extent, True)
        yield from at("dst", extent, False) if extent != op["bytes"] else ()
    elif op["kind"] == "gemm":
        for key, size in vectors_of(op).items():
            yield from at(key, size, False)
        for key, (height, columns) in matrices_of(op).items():
            code, leading, stride = op[f"{key}_layout"]
            width = BY_CUDA_CODE[code].bytes
            for batch, column in np.ndindex(op["batches"], columns):
                offset = (batch * stride + column * leading) * width
                yield from at(key, height * width, key == "d", offset)
