"""gemm_ar_norm at 1 to 64 tokens on two ranks of one node: `low_latency` against NCCL at its best.

    python -m benchmarks.small_messages [--sim] [--build]

Both steps are replayed from graphs, and the part after the GEMM is a step's time less that of its
GEMM alone. NCCL reads its settings once, so each has a process of its own. `--sim` rehearses all
this in the simulator, with a short GEMM; `--build` only compiles.
"""

import argparse
import json
import pickle
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from importlib import import_module
from pathlib import Path
from statistics import median

from benchmarks.calls import left_the_same, run_and_exit
from benchmarks.harness import SETTINGS, Targets
from cuco_ray.judge.check.reference import Oracle
from cuco_ray.judge.check.schedule import Round
from cuco_ray.judge.runner import gpu, sim
from cuco_ray.judge.runner.abi import RoundJob
from cuco_ray.judge.runner.harness import Harness, RoundResult
from cuco_ray.topology import Topology
from cuco_ray.worker.context import EvalContext
from cuco_ray.workload import Workload, load_workload

TOKENS = (1, 2, 4, 8, 16, 32, 64)
GAIN = 1.5
ROUNDS = 31
FIRST_LIMIT_S, LIMIT_S = 30, 12  # for a process; the first also compiles CuPy's kernels

HOST, OURS, GEMM = "host.cu", "low_latency", "GEMM"
EMPTY, KERNEL, ALL_REDUCE = "an empty step", "an empty kernel", "ncclAllReduce"
PARTS = {EMPTY: "NOTHING", KERNEL: "KERNEL", GEMM: "GEMM", ALL_REDUCE: "ALL_REDUCE"}

# Without graph mixing, NCCL adds no events to a graph. `shared` allows it only 8 CTAs by default.
UNMIXED = {"NCCL_GRAPH_MIXING_SUPPORT": "0", "NCCL_MAX_CTAS": "32"}


@dataclass(frozen=True)
class NcclSetting:
    env: Mapping[str, str] = field(default_factory=dict)
    symmetric: bool = True  # on a registered window, NCCL runs its symmetric kernels
    also: tuple[str, ...] = ()  # other programs that its process times


NCCL_SETTINGS = {
    "default": NcclSetting(also=(OURS,)),
    "unmixed": NcclSetting(UNMIXED),
    "one-shot": NcclSetting(UNMIXED | {"NCCL_SYM_KERNEL": "AllReduce_AGxLL_R"}),
    "two-shot": NcclSetting(UNMIXED | {"NCCL_SYM_KERNEL": "AllReduce_RSxLD_AGxST"}),
    "ring": NcclSetting(UNMIXED, symmetric=False, also=(EMPTY, KERNEL)),
}
# From the first way to the last, each leaves out one cause.
WAYS = {
    "first of a batch": {},
    "later": {},
    "queued": {"queued": True},
    "replayed": {"queued": True, "replayed": True},
}
CAUSES = """\
First less later: the ranks' threads wake one by one. Later less queued: the host's calls, which
take turns in one driver. The judge times queued or replayed rounds, and so counts neither.
An empty kernel less an empty step: a launch in a green context. The rest is NCCL's own."""


@dataclass(frozen=True)
class Figures:
    """Of one setting, in microseconds."""

    steps: list[dict[str, float]]  # replayed; by token count and program
    alone: dict[str, list[float]]  # at one token; by part and way
    differing: list[int]  # the token counts at which our outputs are not host.cu's

    def after_gemm(self, program: str) -> list[float]:
        return [times[program] - times[GEMM] for times in self.steps]


class Ranks:
    """In the process of one setting."""

    def __init__(self, workload: Workload, topology: Topology, builds: Mapping[str, bytes]) -> None:
        platform = (sim if topology.simulated else gpu).platform(workload, topology)
        oracle = Oracle(workload, platform.xp, seed=0)
        self._harness = Harness(workload, topology, SETTINGS, platform, oracle)
        self._programs = {name: self._harness.load(library) for name, library in builds.items()}
        self._shapes, self._rounds = workload.check_dims, 3 if topology.simulated else ROUNDS

    def measure(self) -> Figures:
        steps = [name for name in (GEMM, HOST, OURS) if name in self._programs]
        differing = self._differing() if OURS in steps else []
        rounds = [Round(dims, gated=True, queued=True, replayed=True) for dims in self._shapes]
        parts = (name for name in (ALL_REDUCE, KERNEL, EMPTY) if name in self._programs)
        return Figures(
            [self._in_turn(steps, round) for round in rounds],
            {name: list(self._each_way(name)) for name in parts},
            differing,
        )

    def _differing(self) -> list[int]:
        """A sum of two has the same bits in any order."""
        found = []
        for dims in self._shapes:
            round = Round(dims, gated=True)
            inputs = self._harness.draw(round)
            host = RoundResult(self._programs[HOST], round, inputs)
            ways = round, replace(round, replayed=True)
            ours = [RoundResult(self._programs[OURS], way, inputs) for way in ways]
            for result in (host, *ours):
                self._harness.run_batch([result], hostile=False)
            if not all(left_the_same(host, result) for result in ours):
                found.append(dims["tokens"])
        return found

    def _in_turn(self, names: Sequence[str], round: Round) -> dict[str, float]:
        for name in names:  # alone at first, because NCCL may connect
            self._batch([name], Round(round.dims, gated=True))
        times = self._batch([*names] * self._rounds, round)
        return {name: median(times[at :: len(names)]) for at, name in enumerate(names)}

    def _each_way(self, name: str) -> Iterator[float]:
        first, *others = (Round(self._shapes[0], gated=True, **way) for way in WAYS.values())
        yield median(self._batch([name], first)[0] for _ in range(self._rounds))
        for round in others:
            yield median(self._batch([name] * self._rounds, round)[1:])

    def _batch(self, names: Sequence[str], round: Round) -> list[float]:
        """Nothing is copied between the rounds."""
        jobs = [RoundJob(round, self._programs[name], [], []) for name in names]
        timings, _ = self._harness.group.run(jobs, False, 0, LIMIT_S / 2)
        return [1e3 * max(timing.ms) for timing in timings]


