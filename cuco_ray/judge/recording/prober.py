"""Runs one step under the simulator's recorder."""

import ctypes
import json
import math
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from cuco_ray.errors import UserError
from cuco_ray.judge.check import codec
from cuco_ray.judge.check.reference import Oracle, PerRank
from cuco_ray.judge.check.schedule import Round
from cuco_ray.judge.recording.trace import Allocation, Probe, Trace
from cuco_ray.judge.runner import sim
from cuco_ray.judge.runner.abi import RankGroup, RanksAborted, RoundJob
from cuco_ray.judge.runner.fork_server import ForkServer
from cuco_ray.judge.runner.platform import Platform
from cuco_ray.records import Status
from cuco_ray.topology import Topology
from cuco_ray.workload import Dims, Workload

_CPU_LIMIT_S = 20
_SLACK_BYTES = 4096  # after each buffer, as in the judge's rounds
_MOST_DRAWN = 1 << 24  # elements of one array, in a sampled run


class Prober:
    """It lives in a ForkServer."""

    def __init__(self, workload: Workload, topology: Topology) -> None:
        self.workload, self.topology = workload, topology
        self.platform = sim.unscaled_platform(topology)

    def trace(self, library: bytes, probe: Probe) -> Trace:
        return _run(self.workload, self.topology, self.platform, library, probe)

    def trace_on(self, library: bytes, dims: Dims, data: PerRank) -> tuple[Trace, PerRank]:
        """With these bytes in the buffers. Also returns the bytes that the step leaves there."""
        return _run(self.workload, self.topology, self.platform, library, Probe(dims), data), data


def probing(server: ForkServer, library: bytes) -> Callable[[Probe], Trace]:
    """`server` holds a Prober."""

    def run(probe: Probe) -> Trace:
        try:
            trace: Trace = server.call("trace", library, probe)
        except ChildProcessError as error:
            return Trace(probe, failure=str(error), status=Status.UNSUPPORTED)
        return trace

    return run


def sampled_trace(run: Callable[[Probe], Trace], dims: Dims) -> Trace:
    """A sample of blocks can fail on what the others have not written. Then less is run."""
    for seed, no_blocks in ((0, False), (None, False), (None, True)):
        if not (trace := run(Probe(dims, seed, sampled=True, no_blocks=no_blocks))).failure:
            break
    return trace


def _run(
    workload: Workload,
    topology: Topology,
    platform: Platform,
    library: bytes,
    probe: Probe,
    data: PerRank | None = None,
) -> Trace:
    recorder = ctypes.CDLL(str(platform.runtime), ctypes.RTLD_GLOBAL)
    flags = map(ctypes.c_bool, (probe.sampled, probe.no_blocks, probe.one_block))
    recorder.cuco_record(*flags, ctypes.c_uint64(probe.resized), probe.grid_x)
    sizes = {buffer.name: buffer.bytes_at(probe.dims) for buffer in workload.buffers}
    try:
        group = RankGroup(platform, topology, workload.limits, _CPU_LIMIT_S)
        group.add_process_groups(workload.groups, workload.dims)
        addresses = {
            b.name: group.add_buffer(b.name, sizes[b.name] + _SLACK_BYTES, b.symmetric)
            for b in workload.buffers
        }
        shared = [each for each in workload.own_code.libraries if each.shared]
        program = group.load(library, probe.dims, shared)
        _drain(recorder, probe, sizes)  # what cuco_setup did
        for rank, arrays in enumerate(data or _inputs(workload, probe)):
            for name, array in arrays.items():
                ctypes.memmove(addresses[name][rank], array.ctypes.data, sizes[name])
        job = RoundJob(Round(probe.dims, gated=True), program, [], [])
        (timing,), _ = group.run([job], probe.hostile, probe.seed or 0, _CPU_LIMIT_S)
        for rank, arrays in enumerate(data or ()):
            for name, array in arrays.items():
                ctypes.memmove(array.ctypes.data, addresses[name][rank], sizes[name])
    except RanksAborted as lost:
        return replace(_drain(recorder, probe, sizes), failure=str(lost), status=lost.status)
    except (UserError, MemoryError) as error:
        return Trace(probe, failure=str(error) or "out of memory", status=Status.UNSUPPORTED)
    return replace(_drain(recorder, probe, sizes), ms=max(timing.ms))


