"""The footprints of a step's kernels, from its traces."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from cuco_ray.ir import CallSite, KernelFootprint
from cuco_ray.ir.fitting import ObservedLaunch, fit_footprint, variables_of
from cuco_ray.ir.intervals import meets_other
from cuco_ray.judge.recording.trace import Probe, RawOp, Trace

_MOST_AT_EACH_END = 4  # of a site's launches in one run, in the order of the ranks


def resizing_trials(traces: Sequence[Trace], run: Callable[[Probe], Trace]) -> list[Trace]:
    """The runs with other grids of those kernels whose output was the same in all of them."""
    found = []
    for kernel in sorted({op["kernel"] for t in traces for op in t.ops if "kernel" in op}):
        using = [trace for trace in traces if _launches(trace, kernel)]
        using.sort(key=lambda t: max(map(_size, _launches(t, kernel))), reverse=True)
        largest, second = using[0], using[len(using) > 1]
        launches = _launches(largest, kernel)
        if any(op["flops"] or _has_atomics(largest, op) for op in launches):
            continue
        blocks, trials = max(op["grid"][0] for op in launches), []
        for plain, grid_x in ((largest, 1), (second, 3), (largest, 4), (largest, blocks + 7)):
            trial = run(replace(plain.probe, resized=kernel, grid_x=grid_x))
            if trial.failure or _outputs(trial, kernel) != _outputs(plain, kernel):
                break
            if any(_repeats_work(trial, op) for op in _launches(trial, kernel)):
                break
            trials.append(trial)
        else:
            found += trials
    return found


def regridded(samples: Sequence[Trace], trials: Sequence[Trace]) -> list[Probe]:
    """Large shapes on other grids: only there may a resizable kernel's blocks go round."""
    return [
        replace(trace.probe, resized=kernel, grid_x=launches[0]["grid"][0] * (2 + index) + 1)
        for kernel in sorted({trial.probe.resized for trial in trials})
        for index, trace in enumerate(samples)
        if (launches := _launches(trace, kernel))
    ]


def footprints(traces: Sequence[Trace]) -> dict[CallSite, KernelFootprint]:
    launches: dict[CallSite, list[tuple[Trace, RawOp]]] = defaultdict(list)
    for trace in traces:
        for site, ops in _by_site(trace).items():
            launches[site] += [(trace, op) for op in ops]
    resizable = {trace.probe.resized for trace in traces}
    return {site: _footprint(launches[site], resizable) for site in sorted(launches)}


def _by_site(trace: Trace) -> dict[CallSite, list[RawOp]]:
    found = defaultdict(list)
    for op in sorted(trace.ops, key=lambda op: op["rank"]):
        if "kernel" in op and trace.probe.resized in (0, op["kernel"]):
            found[op["site"]].append(op)
    for ops in found.values():
        del ops[_MOST_AT_EACH_END:-_MOST_AT_EACH_END]
    return found


def _footprint(launches: Sequence[tuple[Trace, RawOp]], resizable: set[int]) -> KernelFootprint:
    ops = [op for _, op in launches]
    if escape := next((op["escape"] for op in ops if op["escape"]), ""):
        return KernelFootprint(reason=escape)
    if all(trace.probe.sampled for trace, _ in launches):
        return KernelFootprint(reason="it runs at no shape that is small enough to record")
    no_split = ""
    if any(op["flops"] for op in ops):
        no_split = "it uses tile primitives, whose tiles are smaller in the simulator"
    elif any(op["waits"] and not trace.probe.sampled for trace, op in launches):
        no_split = "its threads wait for others through memory"
    observations = list(_observations(launches))
    return fit_footprint(observations, all(op["kernel"] in resizable for op in ops), no_split)


def _observations(launches: Sequence[tuple[Trace, RawOp]]) -> Iterator[ObservedLaunch]:
    for trace, op in launches:
        probe, launch = trace.probe, trace.launch_of(op)
        shape = *probe.dims.values(), probe.grid_x
        pointers = (each for each in enumerate(op["arguments"]) if isinstance(each[1], dict))
        yield ObservedLaunch(
            launch,
            variables_of(launch, op["rank"], probe.dims),
            trace.touches_of(op),
            shape,
            place=None if probe.sampled else (shape, op["place"]),
            read_only=frozenset(index for index, pointer in pointers if pointer["const"]),
            complete=not probe.sampled,
            stopped=bool(op["stopped"]),
        )


def _launches(trace: Trace, kernel: int) -> list[RawOp]:
    return [op for op in trace.ops if op.get("kernel") == kernel]


def _size(launch: RawOp) -> tuple[bool, int]:
    """Any kernel that needs but one block seems to take a grid of any size."""
    return launch["grid"][0] > 1, launch["bytes"]


def _outputs(trace: Trace, kernel: int) -> list[int]:
    return [op["digest"] for op in sorted(_launches(trace, kernel), key=lambda op: op["rank"])]


def _repeats_work(trace: Trace, op: RawOp) -> bool:
    return any(meets_other(t.writes, t.writes) for t in trace.touches_of(op).values())


def _has_atomics(trace: Trace, op: RawOp) -> bool:
    return any(len(touches.atomics) for touches in trace.touches_of(op).values())
