"""Kernels that are bound by the number of their loads and stores, as a hand-written GEMM is."""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace

from cuco_ray.ir import StepGraph
from cuco_ray.judge.recording.trace import Probe, RawOp, Trace

_WARP = 32
_WORK = ("bytes", "accesses", "shared_accesses")
_BINDING_SHARE = 0.5  # of a kernel's time


def accesses_per_ms(sms: float, clock_ghz: float) -> float:
    """An SM issues one warp's load or store in a cycle, whichever memory or cache serves it."""
    return _WARP * sms * clock_ghz * 1e6


def lone_blocks(run: Callable[[Probe], Trace], timed: Trace) -> list[Trace]:
    """A run of one block of each launch, if the blocks of a sample were too long to finish."""
    is_long = any(op.get("stopped") and not (op["flops"] or op["waits"]) for op in timed.ops)
    if not is_long or timed.probe.no_blocks:
        return []
    return [] if (lone := run(replace(timed.probe, one_block=True))).failure else [lone]


def completed(timed: Trace, *lone: Trace) -> Trace:
    """With the work of each stopped launch as a lone block shows it, if need be another rank's."""
    finished = [op for trace in lone for op in trace.ops if accesses_of(op) and not op["stopped"]]

    def complete(op: RawOp) -> RawOp:
        alike = [other for other in finished if other["place"][1:] == op["place"][1:]]
        if not op.get("stopped") or not alike:
            return op
        other = min(alike, key=lambda other: abs(other["rank"] - op["rank"]))
        ratio = math.prod(op["grid"]) / math.prod(other["grid"])
        return op | {key: round(ratio * other[key]) for key in _WORK} | {"measured_alone": True}

    return replace(timed, ops=[complete(op) for op in timed.ops])


def bound_kernels(graph: StepGraph, timed: Trace, per_ms: float) -> dict[str, int]:
    """The accesses of each kernel whose time they explain, over all its launches and ranks."""
    made, possible = Counter[str](), Counter[str]()
    for op in timed.ops:
        made[op["name"]] += round(accesses_of(op))
    for each in (each for rank in graph.ops for each in rank):
        possible[each.site.name] += round(each.ms * per_ms)
    return {name: count for name, count in made.items() if count > _BINDING_SHARE * possible[name]}


def access_scales(bound: Mapping[str, int], small: Trace) -> tuple[tuple[str, int], ...]:
    """How many of each kernel's accesses at the timed shape one in `small` stands for."""
    made = Counter[str]()
    for op in small.ops:
        made[op["name"]] += round(accesses_of(op))
    return tuple((name, round(bound[name] / made[name])) for name in sorted(bound) if made[name])


def accesses_of(op: RawOp) -> float:
    """The tile primitives' bodies in the simulator are not the GPU's, and a wait polls."""
    is_plain = "accesses" in op and not (op["flops"] or op["waits"])
    return op["accesses"] + op["shared_accesses"] if is_plain else 0
