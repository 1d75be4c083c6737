"""The tile GEMM against cuBLAS on the same SMs, with both ranks computing. Needs a GPU."""

from pathlib import Path

from benchmarks.harness import Targets, judge_alone
from cuco_ray.judge import compute_alone
from cuco_ray.source import knob_settings
from cuco_ray.topology import Topology
from cuco_ray.workload import load_workload
from cuco_ray.workload.expressions import evaluate

LEAST_SHARE = 0.95


def main() -> None:
    topology = Topology("shared")
    workload = load_workload("gemm_allgather", topology, {})
    flops = evaluate(workload.cost.flops or "0", workload.dims)
    tiled = knob_settings(Path(__file__).with_suffix(".cu").read_text())
    sources = {f"{knobs['tile_m']} x {knobs['tile_n']} tiles": source for knobs, source in tiled}
    sources["cuBLAS"] = compute_alone(workload.host)

    with judge_alone(workload, topology) as judge:
        judge.prebuild(sources.values())
        times = {name: judge.time(source) for name, source in sources.items()}

    targets = Targets(topology.label)
    for name, ms in times.items():
        targets.note(name, f"{ms:.3f} ms, {flops / ms / 1e9:.0f} TFLOP/s a rank")
    share = times.pop("cuBLAS") / min(times.values())
    targets.check(
        "best tiles", f"{share:.0%} of cuBLAS", f"{LEAST_SHARE:.0%}", share >= LEAST_SHARE
    )
    targets.exit()


if __name__ == "__main__":
    main()
