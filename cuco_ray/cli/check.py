"""`cuco-ray check`: the judge's whole cascade on one file, without Ray."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from cuco_ray import judge
from cuco_ray.bench import Bench
from cuco_ray.build.toolchain import naming
from cuco_ray.cli.screen import Screen, describe_ms, describe_speedup, describe_topology
from cuco_ray.config import load_config
from cuco_ray.files import read_text
from cuco_ray.records import Verdict
from cuco_ray.source import is_lossy
from cuco_ray.topology import Topology


def check_command(
    workload: str,
    file: Path,
    config_file: Path | None,
    overrides: Sequence[str],
    confirm: bool,
    as_json: bool,
) -> bool:
    """Whether the candidate is verified."""
    bench = Bench.load(workload, load_config(config_file, overrides))
    source = read_text(file)
    with judge.LocalJudge(bench.workload, bench.topology, bench.settings, bench.seed) as local:
        verdict = local.judge(source, confirm)
    verdict = replace(verdict, message=naming(file, verdict.message))
    if as_json:
        print(json.dumps(verdict_as_json(verdict, bench.topology, is_lossy(source))))
    else:
        show_verdict(Screen(), file, verdict, bench.topology, is_lossy(source))
    return verdict.verified


def verdict_as_json(verdict: Verdict, topology: Topology, lossy: bool = False) -> dict[str, Any]:
    found: dict[str, Any] = {
        "status": verdict.status,
        "stage": verdict.stage,
        "message": verdict.message,
        "simulated": verdict.simulated,
    }
    if verdict.verified:
        found |= {"label": topology.label, "ms": verdict.ms, "baseline_ms": verdict.baseline_ms}
        found["lossy"] = lossy
        if speedup := verdict.speedup:
            found |= {"speedup": speedup.value, "speedup_low": speedup.low}
            found["speedup_high"] = speedup.high
    return found


def show_verdict(
    screen: Screen, file: Path, verdict: Verdict, topology: Topology, lossy: bool = False
) -> None:
    where = describe_topology(topology)
    if verdict.verified:
        word = "verified and confirmed" if verdict.confirmed else "verified"
        screen.say(f"{file}: {word} ({where})", "bold green")
        if verdict.ms and verdict.baseline_ms and verdict.speedup:
            times = (
                f"{describe_ms(verdict.ms)} against host.cu's {describe_ms(verdict.baseline_ms)}"
            )
            screen.say(f"{times}: {describe_speedup(verdict.speedup, lossy)} [{topology.label}]")
    else:
        screen.say(f"{file}: {verdict.status} at the {verdict.stage} stage ({where})", "bold red")
    if verdict.message:
        screen.say(verdict.message)
