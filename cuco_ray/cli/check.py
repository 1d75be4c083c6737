"""`cuco-ray check`: the judge's whole cascade on one file. It needs Ray only on a cluster."""

import json
import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from cuco_ray.build.toolchain import naming
from cuco_ray.cli.console import (
    Console,
    describe_ms,
    describe_shapes,
    describe_speedup,
    describe_topology,
)
from cuco_ray.cli.text import printable
from cuco_ray.config import Config, load_config
from cuco_ray.records import LaunchMode, Verdict
from cuco_ray.source import is_lossy
from cuco_ray.topology import Topology
from cuco_ray.util.files import read_text
from cuco_ray.util.job_paths import cluster_address
from cuco_ray.worker.context import EvalContext, require_room_here

_Outcome = tuple[EvalContext, str, Verdict]  # with the source


def check_command(
    workload: str,
    file: Path,
    config_file: Path | None,
    overrides: Sequence[str],
    confirm: bool,
    as_json: bool,
) -> bool:
    """Whether the candidate is verified."""
    config = load_config(config_file, overrides)
    needs_nodes = config.topology.kind != "sim" or config.workers.spread
    judge = _on_cluster if needs_nodes and cluster_address() else _here
    context, source, verdict = judge(workload, config, file, confirm)
    verdict = replace(verdict, message=naming(file, verdict.message))
    if as_json:
        print(json.dumps(verdict_as_json(verdict, context.topology, is_lossy(source))))
    else:
        console = Console()
        show_verdict(console, file, verdict, context.topology, is_lossy(source))
        if shapes := describe_shapes(verdict.shapes, context.workload.dims, verdict.sampled):
            console.say(f"It ran at {'; '.join(shapes)}.")
    return verdict.verified


def _here(workload: str, config: Config, file: Path, confirm: bool) -> _Outcome:
    context, source = EvalContext.load(workload, config), read_text(file)
    require_room_here(context.topology)
    context = context.with_derived_defaults()
    if _may_lack_a_path(context.topology) and (fabric := context.preflight()):
        context = replace(context, topology=fabric.narrowed(context.topology))
    with context.open_local_judge() as judge:
        return context, source, judge.judge(source, confirm)


def _may_lack_a_path(topology: Topology) -> bool:
    """A preflight takes a runner's start, and only NCCL's switches can break the emulated link."""
    switches = {*topology.env, *os.environ} - {"NCCL_HOME"}
    return topology.kind != "shared" or any(name.startswith("NCCL_") for name in switches)


def _on_cluster(workload: str, config: Config, file: Path, confirm: bool) -> _Outcome:
    from cuco_ray.cluster import open_backend

    with open_backend(
        config.workers, lambda text: print(printable(text), file=sys.stderr)
    ) as backend:
        config = backend.asking_for_gpus(config)
        context, source = EvalContext.load(workload, config, backend.gpus()), read_text(file)
        with (
            backend.preflight(context.with_derived_defaults()) as (context, found),
            backend.open_judge(context, found) as judge,
        ):
            return context, source, judge.judge(source, confirm)


def verdict_as_json(verdict: Verdict, topology: Topology, lossy: bool = False) -> dict[str, Any]:
    found: dict[str, Any] = {
        "status": verdict.status,
        "stage": verdict.stage,
        "message": verdict.message,
        "simulated": verdict.simulated,
    }
    if verdict.verified:
        found |= {"label": topology.label, "ms": verdict.ms, "baseline_ms": verdict.baseline_ms}
        found |= {"lossy": lossy, "shapes": [dict(dims) for dims in verdict.shapes]}
        found |= {"sampled": verdict.sampled, "launch_mode": verdict.launch_mode}
        if speedup := verdict.speedup:
            found |= {"speedup": speedup.value, "speedup_low": speedup.low}
            found["speedup_high"] = speedup.high
    return found


def show_verdict(
    console: Console, file: Path, verdict: Verdict, topology: Topology, lossy: bool = False
) -> None:
    where = describe_topology(topology)
    if verdict.verified:
        word = "verified and confirmed" if verdict.confirmed else "verified"
        console.say(f"{file}: {word} ({where})", "bold green")
        if verdict.ms and verdict.baseline_ms and verdict.speedup:
            times = (
                f"{describe_ms(verdict.ms)} against host.cu's {describe_ms(verdict.baseline_ms)}"
            )
            speedup = describe_speedup(verdict.speedup, topology, lossy)
            console.say(f"{times}: {speedup} [{topology.label}]")
        if verdict.launch_mode is not LaunchMode.PLAIN:
            console.say(f"It was timed {verdict.launch_mode.description}.")
    else:
        console.say(f"{file}: {verdict.status} at the {verdict.stage} stage ({where})", "bold red")
    if verdict.message:
        console.say(verdict.message)
