"""Every shipped workload on nodes of eight H100s at 400 Gb/s, in the simulator.

    python -m benchmarks.full_nodes [--all] [--unchecked] [WORKLOAD ...] [NODES ...]

It times the seed of each strategy until one meets the target, and the judge then verifies that
one. Nothing is tuned or compressed. A workload takes minutes of CPU, and more with more nodes.
"""

import argparse
from collections.abc import Iterator
from itertools import product

from benchmarks.harness import SETTINGS, Targets
from cuco_ray.build import Target
from cuco_ray.errors import UserError
from cuco_ray.judge.runner.watchdog import RunnerLost
from cuco_ray.records import Rejection
from cuco_ray.source import strategy_space, with_directive
from cuco_ray.topology import Topology
from cuco_ray.worker.context import EvalContext
from cuco_ray.workload import load_workload, shipped_workloads

NODES = (1, 2, 4)
WORTH_A_GAIN, GAIN = 1.3, 1.15  # on two nodes, a ceiling above the first asks for the second


def seeds(context: EvalContext) -> Iterator[tuple[str, str]]:
    """Those that the simulator is quickest to run come first."""
    strategies = context.workload.strategies
    found = {n: strategy_space(n, s, context.topology).seed() for n, s in strategies.items()}
    plain = {name: seed for name, seed in found.items() if seed and seed.compression == "none"}
    for name in sorted(plain, key=lambda name: plain[name].placement):
        yield name, with_directive(strategies[name], plain[name])


def measure(name: str, nodes: int, targets: Targets, times_all: bool, verifies: bool) -> None:
    topology = Topology("sim", nodes, 8, 400, profile="h100_node")
    context = EvalContext(load_workload(name, topology), topology, SETTINGS, seed=0)
    context = context.with_derived_defaults().with_generated_strategies()
    ceiling = context.step_graph().ceiling if nodes == 2 else None
    least = GAIN if ceiling and ceiling > WORTH_A_GAIN else 1.0
    compiler, case = context.compiler(Target.simulator()), f"{name} on {nodes} x 8"

    with context.open_judge() as judge:
        host = compiler.compile(context.workload.host)
        judge.calibrate(host, None)
        host_ms, times = judge.time(host), {}
        for strategy, source in seeds(context):
            times[strategy, source] = ms = judge.time(compiler.compile(source))
            targets.note(f"{case}, {strategy}", f"{ms:.3f} ms, unchecked")
            if host_ms / ms >= least and not times_all:
                break
        (strategy, source), ms = min(times.items(), key=lambda item: item[1])
        if verifies and not (verdict := judge.check(compiler.compile(source), seed=1)).verified:
            raise RunnerLost(verdict.status, f"{strategy}: {verdict.message}")

    figure = f"{strategy}, {'verified' if verifies else 'unchecked'}, {host_ms / ms:.2f}x"
    figure += f" of host.cu's {host_ms:.3f} ms" + (f", ceiling {ceiling:.2f}x" if ceiling else "")
    targets.check(case, figure, f"{least}x", host_ms / ms >= least)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("only", nargs="*", metavar="WORKLOAD | NODES")
    parser.add_argument("--all", action="store_true", help="time every strategy")
    parser.add_argument("--unchecked", action="store_true", help="verify nothing")
    arguments = parser.parse_intermixed_args()
    counts = [int(word) for word in arguments.only if word.isdigit()] or NODES
    names = [word for word in arguments.only if not word.isdigit()] or shipped_workloads()

    targets = Targets("simulated, public figures")
    for nodes, name in product(counts, names):
        try:
            measure(name, nodes, targets, arguments.all, not arguments.unchecked)
        except (RunnerLost, Rejection, UserError) as error:
            targets.check(f"{name} on {nodes} x 8", str(error), "verified", met=False)
    targets.exit()


if __name__ == "__main__":
    main()