def serve(simulated: bool) -> None:
    """All the processes import at once, and then take the GPU in turn."""
    if not simulated:
        import_module("cupy")
    figures = Ranks(*pickle.load(sys.stdin.buffer)).measure()
    print(json.dumps(vars(figures)), flush=True)


def prepare(topology: Topology) -> tuple[Workload, dict[str, bytes]]:
    sizes = {"tokens": TOKENS[-1]} | ({"ffn": 16} if topology.simulated else {})
    context = EvalContext(load_workload("gemm_ar_norm", topology, sizes), topology, SETTINGS, 0)
    context = context.with_derived_defaults().with_generated_strategies()
    workload, parts = context.workload, Path(__file__).with_suffix(".cu").read_text()
    sources = {HOST: workload.host, OURS: workload.strategies[OURS]}
    sources |= {name: f"#define {macro}\n{parts}" for name, macro in PARTS.items()}
    compiler = context.compiler(context.target())
    compiler.prebuild(sources.values())
    shapes = tuple({**workload.dims, "tokens": tokens} for tokens in TOKENS)
    workload = replace(workload, check_dims=shapes, sim_dims=workload.dims)
    return workload, {name: compiler.compile(source).library for name, source in sources.items()}


def each_setting(topology: Topology, targets: Targets) -> Iterator[tuple[str, Figures]]:
    command = [sys.executable, "-m", __spec__.name, "--serve", *["--sim"] * topology.simulated]
    with ExitStack() as held:
        pipe = subprocess.PIPE
        processes = [subprocess.Popen(command, stdin=pipe, stdout=pipe) for _ in NCCL_SETTINGS]
        for process in processes:
            held.callback(process.kill)
        workload, builds = prepare(topology)
        limit_s = FIRST_LIMIT_S
        for process, (name, setting) in zip(processes, NCCL_SETTINGS.items(), strict=True):
            buffers = tuple(
                replace(b, symmetric=setting.symmetric) if b.name == "partial" else b
                for b in workload.buffers
            )
            own = {part: builds[part] for part in (HOST, GEMM, ALL_REDUCE, *setting.also)}
            task = replace(workload, buffers=buffers), replace(topology, env=setting.env), own
            try:
                printed, _ = process.communicate(pickle.dumps(task), limit_s)
            except subprocess.TimeoutExpired:
                process.kill()
            if process.wait():
                targets.check(f"NCCL's {name} setting", "it fails", "it runs", met=False)
            else:
                yield name, Figures(**json.loads(printed.splitlines()[-1]))
            limit_s = LIMIT_S


def print_row(name: str, cells: Sequence[object]) -> None:
    spelt = (f"{cell:.1f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print(f"| {' | '.join([name, *spelt])} |", flush=True)


def report(found: Mapping[str, Figures], targets: Targets) -> None:
    print_row("Alone, at one token", list(WAYS))
    for setting, figures in found.items():
        for part, times in figures.alone.items():
            print_row(f"{part}, {setting}" if part == ALL_REDUCE else part, times)
    print(CAUSES, end="\n\n")

    print_row("After the GEMM, by tokens", TOKENS)
    for setting, figures in found.items():
        print_row(f"NCCL and the norm, {setting}", figures.after_gemm(HOST))
    if (first := found.get("default")) is None:
        return
    print_row(OURS, ours := first.after_gemm(OURS))
    print_row("(the GEMM alone)", [times[GEMM] for times in first.steps])
    wrong = ", ".join(map(str, first.differing))
    targets.check(
        "token counts with other outputs than host.cu's", wrong or "none", "none", not wrong
    )
    for at, tokens in enumerate(TOKENS):
        best, setting = min((f.after_gemm(HOST)[at], name) for name, f in found.items())
        gain = best / ours[at] if ours[at] > 0 else float("nan")
        figure = f"{gain:.2f}x, {ours[at]:.1f} us against {best:.1f} ({setting})"
        targets.check(f"tokens={tokens}", figure, f"{GAIN}x", gain >= GAIN)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--sim", action="store_true", help="rehearse in the simulator")
    parser.add_argument("--build", action="store_true", help="only compile")
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    topology = Topology("sim" if arguments.sim else "shared", 1, 2)
    if arguments.serve:
        serve(arguments.sim)
    elif arguments.build:
        prepare(topology)
    else:
        targets = Targets(topology.label)
        print(f"Microseconds [{topology.label}]", flush=True)
        report(dict(each_setting(topology, targets)), targets)
        targets.exit()


if __name__ == "__main__":
    run_and_exit(main)
