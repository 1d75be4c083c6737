"""The rounds that a candidate goes through. Each kind exposes faults that the others let pass."""

import math
import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

from cuco_ray.judge.check.values import InputDistribution
from cuco_ray.workload import Dims, Workload

_RANKS_HELD_AT_FULL_SIZE = 4
_MANY_ELEMENTS = 256


@dataclass(frozen=True)
class InjectedDelay:
    rank: int | None  # None holds back what the link carries
    side: int | None  # None holds the rank's own stream
    ms: float


@dataclass(frozen=True)
class Round:
    dims: Dims
    gated: bool = False
    queued: bool = False  # the gate opens only when the host has enqueued the whole step
    replayed: bool = False
    hold: InjectedDelay | None = None
    values: InputDistribution = InputDistribution.USUAL
    cold: bool = False  # the first of a program that has just been loaded
    moved: bool = False  # the buffers that an export takes as pointers are at other addresses
    implied: bool = False  # the workload does not list its shape
    number: int | None = None  # in the long soak: the program's rounds so far, with this one

    def __str__(self) -> str:
        kind = "graph-replayed " if self.replayed else "" if self.gated else "free-running "
        which = "the first round after a fresh start" if self.cold else f"a {kind}round"
        text = f"{which} at {describe_dims(self.dims)}"
        if self.number is not None:
            text += f" (round {self.number} since the step was loaded)"
        if self.implied:
            text += " (a shape between the listed ones, where host.cu is right)"
        if self.values is not InputDistribution.USUAL:
            text += f", with {self.values.value}"
        if self.moved:
            text += ", with the buffers that are not symmetric at new addresses"
        if self.hold is None:
            return text
        if self.hold.rank is None:
            return f"{text}, with the link's deliveries held back"
        side = "" if self.hold.side is None else f"side stream {self.hold.side} of "
        return f"{text}, with {side}rank {self.hold.rank} held back"


def describe_dims(dims: Dims) -> str:
    given = (name for name in dims if name not in ("nodes", "ranks_per_node"))
    return " ".join(f"{name}={dims[name]}" for name in given)


@dataclass(frozen=True)
class RoundSchedule:
    full: Dims  # the timed shape
    small: Sequence[Dims]  # at least one
    world: int
    least: Dims  # the cheapest shape at which no buffer is empty
    medium: Dims  # the cheapest at which an output has many elements

    @classmethod
    def of(cls, workload: Workload, full: Dims) -> Self:
        def sizes(dims: Dims, results_only: bool = False) -> list[int]:
            buffers = (
                b for b in workload.buffers if b.is_result or (b.is_read and not results_only)
            )
            return [math.prod(buffer.shape_at(dims)) for buffer in buffers]

        small = workload.check_dims or (full,)
        by_cost = sorted([*small, full], key=lambda dims: sum(sizes(dims)))
        filled = [dims for dims in by_cost if min(sizes(dims))] or [full]
        many = (dims for dims in filled if max(sizes(dims, True)) >= _MANY_ELEMENTS)
        return cls(full, small, full["world"], filled[0], next(many, filled[-1]))

    def shapes(self) -> list[Dims]:
        every = [*self.small, self.full]
        return [dims for index, dims in enumerate(every) if dims not in every[:index]]

    def gated(self) -> list[Round]:
        """Plain mistakes, at every shape. Sizes change from round to round on one communicator."""
        return [Round(dims, gated=True) for small in self.small for dims in (small, self.full)]

    def free_running(self) -> list[Round]:
        """A fast rank enters the next round while a slow one still reads this one's output."""
        shapes = [round.dims for round in self.gated()]
        return [Round(dims) for dims in (*shapes, self.full, *self.small)]

    def held(self, sides: Iterable[int], ms: float, rng: random.Random) -> list[Round]:
        """Whatever does not wait for the late rank or stream runs a whole step too early."""
        ranks = rng.sample(range(self.world), self.world)
        rounds = []
        for side in (None, *sorted(sides)):
            for turn, rank in enumerate(ranks):
                hold = InjectedDelay(rank, side, ms)
                rounds.append(Round(self.small[-1 - turn % len(self.small)], hold=hold))
                if turn < _RANKS_HELD_AT_FULL_SIZE:
                    rounds.append(Round(self.full, hold=hold))
        return rounds

    def delayed(self, ms: float) -> list[Round]:
        """Whatever waits for time to pass, and not for the data, ends before the data is there."""
        return [
            Round(dims, hold=InjectedDelay(None, None, ms)) for dims in (self.small[-1], self.full)
        ]

    def replayed(self, ms: float) -> list[Round]:
        """A count that the host computed is frozen in the graph.

        It is stale from the second replay. If it is only compared for equality, that shows only
        when one graph is replayed twice running, with a late rank.
        """

        def replay(dims: Dims, late: int | None = None) -> Round:
            hold = None if late is None else InjectedDelay(late, None, ms)
            return Round(dims, replayed=True, hold=hold)

        running = [replay(self.least, late) for late in (None, *range(self.world), None)]
        full = [replay(self.full), replay(self.full, self.world - 1)]
        small = replay(self.small[-1])
        return [*full, small, *running, small, replay(self.full, 0)]

    def moved(self, confirming: bool) -> list[Round]:
        """The caller of an export may pass other pointers each time, so none may be kept."""
        return [Round(self.full if confirming else self.medium, moved=True)]

    def cold_starts(self, ms: float, confirming: bool) -> list[list[Round]]:
        """The first rounds of a program that is loaded afresh for each late rank."""
        starts = []
        for rank in range(self.world):
            for dims in (self.least, self.full) if confirming else (self.least,):
                first = Round(dims, hold=InjectedDelay(rank, None, ms), cold=True)
                second = Round(self.least, hold=InjectedDelay((rank + 1) % self.world, None, ms))
                starts.append([first, second])
        return starts

    def unusual(self, values: InputDistribution, confirming: bool) -> list[Round]:
        """A few elements show most of these faults. Some need many, or a path for large sizes."""
        needs_few = values in (
            InputDistribution.ZEROS,
            InputDistribution.CONSTANT,
            InputDistribution.NEGATIVE,
        )
        dims = self.full if confirming else self.least if needs_few else self.medium
        return [Round(dims, values=values)] * (2 if values is InputDistribution.CONSTANT else 1)

    def implied(self, dims: Dims, ms: float, rng: random.Random) -> list[Round]:
        """The first is gated, since NCCL may connect in it."""
        hold = InjectedDelay(rng.randrange(self.world), None, ms)
        return [Round(dims, gated=True, implied=True), Round(dims, hold=hold, implied=True)]

    def long_soak(
        self, numbers: range, ms: float, replayed: bool, rng: random.Random
    ) -> list[Round]:
        """A narrow count wraps in one of them. Each has a late rank, so the lost wait shows."""
        holds = {number: InjectedDelay(rng.randrange(self.world), None, ms) for number in numbers}
        return [Round(self.least, replayed=replayed, hold=holds[n], number=n) for n in numbers]

    def soak(self, count: int, ms: float, rng: random.Random) -> list[Round]:
        """Shapes and late ranks at random, for faults that need luck or many rounds."""

        def draw() -> Round:
            hold = InjectedDelay(rng.randrange(self.world), None, ms * rng.random())
            return Round(rng.choice([self.full, *self.small]), hold=rng.choice([None, None, hold]))

        return [draw() for _ in range(count)]
