"""The emulated link's measured rate against the configured one, and its latency. Needs a GPU.

GIN and NCCL's host calls share one wire, so a mix of the two must be no faster than either.
"""

import sys
from pathlib import Path

from benchmarks.harness import Targets, judge_alone
from cuco_ray.judge import LocalJudge
from cuco_ray.source import knob_settings
from cuco_ray.topology import Topology
from cuco_ray.workload import load_workload

DIMS = {"m": 8192, "k": 8, "n": 8192}
BYTES = 2 * DIMS["m"] * DIMS["n"]
CARRIERS = {0: "host calls", 2: "half and half", 4: "GIN"}
LEAST_SHARE = 0.9


def one_way_us(judge: LocalJudge) -> float:
    """From a short rally and a long one, so that the step's start and end cancel."""
    rallies = knob_settings(Path(__file__).with_name("put_latency.cu").read_text())
    judge.prebuild(source for _, source in rallies)
    ms = {int(knobs["trips"]): judge.time(source) for knobs, source in rallies}
    few, many = sorted(ms)
    return 1e3 * (ms[many] - ms[few]) / (2 * (many - few))


def main(rates: list[float]) -> None:
    targets = Targets(Topology("shared").label)
    mixes = knob_settings(Path(__file__).with_suffix(".cu").read_text())
    for gbps in rates:
        topology = Topology("shared", link_gbps=gbps)
        with judge_alone(load_workload("gemm_allgather", topology, DIMS), topology, 12) as judge:
            judge.prebuild(source for _, source in mixes)
            for knobs, source in mixes:
                measured = 8 * BYTES / judge.time(source) / 1e6
                targets.check(
                    f"{BYTES >> 20} MiB by {CARRIERS[knobs['gin_quarters']]}",
                    f"{measured:.1f} of {gbps:g} Gb/s",
                    f"{LEAST_SHARE:.0%} to 100%",
                    LEAST_SHARE <= measured / gbps <= 1,
                )
            targets.note("a put of 4 KiB and its signal", f"{one_way_us(judge):.1f} us, one way")
    targets.exit()


if __name__ == "__main__":
    main([float(rate) for rate in sys.argv[1:]] or [200, 400])
