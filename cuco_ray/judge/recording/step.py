"""Records host.cu: which runs to make, and the cache of what they show."""

import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from cuco_ray import ir
from cuco_ray.build import Compiler, Target
from cuco_ray.build.cache import cached, digest
from cuco_ray.build.toolchain import RECORDED, ToolError, naming
from cuco_ray.errors import UserError
from cuco_ray.judge.check.schedule import describe_dims
from cuco_ray.judge.recording import accesses, coverage, estimates, kernels
from cuco_ray.judge.recording.growth import flops_of
from cuco_ray.judge.recording.ops import GraphBuilder, received_bytes
from cuco_ray.judge.recording.prober import Prober, probing, sampled_trace
from cuco_ray.judge.recording.shapes import ShapeSpace
from cuco_ray.judge.recording.sites import add_sites
from cuco_ray.judge.recording.trace import QUICK_WORK, Probe, RawOp, Trace
from cuco_ray.judge.runner.fork_server import ForkServer
from cuco_ray.judge.runner.sim_profile import read_profile
from cuco_ray.records import Rejection
from cuco_ray.topology import Topology
from cuco_ray.workload import Cost, Dims, Workload

_SMALL_SHAPES, _LARGE_SHAPES, _RESEEDED = 6, 3, 2
_SMALL_ELEMENTS = (40_000, 10_000, 2_500)  # in the largest buffer
_MOST_WORK = 2 * QUICK_WORK
_SIZES = ("kind", "name", "rank", "grid", "m", "n", "k", "batches", "send_bytes", "recv_bytes")


@dataclass(frozen=True)
class StepRecording:
    graph: ir.StepGraph
    cost: Cost  # without expressions if the step's sizes follow its data
    sim_dims: Dims | None  # None if the workload has its own, or host.cu failed at the one found
    received_bytes: int  # by one rank in one step, at the largest of the timed shapes


_recordings: dict[str, StepRecording | str] = {}


def record_step(workload: Workload, topology: Topology) -> ir.StepGraph:
    """Runs host.cu in the simulator, whatever the topology's kind. Raises ir.NotRecorded."""
    return record(workload, topology).graph


def record(workload: Workload, topology: Topology) -> StepRecording:
    """Each workload is recorded once; the build cache keeps the result."""
    derives_shape = "sim_dims" in workload.omitted
    workload = replace(workload.as_written(), name="", strategies={}, overlapped=None)
    layout = topology.nodes, topology.ranks_per_node, topology.link_gbps
    topology = Topology("sim", *layout, profile=topology.profile)
    key = digest(repr((workload, layout, read_profile(topology.profile), derives_shape)))
    if key not in _recordings:
        try:
            _recordings[key] = _load_or_record(key, workload, topology, derives_shape)
        except (ir.NotRecorded, UserError) as error:
            _recordings[key] = naming("host.cu", str(error))
        except Rejection as rejection:
            _recordings[key] = naming("host.cu", rejection.message)
        except ToolError as error:
            _recordings[key] = error.rejection().message
    if isinstance(found := _recordings[key], str):
        raise ir.NotRecorded(found)
    return found


def _load_or_record(
    key: str, workload: Workload, topology: Topology, derives: bool
) -> StepRecording:
    own = replace(workload.own_code, flags=(*workload.own_code.flags, RECORDED))
    compiler = Compiler(Target.simulator(), own)
    build = compiler.compile(workload.host)

    def write(path: Path) -> None:
        compiler.runtime()
        with ForkServer(Prober, workload, topology, env=topology.env) as server:
            run = probing(server, build.library)
            path.write_bytes(pickle.dumps(_record(workload, topology, run, build.library, derives)))

    packages = (Path(__file__).parent, Path(ir.__file__).parent)
    code = (file.read_bytes() for package in packages for file in sorted(package.glob("*.py")))
    file = cached(digest(key, build.key, *code), "recording.pickle", write)
    recording: StepRecording = pickle.loads(file.read_bytes())
    return recording


