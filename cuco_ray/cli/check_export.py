"""`cuco-ray check` of an export's folder."""

import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cuco_ray.cli.check import show_verdict, verdict_as_json
from cuco_ray.cli.console import (
    Console,
    describe_ms,
    describe_shapes,
    describe_speedup,
    describe_topology,
)
from cuco_ray.config import load_config
from cuco_ray.errors import UserError
from cuco_ray.export.contents import ExportContents
from cuco_ray.export.judging import ExportJudge, ExportVerdict
from cuco_ray.topology import Topology
from cuco_ray.worker.context import EvalContext, require_room_here


def check_export(
    workload: str,
    file: Path,
    config_file: Path | None,
    overrides: Sequence[str],
    confirm: bool,
    as_json: bool,
) -> bool:
    """Whether its library is verified."""
    folder, config = file, load_config(config_file, overrides)
    lossy = ExportContents.read(folder).lossy
    if confirm:
        raise UserError("--confirm is for a .cu file, such as the run's best/step.cu")
    context = EvalContext.load(workload, config)
    topology = context.topology
    with ExportJudge(context.workload, topology, context.settings, [folder], context.seed) as judge:
        if topology.simulated:
            raise UserError(
                "an export is checked on a GPU of this machine, and not in the simulator. "
                "With one GPU, use topology.kind=shared."
            )
        require_room_here(topology)
        with ThreadPoolExecutor() as pool:
            judge.build(pool)
            found = judge.judge(folder)
    if as_json:
        print(json.dumps(_as_json(found, topology, lossy)))
    else:
        _show(Console(), folder, found, topology, lossy)
    return found.rejection is None


def _as_json(found: ExportVerdict, topology: Topology, lossy: bool) -> dict[str, object]:
    sizes = [
        {"dims": dict(s.dims), "program": s.program, **verdict_as_json(s.verdict, topology, lossy)}
        for s in found.sizes
    ]
    overall = verdict_as_json(found.rejection or found.sizes[-1].verdict, topology, lossy)
    return {**overall, "report": found.report, "sizes": sizes}


def _show(
    console: Console, folder: Path, found: ExportVerdict, topology: Topology, lossy: bool
) -> None:
    for line in found.report:
        console.say(f"create: {line}")
    if found.rejection:
        show_verdict(console, folder, found.rejection, topology)
        return
    console.say(f"{folder}: verified ({describe_topology(topology)})", "bold green")
    for size in found.sizes:
        (shape,), timed = describe_shapes([size.dims], size.dims), size.verdict
        if timed.ms and timed.baseline_ms and timed.speedup:
            console.say(
                f"{shape}: {size.program}, {describe_ms(timed.ms)} against host.cu's "
                f"{describe_ms(timed.baseline_ms)}: "
                f"{describe_speedup(timed.speedup, topology, lossy)} [{topology.label}]"
            )
