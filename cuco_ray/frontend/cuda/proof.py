"""Runs the program and the workload on the same data, and compares what one step leaves."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice, takewhile

import numpy as np

from cuco_ray.build import Compiler, Target
from cuco_ray.build.toolchain import RECORDED, naming
from cuco_ray.frontend.cuda.buffers import ImportedBuffer
from cuco_ray.frontend.cuda.program_run import AllocationKey, Event, ProgramRun, ProgramRunner
from cuco_ray.frontend.cuda.region import StepRegion
from cuco_ray.frontend.cuda.roles import BufferUse, OutOfBounds, uses_in
from cuco_ray.frontend.cuda.samples import Shape, ShapeSample, ShapeSampler
from cuco_ray.judge.check import codec
from cuco_ray.judge.check.compare import LEAST_BOUND
from cuco_ray.judge.check.reference import PerRank
from cuco_ray.judge.recording.prober import Prober, probing
from cuco_ray.judge.recording.trace import QUICK_WORK, Probe, Trace
from cuco_ray.judge.runner.fork_server import ForkServer
from cuco_ray.records import Rejection, Status
from cuco_ray.topology import Topology
from cuco_ray.workload import Dims, Workload

_ROUNDINGS = 4  # atomics may add in another order
_MOST_BYTES = 1 << 30
_FIRST_CAP = {1: 1024, 2: 64}  # by the number of dims
_LEAST_CAP = 32
_OUTGROWN = 4  # times the largest dim


class Disproved(Exception):
    """The workload does not do what the program does. The message says where."""


class NotRun(Exception):
    """The program or the workload could not be run at a shape, for this reason."""


@dataclass(frozen=True)
class ImportProof:
    sample: ShapeSample
    run: ProgramRun
    before: PerRank  # the bytes of the program's buffers
    trace: Trace  # of the workload
    uses: dict[str, BufferUse]
    leaves_nans: bool


class ImportProver:
    def __init__(
        self,
        runner: ProgramRunner,
        sampler: ShapeSampler,
        buffers: Mapping[AllocationKey, ImportedBuffer],
        workload: Workload,
        topology: Topology,
    ) -> None:
        self._runner, self._sampler, self._workload = runner, sampler, workload
        declared = {buffer.name for buffer in workload.buffers}
        self._buffers = {key: each for key, each in buffers.items() if each.name in declared}
        own = replace(workload.own_code, flags=(*workload.own_code.flags, RECORDED))
        try:
            self._library = Compiler(Target.simulator(), own).compile(workload.host).library
        except Rejection as refusal:
            message = naming("host.cu", refusal.message).partition("\n")[0]
            raise Disproved(f"host.cu does not build: {message}") from None
        self._server = ForkServer(Prober, workload, topology, env=topology.env)

    def close(self) -> None:
        self._server.close()

    def at_small_shapes(self) -> list[ImportProof]:
        """At the least shape that runs, and if possible at a ragged one. Raises NotRun."""
        own, cap = self._sampler.own_shape, _FIRST_CAP.get(len(self._sampler.dims), _LEAST_CAP)
        least = cap = self._affordable(cap)
        while True:
            try:
                proof = self.at(self._least_at(cap))
                break
            except NotRun:
                if cap >= max(own.values(), default=0):
                    raise
                cap *= 2
        # Sizes that the program has in order stay in order: one may be another's capacity.
        for limit in sorted(set(own.values()))[:-1] if cap > least else ():
            caps = {index: least if value <= limit else cap for index, value in own.items()}
            if not (lower := self._attempt(self._capped(caps))):
                break
            proof = lower
        shape = proof.sample.shape
        ordered = self._if_quick(apart) if (apart := self._apart(shape)) != shape else None
        proofs = [ordered or proof]
        # A ragged shape at which the step leaves more unwritten is not one that it was meant for.
        ragged = filter(None, map(self._if_quick, self._others(shape)))
        proofs += islice((each for each in ragged if each.uses == proofs[0].uses), 1)
        return proofs if len(proofs) > 1 or not ordered else [proof, ordered]

    def at(self, shape: Shape) -> ImportProof:
        if (sample := self._sampler.at(shape)) is None:
            raise NotRun("the program does not run its step at smaller sizes")
        dims = self._dims_at(shape)
        sizes = {buffer.name: buffer.bytes_at(dims) for buffer in self._workload.buffers}
        if sum(each["bytes"] for each in sample.region.run.allocations.values()) > _MOST_BYTES:
            raise NotRun("the program's buffers are too large for the simulator")
        run = self._saving(sample)
        before, after = (self._saved(run, when) for when in ("before", "after"))
        padded = [
            {name: np.resize(rank.get(name, _NOTHING), size) for name, size in sizes.items()}
            for rank in before
        ]
        try:
            trace, left = self._server.call("trace_on", self._library, dims, padded)
            if trace.failure:
                raise NotRun(naming("host.cu", trace.failure))
            uses = uses_in(trace)
        except (ChildProcessError, OutOfBounds) as error:
            raise NotRun(str(error)) from None
        at = ", ".join(f"{name}={dims[name]}" for name in ("world", *self._sampler.dims.values()))
        for difference in self._differences(after, left):
            raise Disproved(f"after one step at {at}, {difference}")
        floats = (each for each in self._buffers.values() if codec.is_float(each.dtype))
        leaves_nans = any(
            np.isnan(codec.decode(np, rank[each.name], each.dtype)).any()
            for each in floats
            for rank in left
        )
        return ImportProof(sample, run, padded, trace, uses, leaves_nans)

    def follows_readback(self, proof: ImportProof) -> Event | None:
        """The first copy to the host, if the step's later calls change with what it delivers."""
        sample, region = proof.sample, proof.sample.region
        copies = [call for calls in region.calls for call in calls if call["kind"] == "readback"]
        if not copies:
            return self._hides_calls(sample)
        try:
            garbled = _calls_in_step(region, self._saving(sample, "garbled=yes"))
        except NotRun:
            return copies[0]
        follows = garbled != _calls_in_step(region, proof.run)
        return copies[0] if follows else self._hides_calls(sample)

    def capacities(self, shapes: Sequence[Shape]) -> list[tuple[int, int]]:
        """Each dim that counts what is in a padded buffer, with the dim that sizes the buffer.

        The step overruns if the count grows alone, but not if both do. `shapes` are known to run.
        """
        base, step = shapes[0], math.lcm(*self._sampler.grain.values())
        large = -(-_OUTGROWN * max(base.values(), default=0) // step) * step

        def overruns(*grown: int) -> bool | None:
            return self._overruns({**base, **dict.fromkeys(grown, large)})

        found: list[tuple[int, int]] = []
        for count in base:
            larger = [i for i in base if i != count and all(s[count] <= s[i] for s in shapes)]
            if larger and overruns(count):
                found += islice(((count, i) for i in larger if overruns(count, i) is False), 1)
        return found

    def _overruns(self, shape: Shape) -> bool | None:
        """By a sample of its blocks. None if the shape cannot be run."""
        dims = self._dims_at(shape)
        if dims["world"] * sum(b.bytes_at(dims) for b in self._workload.buffers) > _MOST_BYTES:
            return None
        trace = probing(self._server, self._library)(Probe(dims, seed=None, sampled=True))
        if trace.failure:
            return trace.status is Status.CRASH or None
        try:
            uses_in(trace)
        except OutOfBounds:
            return True
        return False

    def _hides_calls(self, sample: ShapeSample) -> Event | None:
        """A copy to the host that ends a dry pass, if with real data the pass goes on after it."""
        region, copies = sample.region, {}
        for rank in range(region.run.world) if region.run.is_dry else ():
            between = takewhile(lambda event: event["kind"] != "work", region.later(rank))
            if copy := next((event for event in between if event["kind"] == "readback"), None):
                copies[rank] = copy
        if not copies:
            return None
        run = self._runner.run(region.run.world, sample.shape, _watching(region, beyond=1))
        for rank, copy in copies.items():
            known = {event["stack"] for event in _work_of(region.run, rank)}
            if any(event["stack"] not in known for event in _work_of(run, rank)):
                return copy
        return None

    def _least_at(self, cap: int) -> Shape:
        """A dim may have to stay large, if the program takes another path below some size."""
        caps, floor = dict.fromkeys(self._sampler.dims, cap), self._sampler.floor
        shape, lifted = (
            self._capped({i: max(cap, f.get(i, 0)) for i in caps}) for f in ({}, floor)
        )
        return lifted if shape != lifted and self._sampler.at(shape) is None else shape

    def _affordable(self, cap: int) -> int:
        """Halves it until the shapes that follow from it leave the simulator little to do."""
        least = self._capped(dict.fromkeys(self._sampler.dims, 1))
        while (shape := self._capped(dict.fromkeys(least, cap))) != least:
            shapes = shape, self._apart(shape), *islice(self._others(shape), 1)
            if self._work_at({i: max(each[i] for each in shapes) for i in shape}) <= QUICK_WORK:
                break
            cap //= 2
        return cap

    def _work_at(self, shape: Shape) -> float:
        probe = Probe(self._dims_at(shape), seed=None, sampled=True)
        return probing(self._server, self._library)(probe).work

    def _dims_at(self, shape: Shape) -> Dims:
        return {**self._workload.dims, **{n: shape[i] for i, n in self._sampler.dims.items()}}

    def _if_quick(self, shape: Shape) -> ImportProof | None:
        return self._attempt(shape) if self._work_at(shape) <= 4 * QUICK_WORK else None

    def _attempt(self, shape: Shape) -> ImportProof | None:
        try:
            return self.at(shape)
        except NotRun:
            return None

    def _capped(self, caps: Shape) -> Shape:
        grain, own = self._sampler.grain, self._sampler.own_shape
        return {i: min(own[i], -(-cap // grain[i]) * grain[i]) for i, cap in caps.items()}

    def _apart(self, shape: Shape) -> Shape:
        """Sizes that differ in the program differ here too, so that padding shows."""
        own = self._sampler.own_shape
        below = {
            i: {own[j] for j in shape if shape[j] == shape[i] and own[j] < own[i]} for i in shape
        }
        return self._capped({i: shape[i] * (1 + len(below[i])) for i in shape})

    def _others(self, shape: Shape) -> Iterator[Shape]:
        own, grain = self._sampler.own_shape, self._sampler.grain
        order = sorted(set(own.values()))
        changes: list[Callable[[int], int]] = [
            lambda i: (2 * order.index(own[i]) + 3) * grain[i],
            lambda i: (2 * order.index(own[i]) + 3) * grain[i] * (shape[i] == min(shape.values())),
            lambda i: shape[i] * (len(order) == 1),
        ]
        tried = [{i: value + change(i) for i, value in shape.items()} for change in changes]
        yield from (each for at, each in enumerate(tried) if each not in (shape, *tried[:at]))

    def _saving(self, sample: ShapeSample, *more: str) -> ProgramRun:
        region = sample.region
        run = self._runner.run(region.run.world, sample.shape, [*more, *_watching(region)])
        if run.is_dry:
            raise NotRun("the program has too much work for the simulator; try smaller arguments")
        if not run.is_saved:
            raise NotRun(f"the program does not finish its step: {run.failure or 'it ends first'}")
        return run

    def _saved(self, run: ProgramRun, when: str) -> PerRank:
        found: PerRank = [{} for _ in range(run.world)]
        for index, allocation in run.allocations.items():
            buffer, file = self._buffers.get(allocation["key"]), run.folder / f"{when}{index}"
            if buffer and file.exists():
                found[allocation["device"]][buffer.name] = np.fromfile(file, np.uint8)
        return found

    def _differences(self, wanted: PerRank, found: PerRank) -> Iterator[str]:
        for buffer in self._buffers.values():
            for rank, (theirs, ours) in enumerate(zip(wanted, found, strict=True)):
                raw = theirs.get(buffer.name, _NOTHING)
                if len(raw) > len(ours[buffer.name]):
                    yield f"{buffer.name} is larger in the program"
                a, b = (
                    codec.decode(np, x[: len(raw)], buffer.dtype) for x in (raw, ours[buffer.name])
                )
                same = a == b
                if codec.is_float(buffer.dtype):
                    scale = np.abs(a[np.isfinite(a)]).max(initial=0)
                    bound = _ROUNDINGS * LEAST_BOUND[buffer.dtype] * scale
                    same = np.isclose(a, b, rtol=0, atol=bound, equal_nan=True)
                if not same.all():
                    at = int(np.argmin(same))
                    yield (
                        f"{np.count_nonzero(~same)} of {len(a)} elements of {buffer.name} differ "
                        f"on rank {rank}: element {at} is {a[at]:g} in the program and "
                        f"{b[at]:g} here"
                    )


_NOTHING = np.zeros(0, np.uint8)


def _watching(region: StepRegion, beyond: int = 0) -> list[str]:
    """The settings for a run that ends with the step, or so many calls after it."""
    settings = []
    for rank in range(region.run.world):
        first, work = region.calls[rank][0], region.work(rank)
        earlier = _work_of(region.run, rank)
        skip = sum(e["stack"] == first["stack"] for e in earlier if e["index"] < first["index"])
        settings += [f"begin{rank}=[{','.join(map(str, first['stack']))}]"]
        settings += [f"skip{rank}={skip}", f"length{rank}={len(work) + beyond}"]
    return settings


def _work_of(run: ProgramRun, rank: int) -> list[Event]:
    return [event for event in run.events if event["kind"] == "work" and event["device"] == rank]


def _calls_in_step(region: StepRegion, run: ProgramRun) -> list[object]:
    """In terms that do not depend on the order in which the ranks allocated."""

    def plain(value: object) -> object:
        if isinstance(value, dict):
            at = value.get("at")
            kept = {key: plain(item) for key, item in value.items() if key not in ("at", "host")}
            return kept, at and (run.allocations[at[0]]["key"], at[1]), value.get("host", "")[:8]
        return list(map(plain, value)) if isinstance(value, list) else value

    found: list[object] = []
    for rank in range(run.world):
        first, work = region.calls[rank][0], _work_of(run, rank)
        skip = sum(
            e["stack"] == first["stack"] and e["index"] < first["index"]
            for e in _work_of(region.run, rank)
        )
        start = [at for at, e in enumerate(work) if e["stack"] == first["stack"]][skip]
        own = work[start : start + len(region.work(rank))]
        found += ((e["stack"], e.get("launch"), plain(e["arguments"])) for e in own)
    return found