def _record(
    workload: Workload,
    topology: Topology,
    run: Callable[[Probe], Trace],
    library: bytes,
    derives_shape: bool,
) -> StepRecording:
    space = ShapeSpace(workload)
    plain = [_required(run(Probe(dims))) for dims in workload.check_dims]
    small = _quick_shapes(space, run)
    plain += _succeeded([run(Probe(dims)) for dims in small])

    # Addresses and sizes that differ from the plain run's follow the data or the blocks' order.
    again, follows_data = [], False
    for trace in sorted(plain, key=lambda t: -space.bytes_at(t.probe.dims))[:_RESEEDED]:
        probes = replace(trace.probe, seed=1, hostile=True), replace(trace.probe, seed=None)
        again += (others := _succeeded([run(probe) for probe in probes]))
        follows_data |= any(_sizes(other) != _sizes(trace) for other in others)

    timed = _required(sampled_trace(run, workload.dims))
    extra = _succeeded([sampled_trace(run, dims) for dims in workload.extra_dims])
    large = _succeeded([run(Probe(dims, sampled=True)) for dims in space.large(_LARGE_SHAPES)])
    sized = [*plain, timed, *extra, *large]
    longer = []
    if short := coverage.short_axes(plain, timed):
        add_sites(sized, library, workload.own_code)
        shapes = coverage.lengthened(space, short, sized, small)
        longer = _succeeded([run(Probe(d)) for d in shapes if _work_at(run, d) <= _MOST_WORK])
    resized = kernels.resizing_trials([*plain, *longer], run)
    resized += _succeeded([run(probe) for probe in kernels.regridded(large, resized)])
    roomy = _succeeded([run(Probe(dims)) for dims in space.roomier(plain[-1].probe.dims)])
    everything = [*sized, *again, *resized, *longer, *roomy]
    lone = accesses.lone_blocks(run, timed)
    add_sites([*everything, *lone], library, workload.own_code)
    footprints = kernels.footprints(everything)
    measured = accesses.completed(timed, *lone)
    builder = GraphBuilder(workload, topology, measured, plain, footprints)
    graph = builder.build(follows_data)

    sim_dims = estimates.simulated_shape(space, timed, sized) if derives_shape else None
    if sim_dims:
        sim_dims = estimates.lightened(space, sim_dims, partial(_work_at, run), _MOST_WORK)
    simulated = run(Probe(sim_dims)) if sim_dims else None
    if simulated and simulated.failure:
        sim_dims = simulated = None

    def total(measure: Callable[[RawOp], float], is_scaled: bool = True) -> str:
        found = estimates.total_expression(space, timed, sized, measure)
        if is_scaled and simulated:
            return estimates.true_to_both(found, workload, simulated, measure)
        return found

    cost = Cost(tables=estimates.tables(graph, workload))
    if not follows_data:
        link_bytes = total(lambda op: op.get("link_bytes", 0))
        cost = Cost(total(flops_of, False), link_bytes, total(estimates.sent_bytes), cost.tables)
    if bound := accesses.bound_kernels(graph, measured, builder.accesses_per_ms):
        simulated = simulated or run(Probe(workload.sim_dims))
        cost = replace(cost, access_scales=accesses.access_scales(bound, simulated))
    received = max(
        sum(received_bytes(op) for op in trace.ops if op["rank"] == rank)
        for trace in (timed, *extra)
        for rank in range(topology.world)
    )
    return StepRecording(graph, cost, sim_dims, received)


def _quick_shapes(space: ShapeSpace, run: Callable[[Probe], Trace]) -> list[Dims]:
    """A kernel's work may grow faster than its buffers, as attention's does."""
    for elements in _SMALL_ELEMENTS:
        if not (shapes := space.small(_SMALL_SHAPES, elements)):
            break
        if _work_at(run, max(shapes, key=space.bytes_at)) <= _MOST_WORK:
            break
    return shapes


def _work_at(run: Callable[[Probe], Trace], dims: Dims) -> float:
    return run(Probe(dims, seed=None, sampled=True)).work


def _required(trace: Trace) -> Trace:
    if trace.failure:
        where = describe_dims(trace.probe.dims)
        raise ir.NotRecorded(f"host.cu does not run in the simulator at {where}: {trace.failure}")
    return trace


def _succeeded(traces: Sequence[Trace]) -> list[Trace]:
    """host.cu need not accept a shape or an input that its workload does not list."""
    return [trace for trace in traces if not trace.failure]


def _sizes(trace: Trace) -> list[str]:
    return sorted(str([op.get(key) for key in _SIZES]) for op in trace.ops)
