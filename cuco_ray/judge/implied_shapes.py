"""Shapes that are both large and ragged. Listed shapes are usually one or the other."""

from collections.abc import Iterable
from itertools import permutations

from cuco_ray.judge.recording.shapes import ShapeSpace
from cuco_ray.workload import Dims, Workload

_MOST_SINGLE_DIMS = 3


class ImpliedShapes:
    """They keep what all listed shapes share: divisors, powers of two, and dims that divide."""

    def __init__(self, workload: Workload) -> None:
        self._workload, self._space = workload, ShapeSpace(workload)
        self._listed = self._space.listed
        self._free = [
            name
            for name in self._space.ranges
            if any(dims[name].bit_count() > 1 for dims in self._listed)
        ]
        self._divisions = [
            pair
            for pair in permutations(workload.dims, 2)
            if all(_divides(dims, *pair) for dims in self._listed)
        ]

    def below(self, full: Dims) -> list[Dims]:
        """All dims ragged, near `full` and halfway to the next listed size; then one at a time.

        A fast path for aligned rows runs only while the other dims are as in `full`.
        """
        names = sorted(self._free, key=lambda name: -full[name])
        near = [(name, full[name] - 1) for name in names]
        halfway = [(name, (full[name] + self._next_below(full, name)) // 2) for name in names]
        found: list[Dims] = []
        for limits in (near, halfway, *([limit] for limit in near[:_MOST_SINGLE_DIMS])):
            if (dims := self.ragged(full, limits)) not in (*self._listed, full, *found):
                found.append(dims)
        return found

    def ragged(self, base: Dims, limits: Iterable[tuple[str, int]]) -> Dims:
        """Lowers each dim to an odd multiple of its step within the limit, where that is legal."""
        dims = base
        for name, limit in limits:
            if name not in self._free:
                continue
            sizes = self._space.ranges[name]
            steps = limit // sizes.step
            lowered = self._space.resized(dims, {name: (steps - (steps % 2 == 0)) * sizes.step})
            if lowered[name] in sizes and self._is_legal(lowered, base):
                dims = lowered
        return dims

    def _next_below(self, full: Dims, name: str) -> int:
        return max((d[name] for d in self._listed if d[name] < full[name]), default=full[name])

    def _is_legal(self, dims: Dims, base: Dims) -> bool:
        return (
            self._space.allows(dims)
            and all(_divides(dims, *pair) for pair in self._divisions)
            and all(b.bytes_at(dims) <= b.bytes_at(base) for b in self._workload.buffers)
        )


def _divides(dims: Dims, divisor: str, multiple: str) -> bool:
    return dims[divisor] != 0 and dims[multiple] % dims[divisor] == 0
