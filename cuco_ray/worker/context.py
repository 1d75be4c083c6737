"""One run's workload, topology and judge settings, and the tools that follow from them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from cuco_ray import build, ir, judge
from cuco_ray.build.cache import cached, digest
from cuco_ray.build.cuda_install import find_cuda
from cuco_ray.config import Config
from cuco_ray.errors import UserError
from cuco_ray.judge.judge import preflight
from cuco_ray.judge.recording import record_step, with_derived_defaults
from cuco_ray.judge.runner import sim
from cuco_ray.judge.runner.sim_profile import profile_file, read_profile
from cuco_ray.judge.settings import JudgeSettings
from cuco_ray.records import Rejection
from cuco_ray.topology import Topology
from cuco_ray.util.files import read_text
from cuco_ray.workload import Dims, Workload, load_workload


@dataclass(frozen=True)
class ToolchainInfo:
    """What one node's GPUs need built, and the versions of its compilers and its NCCL."""

    target: build.Target
    versions: str = ""  # none for the simulator

    @property
    def nccl(self) -> str:
        return self.versions.rpartition("NCCL ")[2]


@dataclass(frozen=True)
class EvalContext:
    """Actors make their tools from a copy of this. Tests and benchmarks of the loop subclass it."""

    workload: Workload
    topology: Topology
    settings: JudgeSettings
    seed: int
    slot: judge.NodeSlot | None = None  # in an evaluator that is one node of a group
    profile_text: str | None = None  # of the user's topology.profile, for nodes that lack the file

    @classmethod
    def load(cls, workload: str | Path, config: Config, gpus: Sequence[int] | None = None) -> Self:
        """`gpus` has each node's number of them, for a cluster in place of this machine."""
        topology = choose_topology(config, gpus)
        loaded = load_workload(workload, topology, config.dims)
        return cls(loaded, topology, config.judge, config.search.seed)

    def with_derived_defaults(self) -> Self:
        """With what workload.yaml leaves out, which takes a recording of host.cu."""
        if self.topology.simulated:
            sim.require_small_checks(self.workload, self.topology)
        return replace(self, workload=with_derived_defaults(self.workload, self.topology))

    def at(self, dims: Dims) -> Self:
        """For judging at another shape. There, overlapped.cu is a candidate like any other."""
        workload = replace(self.workload, dims=dims, overlapped=None)
        if workload.bytes_at(dims) <= workload.bytes_at(workload.sim_dims):
            workload = replace(workload, sim_dims=dims)  # the simulator need not scale it
        return replace(self, workload=workload)

    def step_graph(self) -> ir.StepGraph:
        """Raises ir.NotRecorded."""
        return record_step(self.workload, self.topology)

    def step_graph_if_any(self) -> ir.StepGraph | None:
        try:
            return self.step_graph()
        except ir.NotRecorded:
            return None

    def with_generated_strategies(self) -> Self:
        """Unjudged, and only if the workload has none of its own."""
        from cuco_ray.lowering.seed import as_lowered, needs_seed  # slow to load

        if not needs_seed(self.workload):
            return self
        lowered = as_lowered(self.workload, self.topology, self.step_graph_if_any())
        return replace(self, workload=lowered)

    def packed(self) -> Self:
        """With all that another node needs. The workload holds its own files already."""
        if (file := profile_file(self.topology.profile)) is None:
            return self
        read_profile(self.topology.profile)  # a mistake in it is reported under its own name
        return replace(self, profile_text=read_text(file))

    def unpacked(self) -> Self:
        if (text := self.profile_text) is None:
            return self

        def write(path: Path) -> None:
            path.write_text(text, encoding="utf-8")

        file = cached(digest(text), "profile.yaml", write)
        return replace(self, topology=replace(self.topology, profile=str(file)))

    def gpus(self) -> int:
        return 0 if self.topology.simulated else judge.gpu_count()

    def compiler(self, target: build.Target) -> build.Compiler:
        return build.Compiler(target, self.workload.own_code)

    def target(self) -> build.Target:
        return judge.target_for(self.topology)

    def versions(self) -> str:
        return "" if self.topology.simulated else find_cuda().versions

    def tools(self) -> ToolchainInfo:
        return ToolchainInfo(self.target(), self.versions())

    @property
    def needs_preflight(self) -> bool:
        """The simulator's fabric is whole, unless a switch says otherwise."""
        switches = (name.startswith(("NCCL_", "CUCO_SIM_")) for name in self.topology.env)
        return not self.topology.simulated or any(switches)

    def preflight(self, warm: judge.Judge | None = None) -> judge.Fabric | None:
        """Probes the fabric, on that judge's runner or on one of its own."""
        if not self.needs_preflight:
            return None
        if warm is not None:
            return warm.preflight()
        return preflight(self.topology, self.settings, self.slot)

    def time_host(self, environments: Sequence[Mapping[str, str]]) -> list[float | None]:
        """With each added to `topology.env`, in a runner of its own: NCCL reads them only once."""
        times: list[float | None] = [None] * len(environments)
        with suppress(Rejection):  # the run reports it
            host = self.compiler(self.target()).compile(self.workload.host)
            for index, added in enumerate(environments):
                topology = replace(self.topology, env={**self.topology.env, **added})
                with suppress(UserError), replace(self, topology=topology).open_judge() as fresh:
                    times[index] = fresh.calibrate(host, None).baseline.ms
        return times

    def cuda_compiler(self) -> build.Compiler | None:
        """For a simulated winner, if nvcc is installed."""
        target = build.cuda_target_if_installed()
        return self.compiler(target) if target else None

    def compute_alone(self) -> str:
        return judge.compute_alone(self.workload.host)

    def open_precheck(self) -> judge.SimPrecheck | None:
        if self.topology.simulated or not self.settings.simulate_first:
            return None
        return judge.SimPrecheck(self.workload, self.topology, self.settings)

    def open_local_judge(self) -> judge.LocalJudge:
        return judge.LocalJudge(self.workload, self.topology, self.settings, self.seed)

    def open_judge(self) -> judge.Judge:
        return judge.Judge(self.workload, self.topology, self.settings, self.seed, self.slot)


def choose_topology(config: Config, gpus: Sequence[int] | None = None) -> Topology:
    """For nodes with so many GPUs each, or else for this machine."""
    wanted = config.topology
    if gpus is None:
        gpus = [] if wanted.kind == "sim" else [judge.gpu_count()]
    elif wanted.kind == "shared":  # a cluster may yet get one
        gpus = [1]
    return wanted.resolve(any(gpus), sum(count >= wanted.ranks for count in gpus) >= wanted.nodes)


def require_room_here(topology: Topology) -> None:
    """Without a Ray cluster, a `cluster` is one node: this machine."""
    if topology.kind != "cluster":
        return
    gpus = judge.gpu_count()
    if topology.nodes > 1 or gpus < topology.ranks_per_node:
        raise UserError(
            f"topology.kind=cluster needs {topology.nodes} node(s) with {topology.ranks_per_node} "
            f"GPU(s), and this is 1 machine with {gpus}. Use `ray job submit` or set RAY_ADDRESS; "
            "or use topology.kind=shared (every rank on one GPU) or topology.kind=sim (no GPU)"
        )
