"""Which of a program's numbers are the step's dims, and the step at other values of them."""

import keyword
import math
import random
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from operator import ne

from cuco_ray.errors import UserError
from cuco_ray.frontend.cuda.program import LOOPS
from cuco_ray.frontend.cuda.program_run import Event, ProgramRun, ProgramRunner
from cuco_ray.frontend.cuda.region import StepRegion, find_region, leaves
from cuco_ray.source.query import words
from cuco_ray.source.syntax import text_of

Shape = Mapping[int, int]
"""Values of the program's sizes, by their indices."""

_LEAST_SIZE, _SMALL = 8, (256, 4096)
_RANDOM_SAMPLES, _MOST_RANKS = 5, 16
_MANY_EVENTS, _FEW_PASSES = 2000, 4
_REDUCTIONS, _MOST_REDUCED = (16, 256), 8
_TAKEN = ("world", "nodes", "ranks_per_node", "rank", "min", "max", "cdiv", "r")


@dataclass(frozen=True)
class ShapeSample:
    shape: Shape
    region: StepRegion


class ShapeSampler:
    def __init__(self, runner: ProgramRunner, world: int) -> None:
        self._runner, self.world, self.skip = runner, world, 0
        self._runs: dict[object, ProgramRun] = {}
        run = self._run({}, world)
        self.too_large: dict[int, int] = {}  # the program's own values of those that were reduced
        if run.is_out_of_memory and find_region(runner, run) is None:
            run = self._runs[(world,)] = self._reduce(run)
        if (region := find_region(runner, run)) is None:
            raise UserError(_why_no_step(runner, run))
        self._structure = region.structure
        self.values = _sizes_in(run) | runner.reduced
        self.dims: dict[int, str] = {}  # their names
        self.grain: dict[int, int] = {}  # what each must be a multiple of
        self.floor: dict[int, int] = {}  # the least value that worked, where a smaller one did not
        self.is_regular = True  # whether its calls were the same wherever it ran
        self._shapes: list[Shape] = [{}]
        self._shorten_loops(region)
        small = self._find_dims(region)
        self._find_grains(small)
        self._small = small
        self._find_rank_count()
        self._shapes += self._random_shapes(world, _RANDOM_SAMPLES)
        # Formulas that round differently disagree only near a multiple of a block's share.
        unit = 128 * world
        for steps in range(-3, 9):
            near = {i: -(-v // unit) * unit + steps * self.grain[i] for i, v in small.items()}
            self._shapes += [near] if min(near.values(), default=0) > 0 else []

    @property
    def own_shape(self) -> Shape:
        return {index: self.values[index] for index in self.dims}

    @property
    def full_shape(self) -> Shape:
        """With the sizes that were too large to run, if the step should take them."""
        full = {index: self.too_large.get(index, value) for index, value in self.own_shape.items()}
        return full if self.is_regular and self.allows(full) else self.own_shape

    def samples(self) -> list[ShapeSample]:
        """The first is at the program's own sizes."""
        shapes = {tuple(sorted(shape.items())): shape for shape in self._shapes}.values()
        found = (self.at(shape) for shape in shapes if self.allows(shape))
        return [sample for sample in found if sample]

    def in_other_worlds(self) -> list[ShapeSample]:
        """Empty unless one has four ranks or more, so that some are neither first nor last."""
        found = []
        for world in {self.world + 1, 2 * self.world, 4} - {self.world}:
            shapes = self._random_shapes(world, 2) if world <= _MOST_RANKS else []
            runs = ((shape, self._run(shape, world)) for shape in shapes)
            regions = ((shape, find_region(self._runner, run, self.skip)) for shape, run in runs)
            found += [ShapeSample(shape, region) for shape, region in regions if region]
        return found if any(s.region.run.world >= 4 for s in found) else []

    def at(self, shape: Shape) -> ShapeSample | None:
        """None if the program does not get to its step, or makes other calls in it."""
        run = self._run(shape, self.world)
        region = find_region(self._runner, run)
        if region and region.structure != self._structure:
            self.is_regular &= not (self.grain.keys() == self.dims.keys() and self.allows(shape))
            return None
        region = region and find_region(self._runner, run, self.skip)
        return ShapeSample({**self.own_shape, **shape}, region) if region else None

    def allows(self, shape: Shape) -> bool:
        return all(value % self.grain.get(index, 1) == 0 for index, value in shape.items())

    def coarsen(self) -> bool:
        """Keeps to multiples of the small sizes. Returns whether that changes anything."""
        coarse = {i: math.gcd(self._small[i], self.values[i]) for i in self.dims}
        is_new, self.grain = coarse != self.grain, coarse
        self._shapes += self._random_shapes(self.world, _RANDOM_SAMPLES) if is_new else ()
        return is_new

    def freeze(self) -> None:
        """Gives up the dims."""
        self.dims, self.grain, self._small, self._shapes = {}, {}, {}, [{}]

    def _run(self, shape: Shape, world: int) -> ProgramRun:
        changed = {i: v for i, v in sorted(shape.items()) if v != self.values[i]}
        if (key := (world, *changed.items())) not in self._runs:
            self._runs[key] = self._runner.run(world, changed)
        return self._runs[key]

    def _reduce(self, failed: ProgramRun) -> ProgramRun:
        """A run with one size made smaller, if that lets the program get to its step."""
        own = _sizes_in(failed)
        largest = sorted(own, key=lambda index: -own[index])[:_MOST_REDUCED]
        for factor, index in product(_REDUCTIONS, largest):
            if (value := own[index] // factor) >= _LEAST_SIZE:
                run = self._runner.run(self.world, {index: value})
                if find_region(self._runner, run):
                    self._runner.reduced, self.too_large = {index: value}, {index: own[index]}
                    return run
        return failed

    def _shorten_loops(self, region: StepRegion) -> None:
        """A number that only counts the passes is kept small, so that the other runs are quick."""
        runner, events = self._runner, len(region.run.events)
        # A dry run reads back zeros, so a loop that is long on real data may seem to converge.
        hidden = _in_loop_conditions(runner, region) if region.run.is_dry else set()
        for index in sorted(self.values, key=lambda index: -self.values[index]):
            is_hidden = runner.sizes[index].name in hidden
            if (events > _MANY_EVENTS or is_hidden) and self.values[index] > _FEW_PASSES:
                run = runner.run(self.world, {index: _FEW_PASSES})
                is_shorter = len(run.events) < events or is_hidden
                other = find_region(runner, run) if is_shorter else None
                if other and _calls(other) == _calls(region):
                    runner.reduced[index], events = _FEW_PASSES, len(run.events)

    def _find_dims(self, region: StepRegion) -> Shape:
        """Makes one number after another small, the greatest first, so that the runs get cheap."""
        shape: dict[int, int] = {}
        pending = sorted(self.values, key=lambda index: -self.values[index])
        pending = [index for index in pending if self._runner.reduced.get(index) != _FEW_PASSES]
        for index in pending:
            own = self.values[index]
            tries = [*(v for v in _SMALL if v < own // 2), own // 2] if own >= _LEAST_SIZE else []
            for value in tries:
                other = find_region(self._runner, self._run({**shape, index: value}, self.world))
                if other is None or other.structure != self._structure:
                    continue
                if _is_a_dim(region, other):
                    shape[index], region = value, other
                    self._shapes.append(dict(shape))
                    self.floor |= {index: value} if value != tries[0] else {}
                break
            else:  # it may be the capacity for another, which has yet to shrink
                pending += [index] if tries and pending.count(index) == 1 else []
        for index in sorted(shape):
            name = self._runner.sizes[index].name
            while name in (*_TAKEN, *self.dims.values()) or keyword.iskeyword(name):
                name += "_"
            self.dims[index] = name
        return shape

    def _find_grains(self, small: Shape) -> None:
        grain = {}
        for index, value in small.items():
            common = math.gcd(value, self.values[index])
            divisors = [d for d in range(1, min(common, 4096)) if common % d == 0][:12]

            def runs(step: int, index: int = index, value: int = value) -> bool:
                return any(self.at({**small, index: value + sign * step}) for sign in (-1, 1))

            grain[index] = next(filter(runs, divisors), common)
        self.grain, self.is_regular = grain, True

    def _find_rank_count(self) -> None:
        """A number such as `--gpus 2`, which must follow the world if the step is to run."""
        world, runner = 2 * self.world, self._runner
        equal = [
            i for i, value in self.values.items() if value == self.world and i not in self.dims
        ]
        if not equal or world > _MOST_RANKS:
            return
        shape = {index: 2 * value for index, value in self._small.items()}
        if find_region(runner, runner.run(world, shape)) is None:
            runs = ((index, runner.run(world, {**shape, index: world})) for index in equal)
            runner.rank_count = next((i for i, run in runs if find_region(runner, run)), None)

    def _random_shapes(self, world: int, count: int) -> Iterator[Shape]:
        rng = random.Random(world)
        for number in range(count if self.dims else 1):
            shape = {}
            for index, value in self._small.items():
                # In another world, one shape must suit a program that needs equal parts.
                grain = self.grain[index] * (world if world != self.world and number else 1)
                shape[index] = max(1, rng.randint(value // 2, 2 * value) // grain) * grain
            yield shape


def _sizes_in(run: ProgramRun) -> dict[int, int]:
    """The program's own values, of those that have only one."""
    logged = [(e["id"], e["value"]) for e in run.events if e["kind"] == "size"]
    return {i: v for i, v in logged if sum(i == other for other, _ in logged) == 1}


def _in_loop_conditions(runner: ProgramRunner, region: StepRegion) -> set[str]:
    """The names that decide how often the loops around the step go round."""
    found: set[str] = set()
    for line in runner.call_site(region.work(0)[0]):
        node = runner.program.statement_at(line)
        while node := node and node.parent:
            if node.type in LOOPS:
                found |= words(text_of(node.child_by_field_name("condition")))
    return found


def _calls(region: StepRegion) -> list[object]:
    """With their arguments and the sizes of their buffers, but not the addresses."""

    def value(argument: Event) -> Event:
        offset, factor = (argument.get("at") or [])[1:], argument.get("host", "")[:8]
        return {**argument, "at": offset, "host": factor}

    found: list[object] = [region.structure]
    for rank in range(region.run.world):
        found.append([each["bytes"] for each in region.allocations(rank).values()])
        for event in region.work(rank):
            found += [event.get("launch"), *map(value, leaves(event["arguments"]))]
    return found


def _is_a_dim(before: StepRegion, after: StepRegion) -> bool:
    """It sizes memory, the step's or some that feeds it, and leaves the blocks as they are."""

    def traits(region: StepRegion) -> tuple[object, ...]:
        work = [event for rank in range(region.run.world) for event in region.work(rank)]
        return (
            [event.get("launch", [])[3:6] for event in work],
            [[a["bytes"] for a in region.allocations(r).values()] for r in range(region.run.world)],
            [[each.get("integer") for each in leaves(event["arguments"])] for event in work],
            {each["bytes"] for each in region.run.allocations.values()},
        )

    blocks, buffers, numbers, memory = map(ne, traits(before), traits(after))
    return not blocks and (buffers or (numbers and memory))


def _why_no_step(runner: ProgramRunner, run: ProgramRun) -> str:
    name, marked = runner.program.unit.name, runner.program.marked
    communicates = any(event.get("name", "").startswith("nccl") for event in run.events)
    if marked and communicates:
        lines = f"lines {marked.first} to {marked.last} of {marked.file}"
        return f"{lines} do not call one of NCCL's collectives on every rank"
    if run.failure:
        return f"{name} does not get to its step with {run.world} ranks: {run.failure}"
    which = "on some of them" if communicates else "so it has none to fuse"
    return f"with {run.world} ranks, {name} calls none of NCCL's collectives, {which}"
