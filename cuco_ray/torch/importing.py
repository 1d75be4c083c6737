"""From a PyTorch step to workload folders."""

import importlib.util
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from cuco_ray.errors import UserError
from cuco_ray.torch.host import host_source
from cuco_ray.torch.manifest import manifest_source, recorded_dims
from cuco_ray.torch.plan import HostPlan
from cuco_ray.torch.ranks import MakeInputs, RankProcesses, Step, describe_failure, run_ranks
from cuco_ray.torch.recorder import RankRecording
from cuco_ray.torch.reference import Recorded, disagreement, has_faint_input, reference_source
from cuco_ray.torch.regions import cut
from cuco_ray.torch.report import OpReport, RegionReport, Report
from cuco_ray.torch.runtime.dataflow import COLLECTIVE, MATMUL, POINTWISE
from cuco_ray.torch.runtime.program import RegionInstance, RegionProgram
from cuco_ray.util.files import expand_home, read_text, require_new, write_folder
from cuco_ray.util.suggest import suggest

_SHORT = {"all_gather": "ag", "reduce_scatter": "rs", "all_reduce": "ar", "all_to_all": "a2a"}


def import_step(
    step: Step,
    make_inputs: MakeInputs,
    out: str | Path | None = None,
    *,
    world: int = 2,
    dims: Mapping[str, int] | None = None,
    samples: bool = False,
) -> Report:
    """Runs `step(*make_inputs(rank, world))` on CPU ranks, and writes a workload for each region.

    `dims` replace the recorded sizes as the timed shape. With `samples`, the judge draws its inputs
    from the step's own tensors. Without `out`, nothing is written.
    """
    folder = None if out is None else expand_home(out)
    if folder:
        require_new(folder)
    if world < 2:
        raise UserError("a step with collectives needs two ranks or more")
    with run_ranks(step, make_inputs, world) as ranks:
        report = _translate(ranks, dims or {}, samples)
    if folder and report.regions:
        files = {f"{r.name}/{name}": text for r in report.regions for name, text in r.files.items()}
        write_folder(folder, files)
        report.folder = folder
    return report


def load_step(path: Path) -> tuple[Step, MakeInputs]:
    """The file is imported as a module, with its folder on the path."""
    read_text(path)  # for its errors
    spec = importlib.util.spec_from_file_location(f"cuco_step_{path.stem}", path)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(path.resolve().parent))
    try:
        exec(compile(read_text(path), path, "exec"), vars(module))
    except SyntaxError as error:
        raise UserError(f"{error.filename}:{error.lineno}: {error.msg}") from None
    except (Exception, SystemExit) as error:  # noqa: BLE001
        raise UserError(describe_failure(error)) from None
    for name, signature in (("step", "*args"), ("make_inputs", "rank, world")):
        if not callable(getattr(module, name, None)):
            raise UserError(f"{path} must define {name}({signature})")
    return module.step, module.make_inputs


def _translate(ranks: RankProcesses, overrides: Mapping[str, int], samples: bool) -> Report:
    recording, world = ranks.recordings[0], len(ranks.recordings)
    checkable: dict[RegionProgram, bool] = {}

    def is_checkable(instances: Sequence[RegionInstance]) -> bool:
        if (program := instances[0].program) not in checkable:
            plan = HostPlan(instances[0], {})
            recorded = _recorded(ranks, instances)
            source = reference_source(plan, recorded, keeps_samples=False)
            checkable[program] = not has_faint_input(plan, source, len(recorded))
        return checkable[program]

    found = cut(ranks.recordings, is_checkable)
    reasons, regions = found.reasons, dict[object, RegionReport]()
    taken: set[int] = set()
    for instances in found.regions:
        first = instances[0]
        key = (first.program, first.sizes, len(_group(recording, first)))
        if key in regions:
            regions[key].count += 1
        else:
            name = _name(recording, first, [region.name for region in regions.values()])
            made = _region(ranks, instances, name, overrides, samples)
            if isinstance(made, str):
                reasons |= dict.fromkeys(first.members, made)
                continue
            regions[key] = made
        taken.update(first.members)

    known = sorted({name for region in regions.values() for name in region.dims})
    for name in overrides if regions else ():
        if name not in known:
            raise UserError(f"dims.{name}: no region has such a dimension; {suggest(name, known)}")
    refused, left = _not_taken(recording, taken, reasons)
    refused += _on_other_ranks(ranks.recordings)
    if not regions and not refused:  # a group of one rank matters only if it is all there is
        refused = [OpReport(s.name, s.where, s.reason) for s in recording.calls if s.group]
    reads = [read for each in ranks.recordings for read in each.data_reads]
    return Report(world, list(regions.values()), refused, left, list(dict.fromkeys(reads)))


