"""The order of a buffer's extents in memory. A program multiplies them in any order."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations, permutations

import numpy as np

from cuco_ray.frontend.cuda.buffers import ImportedBuffer
from cuco_ray.ir.intervals import Rows
from cuco_ray.judge.recording.trace import RawOp, Trace
from cuco_ray.workload.dtypes import BY_CUDA_CODE, ITEM_BYTES
from cuco_ray.workload.expressions import evaluate

_MOST_EXTENTS = 6
_ENDS = ("send", "recv", "src", "dst")


def in_memory_order(
    buffers: Sequence[ImportedBuffer], traces: Sequence[Trace]
) -> list[ImportedBuffer]:
    """With the order whose strides the step takes most, and that is nearest to the program's."""
    strides = [_strides_in(trace) for trace in traces]

    def is_taken(buffer: ImportedBuffer, inner: Sequence[int]) -> bool:
        sizes = (
            math.prod(evaluate(buffer.shape[at], trace.probe.dims) for at in inner)
            for trace in traces
        )
        return all(
            size > 1 and size * ITEM_BYTES[buffer.dtype] in seen[buffer.name]
            for size, seen in zip(sizes, strides, strict=True)
        )

    def ordered(buffer: ImportedBuffer) -> ImportedBuffer:
        def merit(order: Sequence[int]) -> tuple[int, int]:
            taken = sum(is_taken(buffer, order[at:]) for at in range(1, len(order)))
            return taken, -sum(a > b for a, b in combinations(order, 2))

        if len(buffer.shape) > _MOST_EXTENTS:
            return buffer
        best = max(permutations(range(len(buffer.shape))), key=merit)
        return replace(buffer, shape=[buffer.shape[at] for at in best])

    return list(map(ordered, buffers))


def _strides_in(trace: Trace) -> dict[str, set[int]]:
    """In bytes, by allocation."""
    found: dict[str, set[int]] = defaultdict(set)
    for op in trace.ops:
        for (allocation, offset), *strides in _pointers_of(op):
            found[trace.allocations[allocation].name] |= {offset, *strides}
        for name, touches in trace.touches_of(op).items():
            found[name] |= {*_usual_steps(touches.reads), *_usual_steps(touches.writes)}
    for op in (*trace.ops, *reversed(trace.ops)):  # what is moved keeps its layout
        ends = [trace.allocations[op[key][0]].name for key in _ENDS if op.get(key)]
        found |= dict.fromkeys(ends, set().union(*(found[name] for name in ends)))
    return found


def _pointers_of(op: RawOp) -> Iterator[tuple[Sequence[int], *tuple[int, ...]]]:
    """Each with the strides that the call itself names."""
    if op["kind"] == "kernel":
        yield from ((a["at"],) for a in op["arguments"] if isinstance(a, dict) and a["at"])
    elif op["kind"] == "gemm":
        for key in filter(op.get, "abcd"):
            code, *strides = op[f"{key}_layout"]
            yield op[key], *(stride * BY_CUDA_CODE[code].bytes for stride in strides)
    else:
        yield from ((op[key], op["bytes"]) for key in _ENDS if op.get(key))


def _usual_steps(rows: Rows) -> Iterator[int]:
    """From one run of a block's bytes to its next, and from one block's first to the next one's."""
    rows = rows[np.lexsort((rows[:, 1], rows[:, 0]))]
    firsts = rows[np.unique(rows[:, 0], return_index=True)[1], 1]
    for steps in (np.diff(rows[:, 1])[np.diff(rows[:, 0]) == 0], np.diff(firsts)):
        values, counts = np.unique(steps, return_counts=True)
        yield from values[counts == counts.max(initial=0)].tolist()
