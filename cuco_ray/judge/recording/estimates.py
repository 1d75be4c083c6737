"""What workload.yaml may leave out, worked out from the traces: `cost` and `sim_dims`."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from operator import itemgetter

from cuco_ray.ir import ByteRange, StepGraph
from cuco_ray.judge.recording.growth import growth_of
from cuco_ray.judge.recording.shapes import ShapeSpace
from cuco_ray.judge.recording.trace import RawOp, Trace
from cuco_ray.workload import Dims, Workload
from cuco_ray.workload.expressions import evaluate, names_in

_TILE_SHRINK = 16  # CUCO_SIM_SHRINK
_SHORT = 128  # such a dim shrinks last: it may count the blocks between a grid's edges
_USUAL_BYTES, _MOST_BYTES = 256 << 10, 4 << 20  # of a rank's buffers at sim_dims
_LEAST_SIZE = 16
_MOST_MISFIT = 0.05  # of a cost at sim_dims
_USEFUL_SHARE = 0.75  # of the work, that a halving may leave
_MOST_ROUNDING = 1 / 15  # of a size at sim_dims
_MOST_EXCESS = 1.3  # of a dim's share of a flat buffer at sim_dims, over that at the timed shape


def total_expression(
    space: ShapeSpace, timed: Trace, traces: Sequence[Trace], measure: Callable[[RawOp], float]
) -> str:
    """The busiest rank's sum over its ops, as an expression in the dims."""
    dims = timed.probe.dims
    ranks: dict[int, dict[str, Fraction]] = defaultdict(lambda: defaultdict(Fraction))
    totals: dict[int, float] = defaultdict(float)
    for op in timed.ops:
        growth = growth_of(traces, op["place"], measure, space.derived)
        if amount := round(growth.at(dims) if op.get("stopped") else measure(op)):
            factors = [name for name, power in growth.powers.items() for _ in range(power)]
            if length := _flat_length(space, traces, op, measure):
                factors = [f"({length})"]
            if size := math.prod(evaluate(factor, dims) for factor in factors):
                ranks[op["rank"]][" * ".join(factors)] += Fraction(amount, size)
                totals[op["rank"]] += amount
    if not totals:
        return "0"
    terms = ranks[max(totals, key=lambda rank: totals[rank])]
    return " + ".join(_term(factor, names) for names, factor in terms.items())


def true_to_both(
    expression: str, workload: Workload, small: Trace, measure: Callable[[RawOp], float]
) -> str:
    """The simulator scales its times by the expression's ratio between `small` and the timed shape.

    Where no power law gives that, as for `2 ** qubits`, a line through both does. It follows the
    buffer that grows most nearly as the amount.
    """
    totals: dict[int, float] = defaultdict(float)
    for op in small.ops:
        totals[op["rank"]] += measure(op)
    few, many = round(max(totals.values(), default=0)), evaluate(expression, workload.dims)
    if not 0 < few < many or abs(evaluate(expression, small.probe.dims) / few - 1) < _MOST_MISFIT:
        return expression
    sizes = (" * ".join(f"({extent})" for extent in b.shape) or "1" for b in workload.buffers)
    ends = {
        size: (evaluate(size, small.probe.dims), evaluate(size, workload.dims)) for size in sizes
    }
    misfits = {
        size: abs(math.log(high / low * few / many))
        for size, (low, high) in ends.items()
        if 0 < low < high
    }
    if not misfits:
        return expression
    size = min(misfits, key=misfits.__getitem__)
    low, high = ends[size]
    return f"max(0, {few} + {many - few} * ({size} - {low}) / {high - low})"


def _flat_length(
    space: ShapeSpace, traces: Sequence[Trace], op: RawOp, measure: Callable[[RawOp], float]
) -> str | None:
    """The sum that the op's work is a multiple of, as when it sends a flat buffer of tensors."""
    for length in space.sums:
        seen = {
            (evaluate(length, trace.probe.dims), measure(each))
            for trace in traces
            for each in trace.ops
            if each["place"] == op["place"] and not each.get("stopped")
        }
        ratios = {Fraction(amount) / size if size > 0 else 0 for size, amount in seen}
        if len(seen) > 2 and len(ratios) == 1 and 0 not in ratios:
            return length
    return None


def _term(factor: Fraction, names: str) -> str:
    factor = factor.limit_denominator(1 << 16) or factor
    parts = [str(factor.numerator)] * (factor.numerator != 1 or not names) + [names] * bool(names)
    return " * ".join(parts) + (f" / {factor.denominator}" if factor.denominator > 1 else "")


