"""A runner's memory over 200 evaluations in a row: python -m benchmarks.memory [EVALUATIONS].

Each one loads a candidate, makes a device communicator, replays graphs, traces a round and unloads
it all again. The shape is small, so that this is most of what it does.
"""

import subprocess
import sys
import time
from dataclasses import replace

import psutil

from benchmarks.harness import SETTINGS, Targets
from cuco_ray.build import Compiler
from cuco_ray.judge import Judge, gpu_count, target_for
from cuco_ray.topology import Topology
from cuco_ray.workload import load_workload

WARM_UP = 20
MOST_GROWTH = 1.02


def usage(runner: psutil.Process, has_gpu: bool) -> dict[str, float]:
    found = {
        "host memory, MiB": runner.memory_info().rss / 2**20,
        "open files": runner.num_fds(),
        "threads": runner.num_threads(),
    }
    if has_gpu:
        query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
        found["GPU memory, MiB"] = sum(map(float, subprocess.check_output(query).split()))
    return found


def main(evaluations: int) -> None:
    topology = Topology("shared" if gpu_count() else "sim")
    workload = load_workload("gemm_allgather", topology, {"m": 128, "k": 64, "n": 128})
    workload = replace(workload, check_dims=workload.check_dims[:1], sim_dims=workload.dims)
    # One calls cuBLAS on side streams, and the other is a single kernel.
    sources = [workload.strategies[name] for name in ("stream_split", "tile_fused")]
    compiler = Compiler(target_for(topology))
    compiler.prebuild([workload.host, *sources])
    builds = [compiler.compile(source) for source in sources]

    targets = Targets(topology.label)
    with Judge(workload, topology, replace(SETTINGS, time_rounds=2), 0) as judge:
        judge.calibrate(compiler.compile(workload.host), None)
        (runner,) = psutil.Process().children()  # a new one would hide a leak, and raises below
        started = time.monotonic()
        for seed in range(evaluations):
            if seed == WARM_UP:
                before = usage(runner, not topology.simulated)
            verdict = judge.evaluate(builds[seed % 10 > 0], seed)
            if not verdict.verified:
                raise SystemExit(f"evaluation {seed}: {verdict.status}: {verdict.message}")
            if (done := seed + 1) % WARM_UP == 0 or done == evaluations:
                targets.note(f"{done} evaluations", f"{time.monotonic() - started:.1f} s")
        after = usage(runner, not topology.simulated)

    for what, first in before.items():
        figure = f"{first:,.0f} after {WARM_UP}, {after[what]:,.0f} after {evaluations}"
        targets.check(what, figure, f"{MOST_GROWTH}x at most", after[what] <= MOST_GROWTH * first)
    targets.exit()


if __name__ == "__main__":
    main(max(int(sys.argv[1]), WARM_UP + 1) if sys.argv[1:] else 200)