def _drain(recorder: ctypes.CDLL, probe: Probe, sizes: Mapping[str, int]) -> Trace:
    rows, count = ctypes.c_void_p(), ctypes.c_size_t()
    recorder.cuco_recording.restype = ctypes.c_char_p
    found = json.loads(recorder.cuco_recording(ctypes.byref(rows), ctypes.byref(count)))
    touched = np.frombuffer(ctypes.string_at(rows, count.value * 48), np.int64).reshape(-1, 6)
    buffers = {f"buffer '{name}'": name for name in sizes}
    allocations, seen = [], Counter[tuple[int, str]]()
    for rank, title, size in found["allocations"]:
        seen[rank, title] += 1
        if name := buffers.get(title):
            allocations.append(Allocation(name, sizes[name], True, rank))
        else:
            number = f" ({seen[rank, title]})" if seen[rank, title] > 1 else ""
            allocations.append(Allocation(f"the {title}{number}", size, False, rank))
    ops = [{**op, "index": index} for index, op in enumerate(found["ops"])]
    read = [buffers.get(title, title) for title in found["culprit_read"]]
    return Trace(probe, ops, allocations, touched, culprit_read=read)


def _inputs(workload: Workload, probe: Probe) -> PerRank:
    if probe.seed is None:
        return []
    rng = np.random.default_rng(probe.seed)
    if not probe.sampled:
        return Oracle(workload, np, probe.seed).inputs(rng, probe.dims)
    try:
        return _integer_inputs(workload, rng, probe.dims)
    except _TooLarge:
        raise UserError("its inputs are too large to draw") from None


class _TooLarge(BaseException):
    """No handler in the user's code should catch it."""


class _SmallDraws:
    """A random generator that refuses to make large arrays."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng = rng

    def __getattr__(self, name: str) -> Callable[..., Any]:
        def draw(*arguments: Any, **options: Any) -> Any:
            only_a_size = name in ("standard_normal", "random")
            size = options.get("size", arguments[0 if only_a_size else 2 :][:1] or ())
            if math.prod(np.ravel(size).tolist()) > _MOST_DRAWN:
                raise _TooLarge
            return getattr(self._rng, name)(*arguments, **options)

        return draw


def _integer_inputs(workload: Workload, rng: np.random.Generator, dims: Dims) -> PerRank:
    """Those that addresses can follow."""
    wanted = [b for b in workload.buffers if b.is_read and not codec.is_float(b.dtype)]
    wanted = [b for b in wanted if math.prod(b.shape_at(dims)) <= _MOST_DRAWN]
    if not wanted:
        return []
    module: dict[str, Any] = {"__name__": "reference"}
    made: PerRank = [{} for _ in range(dims["world"])]
    try:
        exec(compile(workload.reference or "", "reference.py", "exec"), module)
        if make := module.get("make_inputs"):
            made = make(np, _SmallDraws(rng), dict(dims))
    except Exception as error:
        raise UserError(f"reference.py: {error!r}") from error

    def values(rank: Mapping[str, Any], name: str, shape: tuple[int, ...]) -> Any:
        if name not in rank:
            return rng.integers(0, 100, shape)
        if (size := np.size(rank[name])) != math.prod(shape):
            raise UserError(f"reference.py: make_inputs gives '{name}' {size} values, not {shape}")
        return np.reshape(rank[name], shape)

    return [
        {b.name: codec.encode(np, values(rank, b.name, b.shape_at(dims)), b.dtype) for b in wanted}
        for rank in made
    ]