def tables(graph: StepGraph, workload: Workload) -> tuple[str, ...]:
    """The buffers that some kernel may touch anywhere."""
    found = set()
    for op in (op for rank in graph.ops for op in rank):
        if op.launch:
            pointers = (a.pointer for a in graph.kernels[op.site].whole or () if a.is_anywhere)
            targets = (op.launch.arguments[p] if isinstance(p, int) else p for p in pointers)
            found |= {each.buffer if isinstance(each, ByteRange) else each for each in targets}
    return tuple(buffer.name for buffer in workload.buffers if buffer.name in found)


def simulated_shape(space: ShapeSpace, timed: Trace, traces: Sequence[Trace]) -> Dims:
    """Each GEMM's output shrinks as the simulator's tiles do, so the step keeps its waves."""
    dims = full = timed.probe.dims
    gemms = [op for op in timed.ops if op["kind"] == "gemm"]
    gemms.sort(key=lambda op: -op["m"] * op["n"] * op["k"] * op["batches"])
    settled: set[str] = set()
    for op, edge in ((op, edge) for op in gemms for edge in ("m", "n", "batches")):
        powers = growth_of(traces, op["place"], itemgetter(edge), space.derived).powers
        free = [name for name in powers if name not in settled and name in space.ranges]
        while edge != "batches" and _shrinkage(full, dims, powers) * 1.5 < _TILE_SHRINK:
            if not (smaller := _halve_one(space, dims, free, least=1)):
                break
            dims = smaller
        settled |= set(powers)
    for op in timed.ops:
        if length := _flat_length(space, traces, op, sent_bytes):
            dims = _in_proportion(space, length, full, dims, settled)
            settled |= names_in(length) if names_in(length) & settled else set()
    others = [name for name in space.ranges if name not in settled]
    long = [name for name in others if full[name] > _SHORT]
    for names, most, least in (
        (long, _USUAL_BYTES, _LEAST_SIZE),
        (others, _USUAL_BYTES, _LEAST_SIZE),
        (list(space.ranges), _MOST_BYTES, 1),
    ):
        while space.bytes_at(dims) > most:
            if not (smaller := _halve_one(space, dims, names, least)):
                break
            dims = smaller
    return _aligned(space, full, dims)


def _aligned(space: ShapeSpace, full: Dims, dims: Dims) -> Dims:
    """Gives sizes back the factors of two that halving took, as far as rounding can.

    Without them a block lies across two rows or frames, and ties parts of the step that are apart.
    """
    for name, sizes in space.ranges.items():
        size, factor = dims[name], full[name] & -full[name]
        while factor > 1:
            near = round(size / factor) * factor
            is_near = near in sizes and abs(near - size) <= _MOST_ROUNDING * size
            if is_near and space.allows(rounded := space.resized(dims, {name: near})):
                dims = rounded
                break
            factor //= 2
    return dims


def sent_bytes(op: RawOp) -> float:
    return float(op.get("link_bytes", 0) + op.get("node_bytes", 0))


def _in_proportion(space: ShapeSpace, length: str, full: Dims, dims: Dims, kept: set[str]) -> Dims:
    """Each tensor keeps its share of a flat buffer, and so arrives as early in the transfer."""

    def share(name: str, at: Dims) -> float:
        return evaluate(length, {**at, name: 2 * at[name]}) / evaluate(length, at) - 1

    free = sorted(names_in(length) & space.ranges.keys() - kept)
    while True:
        large = [name for name in free if share(name, dims) > _MOST_EXCESS * share(name, full)]
        if not (smaller := _halve_one(space, dims, large, least=1)):
            return dims
        dims = smaller


def lightened(space: ShapeSpace, dims: Dims, work_at: Callable[[Dims], float], most: float) -> Dims:
    """Halves dims while that helps: a kernel may do far more work than its buffers suggest."""
    work = work_at(dims)
    while work > most and (smaller := _halve_one(space, dims, list(space.ranges), least=1)):
        if (less := work_at(smaller)) > _USEFUL_SHARE * work:
            break
        dims, work = smaller, less
    return dims


def _shrinkage(full: Dims, dims: Dims, powers: Mapping[str, int]) -> float:
    return math.prod((full[name] / max(dims[name], 1)) ** power for name, power in powers.items())


def _halve_one(space: ShapeSpace, dims: Dims, names: Sequence[str], least: int) -> Dims | None:
    """The largest that makes the buffers smaller."""
    for name in sorted(names, key=lambda name: -dims[name]):
        smaller = space.halved(dims, name)
        if smaller and smaller[name] >= least and space.bytes_at(smaller) < space.bytes_at(dims):
            return smaller
    return None