def _region(
    ranks: RankProcesses,
    instances: Sequence[RegionInstance],
    name: str,
    overrides: Mapping[str, int],
    samples: bool,
) -> RegionReport | str:
    """Or why it is refused."""
    recording, first = ranks.recordings[0], instances[0]
    world = len(group := _group(recording, first))
    plan = HostPlan(first, dict(_value_names(recording, first)))
    recorded = _recorded(ranks, instances)
    reference, dims = reference_source(plan, recorded, samples), recorded_dims(plan, world)
    if difference := disagreement(plan, reference, recorded, {"world": world, **dims}):
        return difference

    for dim in plan.dims:
        size, unit = overrides.get(dim.name), world if dim.is_sharded else dim.multiple
        if dim.is_free and size is not None:
            if size <= 0 or size % unit:
                raise UserError(f"dims.{dim.name}: {name} needs a positive multiple of {unit}")
            dims[dim.name] = size
    calls = sorted({recording.graph.nodes[at].call for at in first.members})
    ops = [OpReport(recording.calls[at].name, recording.calls[at].where) for at in calls]
    lines = "; ".join(dict.fromkeys(op.where for op in ops))
    summary = f"Imported from PyTorch: {', '.join(op.name for op in ops)} ({lines})."
    weights = [at for at, node in enumerate(first.nodes) if node in recording.parameters]
    files = {
        "workload.yaml": manifest_source(plan, name, summary, world, dims, weights),
        "host.cu": host_source(plan, summary),
        "reference.py": reference,
    }
    return RegionReport(name, dims, ops, files, group)


def _group(recording: RankRecording, instance: RegionInstance) -> tuple[int, ...]:
    nodes = (recording.graph.nodes[at] for at in instance.members)
    return next(recording.calls[node.call].group for node in nodes if node.kind == COLLECTIVE)


def _recorded(ranks: RankProcesses, instances: Sequence[RegionInstance]) -> Recorded:
    """On the ranks of rank 0's group. The other groups run the same program."""
    program = instances[0].program
    edge = [*range(len(program.inputs)), *program.outputs]
    values = ranks.values([[instance.nodes[at] for at in edge] for instance in instances])
    group = _group(ranks.recordings[0], instances[0])
    return [dict(zip(edge, values[rank], strict=True)) for rank in group]


def _value_names(recording: RankRecording, instance: RegionInstance) -> Iterator[tuple[int, str]]:
    for at, node in enumerate(instance.nodes):
        if node in recording.names:
            yield at, recording.names[node]
        elif instance.program.values[at].kind == POINTWISE:
            call = recording.calls[recording.graph.nodes[node].call].name
            yield at, f"{'cast' if 'copy' in call else call}_out"


def _name(recording: RankRecording, instance: RegionInstance, used: Sequence[str]) -> str:
    words: list[str] = []
    for value in instance.program.values:
        name = value.op.partition(" ")[0]
        word = {MATMUL: "gemm", COLLECTIVE: _SHORT.get(name, name)}.get(value.kind)
        if word and words[-1:] != [word]:
            words.append(word)
    if recording.calls[recording.graph.nodes[instance.members[0]].call].is_backward:
        words.append("backward")
    stem = "_".join(words) if words[1:] else f"{words[0]}_step"
    names = (stem, *(f"{stem}_{count}" for count in range(2, len(used) + 3)))
    return next(name for name in names if name not in used)


def _on_other_ranks(recordings: Sequence[RankRecording]) -> list[OpReport]:
    """The table is rank 0's, so calls of a kind that it never makes would go unmentioned."""
    sites = [[site for site in each.calls if site.communicates] for each in recordings]
    known = {site.is_point_to_point for site in sites[0]}
    missed = (site for rank in sites[1:] for site in rank if site.is_point_to_point not in known)
    return list(
        dict.fromkeys(OpReport(s.name, s.where, "rank 0 takes no part in it") for s in missed)
    )


def _not_taken(
    recording: RankRecording, taken: set[int], reasons: Mapping[int, str]
) -> tuple[list[OpReport], list[OpReport]]:
    graph, calls = recording.graph, recording.calls
    by_call = {graph.nodes[node].call: reason for node, reason in reasons.items()}
    missed = {
        n.call for at, n in enumerate(graph.nodes) if n.kind == COLLECTIVE and at not in taken
    }
    refused = [
        OpReport(site.name, site.where, site.reason or by_call.get(at, "its region was refused"))
        for at, site in enumerate(calls)
        if site.communicates and (site.reason or at in missed)
    ]
    beside = {near for at in taken for near in (*graph.nodes[at].sources, *graph.users[at])} - taken
    left = []
    for at in sorted(beside):
        node = graph.nodes[at]
        is_op = (node.op or node.kind == MATMUL) and not calls[node.call].communicates
        if is_op and node.sources:
            site = calls[node.call]
            reason = site.reason or by_call.get(node.call) or "the region ends before it"
            left.append(OpReport(site.name, site.where, reason))
    return refused, left
