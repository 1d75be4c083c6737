"""One of NCCL's calls on two ranks, by NCCL itself and by the device library's collectives."""

import os
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import NoReturn

import numpy as np

from benchmarks.harness import variant
from cuco_ray.build import Compiler
from cuco_ray.judge import target_for
from cuco_ray.judge.check.reference import Oracle
from cuco_ray.judge.check.schedule import Round
from cuco_ray.judge.runner import gpu, sim
from cuco_ray.judge.runner.harness import Harness, RoundResult
from cuco_ray.judge.settings import JudgeSettings
from cuco_ray.lowering.collectives import lower
from cuco_ray.source import strategy_space
from cuco_ray.space import Value
from cuco_ray.topology import Topology
from cuco_ray.workload import Buffer, Role, Workload

CALLS = ("AllReduce", "AllGather", "ReduceScatter", "AlltoAll", "Broadcast", "Reduce", "SendRecv")
TYPES = {"float32": ("float", "ncclFloat", 4), "bfloat16": ("cuco::bf16", "ncclBfloat16", 2)}


@dataclass(frozen=True)
class Outcome:
    same: bool  # whether its bytes are NCCL's, which a sum of two allows
    us: float
    sent_bytes: int  # over the link, by the rank that sends most


class Calls:
    """Programs are NCCL's call, and then the lowered seed with each of the changes."""

    def __init__(
        self, topology: Topology, dtype: str, largest: int, changes: Sequence[Mapping[str, Value]]
    ) -> None:
        self._simulated, self._value_bytes = topology.simulated, TYPES[dtype][2]
        self._workload = workload = _workload(topology, dtype, largest // self._value_bytes)
        lowered = lower(workload)
        seed = strategy_space("lowered", lowered, topology).seed()
        assert seed is not None
        sources = [workload.host, *(variant(lowered, {**seed.genes, **c}) for c in changes)]
        compiler = Compiler(target_for(topology))
        compiler.prebuild(sources)

        platform = (sim if topology.simulated else gpu).platform(workload, topology)
        self._oracle = Oracle(workload, platform.xp, seed=0)
        self._harness = Harness(
            workload, topology, JudgeSettings(timeout_s=20), platform, self._oracle
        )
        self._programs = [self._harness.load(compiler.compile(text).library) for text in sources]
        self._rng = platform.xp.random.default_rng(0)

    def compare(self, call: str, size: int) -> list[Outcome]:
        """`size` is the bytes of the call's `count` argument."""
        dims = {**self._workload.dims, "call": CALLS.index(call), "n": size // self._value_bytes}
        round_ = Round(dims, gated=True, queued=True)
        inputs = self._oracle.inputs(self._rng, dims)
        firsts, sent = [RoundResult(program, round_, inputs) for program in self._programs], []
        for result in firsts:  # alone, because NCCL may connect
            self._harness.run_batch([result], hostile=False)
            sent.append(self._harness.link_bytes)
        same = [left_the_same(result, firsts[0]) for result in firsts]
        del firsts
        timings = []
        for _ in range(1 if self._simulated else 21 if size < 32 << 20 else 7):
            turns = [RoundResult(program, round_, inputs) for program in self._programs]
            self._harness.run_batch(turns, hostile=False)
            timings.append([1e3 * max(result.timing.ms) for result in turns])
        return list(map(Outcome, same, map(median, zip(*timings, strict=True)), sent))


def run_and_exit(main: Callable[[], None]) -> NoReturn:
    """The ranks are threads of this process, and an orderly exit would wait for them."""
    gpu.set_environment(Topology("shared"))  # asking whether there is a GPU starts the driver
    np.seterr(all="ignore")
    status = 0
    try:
        main()
    except SystemExit as end:
        status = int(end.code or 0)
    except BaseException:  # noqa: BLE001
        traceback.print_exc()
        status = 2
    os._exit(status)


def _workload(topology: Topology, dtype: str, count: int) -> Workload:
    dims = {"world": 2, "nodes": topology.nodes, "ranks_per_node": topology.ranks_per_node}
    dims |= {"call": 0, "n": count}
    shape = ("n * (world if 1 <= call <= 3 else 1)",)
    buffers = Buffer("x", Role.INPUT, dtype, shape), Buffer("y", Role.OUTPUT, dtype, shape)
    defines = "#define VALUE {}\n#define TYPE {}\n".format(*TYPES[dtype])
    host = defines + Path(__file__).with_suffix(".cu").read_text()
    return Workload("calls", dims, (dims | {"call": 1},), dims, buffers, host)


def left_the_same(one: RoundResult, other: RoundResult) -> bool:
    ranks = zip(one.left, other.left, strict=True)
    return all(bool((left[name] == right[name]).all()) for left, right in ranks for name in left)
