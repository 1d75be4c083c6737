"""The generated schedules, against the floor and two known schemes. Needs a GPU.

    python -m benchmarks.schedules [--timeline] [--ranks N] [WORKLOAD ...] [GBPS ...]

Nothing is compressed. For each workload it times every schedule at several chunk counts, and the
judge then verifies and times the quickest. A workload's own strategies are left out.
"""

import argparse
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

from benchmarks.harness import SETTINGS, Targets, quickest_of
from cuco_ray.build import Compiler
from cuco_ray.judge import Judge, compute_alone, target_for
from cuco_ray.judge.runner.watchdog import RunnerLost
from cuco_ray.records import Rejection, Verdict
from cuco_ray.source import knob_settings, strategy_space, with_directive
from cuco_ray.topology import Topology
from cuco_ray.worker.context import EvalContext
from cuco_ray.workload import load_workload

WORKLOADS = ("ag_gemm", "gemm_rs", "gemm_ar_norm", "ulysses")
OF_THE_FLOOR = {200: 1.2, 400: 1.25}  # at most, by Gb/s, with one rank a node
OF_THE_WAY = 0.6  # from host.cu to the floor, for any other case
OF_THE_LEAST_BYTES = 1.05  # at most, with several ranks a node
CHUNKS = (1, 2, 4, 8, 16, 32)
SCHEMES = {
    "one chunk a rank (async-TP's scheme, re-implemented)": "chunk_per_rank.cu",
    "chunks with NCCL on a second stream (re-implemented)": "second_stream.cu",
}


@dataclass(frozen=True)
class Case:
    name: str
    context: EvalContext

    @classmethod
    def of(cls, name: str, topology: Topology) -> "Case":
        workload = replace(load_workload(name, topology), strategies={}, overlapped=None)
        context = EvalContext(workload, topology, SETTINGS, 0)
        return cls(name, context.with_derived_defaults().with_generated_strategies())

    def candidates(self) -> Iterator[tuple[str, str]]:
        for name, source in self.context.workload.strategies.items():
            space = strategy_space(name, source, self.context.topology)
            if (seed := space.seed()) is None or seed.placement == "deferred":
                continue
            yield name, with_directive(source, seed)
            for chunks in CHUNKS:
                sites = (gene for gene in seed.genes if gene.endswith("_chunks"))
                knobs = {gene: chunks for gene in sites if chunks in space.choices[gene]}
                if (directive := seed.with_genes(knobs)) in space and directive != seed:
                    yield f"{name} chunks={chunks}", with_directive(source, directive)
            for sms in {*space.choices["spare_sms"]} - {seed.genes["spare_sms"]}:
                directive = seed.with_genes({"spare_sms": sms})
                yield f"{name} spare_sms={sms}", with_directive(source, directive)

    def schemes(self) -> dict[str, dict[str, str]]:
        if self.name not in WORKLOADS or self.context.topology.ranks_per_node > 1:
            return {}
        kernels = self.context.workload.host.partition('extern "C" void cuco_step')[0]
        found = {}
        for scheme, file in SCHEMES.items():
            text = (Path(__file__).with_name("baselines") / file).read_text()
            settings = knob_settings(f"#define {self.name.upper()}\n{kernels}{text}")
            found[scheme] = {f"{file} {knobs or ''}": source for knobs, source in settings}
        return found

    def sources(self) -> list[str]:
        host = self.context.workload.host
        others = [source for sources in self.schemes().values() for source in sources.values()]
        return [host, compute_alone(host), *dict(self.candidates()).values(), *others]


def measure(case: Case, compiler: Compiler, targets: Targets, shows_timeline: bool) -> None:
    def quickest(sources: Mapping[str, str], baseline: bool) -> tuple[str, Verdict]:
        return quickest_of(
            judge, compiler, targets, sources, baseline, confirm=shows_timeline and not baseline
        )

    workload, topology = case.context.workload, case.context.topology
    print(f"\n{case.name}, {topology.link_gbps:g} Gb/s", flush=True)
    with Judge(workload, topology, SETTINGS, seed=0) as judge:
        alone = compiler.compile(compute_alone(workload.host))
        calibration = judge.calibrate(compiler.compile(workload.host), alone)
        winner, verdict = quickest(dict(case.candidates()), baseline=False)
        schemes = {name: quickest(each, True)[1].ms for name, each in case.schemes().items()}
    for span in verdict.spans if shows_timeline else ():
        if span.rank == 0:
            print(f"  {span.start_ms:.3f} {span.end_ms:.3f} {span.lane}: {span.what}")

    ms, host = verdict.ms, verdict.baseline_ms
    assert ms is not None
    assert host is not None
    floor = max(calibration.compute_ms or 0, calibration.link_ms or 0)
    figure = f"{ms:.3f} ms, {ms / floor:.2f} x the floor of {floor:.3f}; host.cu {host:.3f}"
    if schemes and (most := OF_THE_FLOOR.get(round(topology.link_gbps))):
        targets.check(winner, figure, f"{most} x the floor", ms <= most * floor)
    else:
        way = (host - ms) / (host - floor)
        targets.check(
            winner, f"{figure}; {way:.0%} of the way", f"{OF_THE_WAY:.0%}", way >= OF_THE_WAY
        )
    if topology.ranks_per_node > 1 and calibration.link_ms:
        wire = [s for s in verdict.spans if s.lane == "link" and s.rank == verdict.spans[0].rank]
        share = sum(span.end_ms - span.start_ms for span in wire) / calibration.link_ms
        figure = f"{share:.3f} x the least bytes on the link"
        targets.check(winner, figure, f"{OF_THE_LEAST_BYTES}", 0 < share <= OF_THE_LEAST_BYTES)
    for name, other in schemes.items():
        assert other is not None
        targets.check(winner, f"{ms:.3f} ms", f"{other:.3f}, {name}", ms < other)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("only", nargs="*", metavar="WORKLOAD | GBPS")
    parser.add_argument("--ranks", type=int, default=1, help="in each of the two nodes")
    parser.add_argument("--timeline", action="store_true", help="confirm each winner, and show its")
    arguments = parser.parse_intermixed_args()
    links = [int(word) for word in arguments.only if word.isdigit()] or list(OF_THE_FLOOR)
    names = [word for word in arguments.only if not word.isdigit()] or WORKLOADS
    topologies = [Topology("shared", 2, arguments.ranks, gbps) for gbps in links]
    with ThreadPoolExecutor() as pool:
        cases = list(pool.map(lambda pair: Case.of(*pair), product(names, topologies)))

    target, targets = target_for(topologies[0]), Targets(topologies[0].label)
    for own in {case.context.workload.own_code for case in cases}:
        alike = [case for case in cases if case.context.workload.own_code == own]
        Compiler(target, own).prebuild(source for case in alike for source in case.sources())
    for case in cases:
        try:
            measure(case, case.context.compiler(target), targets, arguments.timeline)
        except (RunnerLost, Rejection) as lost:
            targets.check(lost.status, lost.message, "verified", met=False)
    targets.exit()


if __name__ == "__main__":
    main()
