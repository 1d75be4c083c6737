"""Further small shapes, for grids that the others leave too short to show a pattern."""

from collections import defaultdict
from collections.abc import Sequence

from cuco_ray.judge.recording.growth import growth_of
from cuco_ray.judge.recording.shapes import ShapeSpace
from cuco_ray.judge.recording.trace import RawOp, Trace
from cuco_ray.workload import Dims

_BLOCKS = (3.4, 4.7, 3.8, 5.2)  # along the axis, in each new shape; the last block is ragged
_LONG, _FEWEST_BLOCKS, _FEWEST_SHAPES = 8, 3, 3


def short_axes(complete: Sequence[Trace], timed: Trace) -> list[tuple[RawOp, int]]:
    """The launches and axes with many blocks at the timed shape, but hardly ever in a full run."""
    shapes: dict[tuple[int, int], set[int]] = defaultdict(set)
    for at, trace in enumerate(complete):
        for op, axis in _axes(trace, _FEWEST_BLOCKS):
            shapes[op["kernel"], axis].add(at)
    long = {(op["kernel"], axis): op for op, axis in _axes(timed, _LONG)}
    return [(op, key[1]) for key, op in long.items() if len(shapes[key]) < _FEWEST_SHAPES]


def lengthened(
    space: ShapeSpace, axes: Sequence[tuple[RawOp, int]], traces: Sequence[Trace], small: list[Dims]
) -> list[Dims]:
    """The smallest shapes, with a few blocks along each of these axes that follows one dim."""
    per_block: dict[str, float] = {}
    for op, axis in axes:

        def blocks(each: RawOp, axis: int = axis) -> float:
            return float(each["grid"][axis] if each["grid"][axis] >= _FEWEST_BLOCKS else 0)

        law = growth_of(traces, op["place"], blocks, space.derived)
        if list(law.powers.values()) == [1] and (name := next(iter(law.powers))) in space.ranges:
            per_block[name] = max(per_block.get(name, 0), law.dims[name] / law.amount)
    found = (
        space.resized(dims, {n: space.nearest(n, count * each) for n, each in per_block.items()})
        for dims, count in zip(sorted(small, key=space.bytes_at), _BLOCKS, strict=False)
    )
    return [dims for dims in found if dims not in small and space.allows(dims)]


def _axes(trace: Trace, least: int) -> list[tuple[RawOp, int]]:
    launches = (op for op in trace.ops if "kernel" in op and not op["flops"])
    return [(op, axis) for op in launches for axis in range(3) if op["grid"][axis] >= least]
