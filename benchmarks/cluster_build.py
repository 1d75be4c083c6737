"""A fused kernel built for a cluster, against its build for a shared GPU. Needs a GPU.

    python -m benchmarks.cluster_build

The cluster's build has every GIN back end in it. Both run here over the emulated link, so this
shows what the unused back ends cost the GEMM beside them.
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from statistics import median

from benchmarks.harness import SETTINGS, Targets
from cuco_ray.build import Compiler
from cuco_ray.judge import Judge, target_for
from cuco_ray.topology import Topology
from cuco_ray.workload import load_workload

MOST_RATIO = 1.03
TURNS = 3


def main() -> None:
    topology = Topology("shared", 2, 1, 400)  # so that the GEMM, and not the link, sets the time
    workload, shared = load_workload("gemm_allgather", topology), target_for(topology)
    fused, cluster = workload.strategies["tile_fused"], replace(shared, proxy_gin_only=False)
    jobs = ((shared, workload.host), (shared, fused), (cluster, fused))
    with ThreadPoolExecutor() as pool:
        host, *builds = pool.map(lambda job: Compiler(job[0]).compile(job[1]), jobs)
    targets = Targets(topology.label)
    with Judge(workload, topology, SETTINGS, seed=0) as judge:
        judge.calibrate(host, None)
        turns = [[judge.time(build) for build in builds] for _ in range(TURNS)]
        verdict = judge.check(builds[-1], seed=1)
    here, there = map(median, zip(*turns, strict=True))
    targets.check("the cluster's build", verdict.status, "verified", verdict.verified)
    figure = f"{there:.3f} ms, {there / here:.3f} x the shared build's {here:.3f}"
    targets.check("its time", figure, f"{MOST_RATIO}", there <= MOST_RATIO * here)
    targets.exit()


if __name__ == "__main__":
    main()
