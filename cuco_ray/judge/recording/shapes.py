"""Shapes that a workload does not list, but that its own shapes suggest it can run."""

import math
import random
from collections.abc import Callable, Iterator, Mapping

from cuco_ray.workload import Dims, Workload
from cuco_ray.workload.expressions import ExpressionError, evaluate, names_in

_TRIES = 200


class ShapeSpace:
    """A dim may be any multiple of its values' common divisor, from the least to the greatest."""

    def __init__(self, workload: Workload) -> None:
        self._workload = workload
        listed = [workload.dims, workload.sim_dims, *workload.check_dims, *workload.extra_dims]
        self.listed, self.derived = listed, dict(workload.formulas)
        self.sums = [size for buffer in workload.buffers for size in buffer.shape if "+" in size]
        values = {name: [dims[name] for dims in listed] for name in workload.dims}
        self.ranges = {
            name: range(min(sizes), max(sizes) + 1, math.gcd(*sizes))
            for name, sizes in values.items()
            if min(sizes) < max(sizes) and name not in self.derived
        }

    def resized(self, dims: Dims, sizes: Mapping[str, int]) -> Dims:
        """Unchanged where a derived dim would have no value."""
        try:
            found = self._workload.resized(dims, sizes)
        except ExpressionError:
            return dims
        return found if min(found.values()) >= 0 else dims

    def roomier(self, dims: Dims) -> list[Dims]:
        """Each derived dim beyond its formula, as the caller of an export may give a capacity."""
        steps = {name: math.gcd(*(each[name] for each in self.listed)) for name in self.derived}
        return list(filter(self.allows, ({**dims, n: dims[n] + step} for n, step in steps.items())))

    def allows(self, dims: Dims) -> bool:
        workload = self._workload
        try:
            filled = all(min(b.shape_at(dims), default=1) > 0 for b in workload.buffers)
            return filled and all(evaluate(rule, dims) for rule in workload.require)
        except ExpressionError:
            return False

    def bytes_at(self, dims: Dims) -> int:
        return self._workload.bytes_at(dims)

    def nearest(self, name: str, size: float) -> int:
        sizes = self.ranges[name]
        return sizes[max(0, min(len(sizes) - 1, round((size - sizes.start) / sizes.step)))]

    def halved(self, dims: Dims, name: str) -> Dims | None:
        """If need be, along with the dims that `require` ties to it, as a capacity's counts."""
        rules = [names_in(rule) & self.ranges.keys() for rule in self._workload.require]
        tied = {name}.union(*(names for names in rules if name in names))
        for names in ({name}, tied):
            smaller = self.resized(dims, {n: self.nearest(n, dims[n] / 2) for n in names})
            if smaller[name] < dims[name] and self.allows(smaller):
                return smaller
        return None

    def small(self, count: int, elements: int) -> list[Dims]:
        """About so many in a buffer. Dims are unrelated, so that only true formulas fit them."""
        edge = float(elements)
        while edge > 4 and self._largest(self._with_edge(edge)) > elements:
            edge *= 0.9
        most = self._with_edge(edge)
        # Even a dim with a coarse step must take a few values.
        most = {name: max(most[name], min(2 * r.step, r[-1])) for name, r in self.ranges.items()}
        return self._drawn(count, lambda name, rng: most[name] * rng.uniform(0.3, 1.1))

    def large(self, count: int) -> list[Dims]:
        dims = self._workload.dims
        return self._drawn(count, lambda name, rng: dims[name] * rng.uniform(0.55, 1))

    def _with_edge(self, edge: float) -> Dims:
        return self.resized(self._workload.dims, {n: self.nearest(n, edge) for n in self.ranges})

    def _largest(self, dims: Dims) -> int:
        try:
            return max(math.prod(buffer.shape_at(dims)) for buffer in self._workload.buffers)
        except ExpressionError:
            return 0

    def _drawn(self, count: int, size: Callable[[str, random.Random], float]) -> list[Dims]:
        rng, workload = random.Random(0), self._workload

        def draws() -> Iterator[Dims]:
            for _ in range(_TRIES):
                sizes = {name: self.nearest(name, size(name, rng)) for name in self.ranges}
                yield self.resized(workload.dims, sizes)

        found: list[Dims] = []
        for dims in draws():
            if dims not in (workload.dims, *workload.check_dims, *found) and self.allows(dims):
                found.append(dims)
            if len(found) == count:
                break
        return found
