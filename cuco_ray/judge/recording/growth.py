"""How an op's work grows with the dims: a power law, fitted to the recorded runs."""

import math
from collections import defaultdict
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from cuco_ray.ir import CallSite
from cuco_ray.judge.recording.trace import RawOp, Trace
from cuco_ray.workload import Dims

_MOST_POWER = 3
Place = tuple[int, CallSite, int]  # a rank, and which of its calls from that site


@dataclass(frozen=True)
class ScalingLaw:
    powers: Mapping[str, int]  # only those above 0
    dims: Dims  # of the larger shapes at which it was seen, the one with the least waste
    amount: float  # there

    def at(self, dims: Dims) -> float:
        ratios = ((dims[name] / self.dims[name]) ** power for name, power in self.powers.items())
        return self.amount * math.prod(ratios)


def _observations(
    traces: Sequence[Trace], place: Place, measure: Callable[[RawOp], float]
) -> list[tuple[Dims, float]]:
    """A loop's late turns run at too few shapes for a fit, so an equal earlier turn stands in."""
    turns: dict[Place, dict[int, float]] = defaultdict(dict, {place: {}})
    for at, trace in enumerate(traces):
        for op in trace.ops:
            is_same_call = op["place"][:2] == place[:2] and not op.get("stopped")
            if is_same_call and (amount := measure(op)) > 0:
                turns[op["place"]][at] = amount
    own = turns[place]
    equal = (turn for turn in turns.values() if own and own.items() <= turn.items())
    return [(traces[at].probe.dims, n) for at, n in max(equal, key=len, default={}).items()]


def growth_of(
    traces: Sequence[Trace],
    place: Place,
    measure: Callable[[RawOp], float],
    derived: Container[str],
) -> ScalingLaw:
    """The law leaves out the `derived` dims, which only repeat what the others say."""
    seen = _observations(traces, place, measure)
    if not seen:
        return ScalingLaw({}, {}, 0)
    names = [name for name in seen[0][0] if all(dims[name] > 0 for dims, _ in seen)]
    names = [name for name in names if name not in derived]
    sizes = np.log([[dims[name] for name in names] for dims, _ in seen])
    amounts = np.log([amount for _, amount in seen])
    largest = int(amounts.argmax())
    weights = (1 + amounts - amounts.min())[:, None] ** 2  # small shapes are mostly rounding
    sizes, amounts = sizes - sizes[largest], (amounts - amounts[largest])[:, None]
    fitted = np.linalg.lstsq(sizes * weights, amounts * weights, rcond=None)[0][:, 0]
    powers = {name: min(round(p), _MOST_POWER) for name, p in zip(names, fitted, strict=True)}
    powers = {name: power for name, power in powers.items() if power > 0}
    larger = sorted(seen, key=lambda each: -each[1])[: len(seen) // 2 + 1]
    laws = (ScalingLaw(powers, dims, amount) for dims, amount in larger)
    return min(laws, key=lambda law: law.at(seen[largest][0]))


def flops_of(op: RawOp) -> float:
    """On the tensor cores, or by cuBLAS."""
    flops: float = op.get("flops", 0)
    return 2 * op["m"] * op["n"] * op["k"] * op["batches"] if op["kind"] == "gemm" else flops
