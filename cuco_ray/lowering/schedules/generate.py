"""A strategy for each schedule that suits a step."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from cuco_ray.ir import OpKind, StepGraph
from cuco_ray.lowering.evolve_blocks import END, START, annotate
from cuco_ray.lowering.host import host_program, mentions_in, reduced_types, require_covered
from cuco_ray.lowering.schedules.calls import COLLECTIVES
from cuco_ray.lowering.schedules.choice import (
    LOW_LATENCY,
    ScheduleKind,
    is_sum_within_a_node,
    with_plain_gemms,
)
from cuco_ray.lowering.schedules.preprocess import as_one_file, with_calls_in_sight
from cuco_ray.lowering.schedules.rewrite import ChunkKnob, Rewriter
from cuco_ray.source import evolve_blocks, nccl
from cuco_ray.topology import Topology
from cuco_ray.util.templating import text_templates
from cuco_ray.workload import Workload

_TEMPLATES = text_templates(Path(__file__).parents[1] / "templates")
_CUTS = ("none", "producers", "consumers", "both")  # cuco::Cut
_CHUNKS = (1, 2, 4, 8, 16, 32)
_FEW_MATES = 4
_HIERARCHICAL = ("ncclAllGather", "ncclReduceScatter", "ncclAllReduce")
_LEAST_CHUNK_BYTES = 1 << 20  # a smaller put costs more in latency than it hides
_AT_ONCE = 1 << 19  # bytes of all ranks' terms, up to which an all-reduce takes one trip
_BUNDLED_BYTES = 1 << 18  # a put of so few takes longer to start than to cross the network
_UNKNOWN_US = 1000


@dataclass(frozen=True)
class GeneratedSchedules:
    strategies: dict[str, str]  # by name, the most promising first
    notes: tuple[str, ...]  # what stays whole, and why


def generate(
    workload: Workload,
    topology: Topology,
    graph: StepGraph | None,
    schedules: list[ScheduleKind],
) -> GeneratedSchedules:
    """With no graph, kernels stay whole. Raises NotCovered, or SourceError for evolve blocks."""
    evolve_blocks(workload.host)
    written = host_program(workload)
    require_covered(written, {*COLLECTIVES, nccl.GROUP_START, nccl.GROUP_END})
    sources = workload.own_code.sources
    program = with_calls_in_sight(written, sources)

    @cache
    def rewritten(low_latency: bool) -> tuple[Rewriter, str]:
        rewriter = Rewriter(program, graph, [b.name for b in workload.buffers], low_latency)
        texts = rewriter.texts
        changed = {file for file, text in texts.items() if text != written.texts[file]}
        return rewriter, annotate(as_one_file(texts, changed, sources))

    backend = _backend(topology)
    is_full_node = backend == "hybrid" and topology.ranks_per_node > _FEW_MATES
    gemm_us, link_us = _estimates(graph)
    gemms = sum(op.kind is OpKind.GEMM for op in graph.ops[0]) if graph else 0
    strategies = {}
    for schedule in schedules:
        low_latency = schedule is LOW_LATENCY
        rewriter, body = rewritten(low_latency)
        kinds = ["cuco::LowLatency"] if low_latency else schedule.fused
        head = _TEMPLATES.get_template("schedule.cuh.jinja").render(
            schedule=schedule,
            cuts=_CUTS,
            name=rewriter.name,
            backend=backend,
            store_blocks=32 if is_full_node else 16,
            knobs=[
                (knob.name, *_chunks(knob, schedule, backend, is_full_node, gemms))
                for knob in rewriter.knobs.values()
            ],
            types=[*reduced_types(workload, list(mentions_in(program))), *kinds],
            gemm_us=gemm_us,
            link_us=link_us,
            footprints=rewriter.footprints,
            notes=() if low_latency else rewriter.notes,
            start=START,
            end=END,
        )
        strategies[schedule.name] = f"{head}\n\n{body}"
    return GeneratedSchedules(strategies, tuple(rewritten(False)[0].notes))


def _backend(topology: Topology) -> str:
    if topology.lsa_team >= topology.nodes * topology.ranks_per_node:
        return "lsa"
    return "hybrid" if 1 < topology.ranks_per_node <= topology.lsa_team else "gin"


def _estimates(graph: StepGraph | None) -> tuple[int, int]:
    if graph is None:
        return _UNKNOWN_US, _UNKNOWN_US
    gemm_ms = max(
        sum(op.ms for op in ops if op.kind is OpKind.GEMM) for ops in with_plain_gemms(graph).ops
    )
    link_ms = graph.link_ms or graph.host_ms - graph.compute_ms
    return round(1000 * gemm_ms), max(1, round(1000 * link_ms))


def _chunks(
    knob: ChunkKnob, schedule: ScheduleKind, backend: str, is_full_node: bool, gemms: int
) -> tuple[int, tuple[int, ...]]:
    """The number to start from, and those worth trying."""
    calls = [op.collective for op in knob.ops if op.collective]
    if schedule is LOW_LATENCY and knob.ops and all(map(is_sum_within_a_node, knob.ops)):
        return 0, (0,)
    is_small_sum = (c.function == "ncclAllReduce" and c.bytes * c.ranks <= _AT_ONCE for c in calls)
    if calls and all(is_small_sum):
        return 0, (0, 1)
    may_bundle = backend == "hybrid" and {c.function for c in calls} == {"ncclAlltoAll"}
    if may_bundle and all(c.bytes <= _BUNDLED_BYTES for c in calls):
        return 0, (0, 1)
    is_broadcast = {c.function for c in calls} in ({"ncclBroadcast"}, {"ncclBcast"})
    if is_broadcast and 2 < calls[0].ranks == len({c.peer for c in calls}):  # all take turns
        return 0, (0, 1) if schedule.cut == "none" else (0, *_CHUNKS[:3])
    if schedule.cut == "none":
        return 1, (1,)
    most = _CHUNKS[-1]
    if calls:
        sliced = ("ncclAllReduce", "ncclReduce")
        largest = max(c.bytes // (c.ranks if c.function in sliced else 1) for c in calls)
        most = max(2, 4 * largest // _LEAST_CHUNK_BYTES)
    allowed = tuple(chunks for chunks in _CHUNKS if chunks <= most)
    wanted = min(schedule.chunks, most // 4 if calls else most)
    if backend == "hybrid" or gemms > 1:  # each chunk then takes many messages, or many launches
        wanted = min(wanted, 4)
    if is_full_node:  # there is a message for each node-mate and each node already
        is_hierarchical = bool(calls) and all(c.function in _HIERARCHICAL for c in calls)
        wanted = min(2, schedule.chunks) if is_hierarchical else 1
    return max(chunks for chunks in allowed if chunks <= max(1, wanted)), allowed
