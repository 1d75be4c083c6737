"""Judges builds on a warm runner, and replaces the runner when a candidate takes it down."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from typing import Any, Self

from cuco_ray.build.toolchain import naming
from cuco_ray.errors import NodeError, UserError
from cuco_ray.judge.check.values import InputDistribution
from cuco_ray.judge.graph_replay import HostTimes, require_replayable, wants_replay
from cuco_ray.judge.implied_shapes import ImpliedShapes
from cuco_ray.judge.large_shapes import LargeShapeCheck
from cuco_ray.judge.multinode.consensus import RunnerLost, passing_on_gather_errors
from cuco_ray.judge.multinode.node_slot import NodeSlot
from cuco_ray.judge.preflight.fabric import SEE_WHY, Fabric, has_rails
from cuco_ray.judge.preflight.inventory import PreflightProblem
from cuco_ray.judge.preflight.probe import (
    CHECK_ROUTES,
    build_probe,
    idle_workload,
    tries_every_peer,
    try_paths,
)
from cuco_ray.judge.preflight.transfers import TRANSFERS, PeerTransfer, every_transfer
from cuco_ray.judge.runner.watchdog import START_LIMIT_S, RunnerProcess
from cuco_ray.judge.settings import JudgeSettings
from cuco_ray.records import ALWAYS, Build, Calibration, LaunchMode, Stage, Status, Verdict
from cuco_ray.topology import Topology
from cuco_ray.workload import Dims, Workload

_STALLED = "a first try deadlocked in its first round"
_ON_RAILS = "This fabric has rails only: GIN never reaches a rank with another place in its node."
_MOST_FAILED_TRANSFERS = 3  # each takes a deadline and a new runner
_QUICK_WORLD = 8
_PROBE_LIMIT_S = 30  # for NCCL to connect; the transfer itself has judge.wait_deadline_s


def compute_alone(host_source: str) -> str:
    """host.cu with its collectives compiled out."""
    return f"#include <cuco/detail/no_collectives.cuh>\n#line 1\n{host_source}"


def preflight(topology: Topology, settings: JudgeSettings, slot: NodeSlot | None = None) -> Fabric:
    """Judge.preflight, without a workload."""
    with Judge(idle_workload(topology), topology, settings, 0, slot) as judge:
        return judge.preflight()


class Judge:
    transfers_file = TRANSFERS  # the program with which its preflight tries each kind of transfer

    def __init__(
        self,
        workload: Workload,
        topology: Topology,
        settings: JudgeSettings,
        seed: int,
        slot: NodeSlot | None = None,
        runner_type: type[RunnerProcess] = RunnerProcess,
    ) -> None:
        if topology.nodes > 1 and topology.kind == "cluster" and slot is None:
            raise UserError(
                f"{topology.nodes} nodes of topology.kind=cluster need a Ray cluster. "
                "For this machine's GPUs alone, set topology.nodes=1."
            )
        if topology.kind == "shared" and slot is not None:
            raise ValueError("all ranks of a shared GPU are in one runner, so it takes no slot")
        require_replayable(workload, settings)
        # Each rank is held back in turn, and one core runs them all.
        if topology.simulated and topology.world > _QUICK_WORLD:
            slowdown = (topology.world / _QUICK_WORLD) ** 2
            settings = replace(settings, timeout_s=settings.timeout_s * slowdown)
        self._workload, self._topology, self._settings = workload, topology, settings
        self._seed, self._slot, self._runner_type = seed, slot, runner_type
        self._baseline: Build | None = None
        self._mode = LaunchMode.PLAIN
        self._unfit: set[InputDistribution] = (
            set()
        )  # inputs on which host.cu itself hangs or crashes
        self._moved_to: Dims | None = None
        self._implied: list[Dims] | None = None  # unlisted shapes at which host.cu is right
        self._runner: RunnerProcess | None = None
        self._start()  # now, so that it warms up while the baseline compiles

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._runner is not None:
            self._runner.close()
            self._runner = None

    @passing_on_gather_errors()
    def preflight(self) -> Fabric:
        """Call it before calibrate(). From then on, this judge counts only on what worked."""
        topology = self._topology
        fabric, has_failed = self._try_fabric()
        is_open = not (topology.rails_only or "NCCL_CROSS_NIC" in topology.env)
        if has_failed and not fabric.usable and is_open and has_rails(topology):
            fabric = self._try_rails(fabric)
        if fabric.usable:
            self._narrow(fabric.narrowed(topology))
        return fabric

    def _try_rails(self, failed: Fabric) -> Fabric:
        """Where no route joins the rails, NCCL connects nothing unless it is told of them."""
        self.close()
        self._topology = replace(failed.topology, rails_only=True)
        found, _ = self._try_fabric()
        if not (found.usable and found.rails_only):
            self.close()
            self._topology = failed.topology
            return failed
        what = f"GIN works only with NCCL_CROSS_NIC=0, along rails ({failed.problems[0].what})"
        problems = PreflightProblem(what, CHECK_ROUTES, fatal=False), *found.problems
        return replace(found, topology=failed.topology, problems=problems)

    def _try_fabric(self) -> tuple[Fabric, bool]:
        """And whether NCCL failed at something that it offers, or did not even start."""
        topology, runner = self._topology, self._runner or self._start()
        with ThreadPoolExecutor() as pool:
            # Built beside the runner's start. The runner needs it too, and reports any error.
            pool.submit(build_probe, topology)
            if tries_every_peer(topology):
                pool.submit(build_probe, topology, self.transfers_file)
            try:
                offer = self._call("offer", timeout_s=START_LIMIT_S)
            except (RunnerLost, UserError) as error:
                unstarted = PreflightProblem.of(error, SEE_WHY, getattr(error, "node", None))
                lacks = runner.survey.problems
                return Fabric(topology, runner.survey.nodes, lacks or (unstarted,)), not lacks
        untried = Fabric(topology, runner.survey.nodes)
        workspace_mb = self._workload.limits.workspace_mb
        fabric = try_paths(untried, offer, self._probe, self._transfer, workspace_mb)
        return fabric, topology.gin and bool(offer.gin_type)

    @passing_on_gather_errors()
    def try_transfers(self) -> dict[PeerTransfer, str]:
        """After the preflight: every transfer that it leaves legal, with why it failed or ""."""
        failures: dict[PeerTransfer, str] = {}
        for transfer in every_transfer(self._topology):
            try:
                self._transfer(transfer)
                failures[transfer] = ""
            except (RunnerLost, UserError) as error:
                failures[transfer] = str(error)
            if sum(map(bool, failures.values())) == _MOST_FAILED_TRANSFERS:
                break
        return failures

    @passing_on_gather_errors()
    def calibrate(
        self, baseline: Build, compute: Build | None, mode: LaunchMode | None = None
    ) -> Calibration:
        """Call it first. Raises UserError if the workload itself is at fault.

        `mode` is the run's, if an earlier calibration has chosen it.
        """
        if self._baseline is not None:
            self.close()
        self._baseline = baseline
        self._large_shapes = LargeShapeCheck(
            self._workload, self._topology, self._settings, baseline
        )
        try:
            calibration = self._calibrate()
        except RunnerLost as lost:
            raise _host_failure(lost) from None
        host = self._at_its_best(calibration.baseline, mode)
        calibration, self._mode = replace(calibration, baseline=host), host.launch_mode
        if compute is None:
            return calibration
        try:
            return replace(calibration, compute_ms=self.time(compute))
        except RunnerLost:  # its kernels need what its collectives bring
            return calibration

    @passing_on_gather_errors()
    def time(self, build: Build) -> float:
        """Milliseconds of a part of the step, whose outputs go unchecked. Raises RunnerLost."""
        self._require_healthy()
        ms: float = self._call("time_unchecked", build, self._mode)
        return ms

    def evaluate(self, build: Build, seed: int, confirm_above: float | None = None) -> Verdict:
        """Checks and times a build, and confirms it if its speedup exceeds `confirm_above`."""
        verdict = self._examine(build, seed, True, confirm_above, self._mode)
        may_be_the_graph = not verdict.verified and verdict.stage is not Stage.CHECK
        if build.baseline and self._mode is LaunchMode.REPLAYED and may_be_the_graph:
            verdict = self._examine(build, seed, True, confirm_above, LaunchMode.PLAIN)
        # Not for a passing lead in a search: the finals confirm it again.
        if self._topology.simulated and verdict.confirmed and confirm_above == ALWAYS:
            return self._large_shapes.extend(verdict, build, seed)
        return verdict

    def check(self, build: Build, seed: int) -> Verdict:
        """The check stage alone. The verdict has no figures."""
        return self._examine(build, seed, False, None, self._mode)

    @passing_on_gather_errors()
    def move_to(self, dims: Dims) -> Verdict:
        """Judges at a shape that fits into `dims`' buffers from now on. Returns host.cu's verdict.

        Raises UserError if host.cu fails there. The simulator would not scale its times anew.
        """
        self._moved_to = self._implied = None
        self._require_healthy()
        try:
            plain: Verdict = self._call("move_to", dims)
        except RunnerLost as lost:
            raise _host_failure(lost) from None
        self._moved_to, host = dims, self._at_its_best(plain, None)
        self._mode = host.launch_mode
        return host

    @passing_on_gather_errors()
    def skim(self, build: Build, seed: int) -> Verdict:
        """See MultiShapeRunner.skim."""
        self._require_healthy()
        try:
            verdict: Verdict = self._call("skim", build, seed, self._mode)
        except RunnerLost as lost:
            return self._verdict_of(lost)
        return verdict

    @passing_on_gather_errors()
    def sweep(
        self, build: Build, seed: int, shapes: Sequence[Dims], inner: Sequence[Build]
    ) -> list[Verdict]:
        """See MultiShapeRunner.sweep. After a crash or a hang, there is only that verdict."""
        self._require_healthy()
        # An export may run host.cu itself, so both are launched alike.
        mode = LaunchMode.PLAIN if self._mode is LaunchMode.MIXED else self._mode
        try:
            return list(self._call("sweep", build, seed, shapes, inner, mode))
        except RunnerLost as lost:
            return [self._verdict_of(lost)]

    def _at_its_best(self, host: Verdict, mode: LaunchMode | None) -> Verdict:
        """host.cu's plain verdict, with the run's launch mode and its times in that mode."""
        if mode is None and not wants_replay(self._workload, self._settings, host):
            mode = LaunchMode.PLAIN
        if mode in (LaunchMode.PLAIN, LaunchMode.MIXED):
            return replace(host, launch_mode=mode)
        try:
            times: HostTimes | None = self._call("time_host_replayed")
        except (RunnerLost, UserError) as error:
            why = "; ".join(filter(None, [host.message, f"it does not replay: {error}"]))
            return replace(host, launch_mode=LaunchMode.MIXED, message=why)
        if times is None or (mode or times.mode) is LaunchMode.MIXED:
            return replace(host, launch_mode=LaunchMode.MIXED)
        ms, rounds = times.replayed.ms, times.replayed.rounds
        return replace(host, ms=ms, baseline_ms=ms, rounds=rounds, launch_mode=LaunchMode.REPLAYED)

    @passing_on_gather_errors()
    def _examine(
        self, build: Build, seed: int, timed: bool, confirm_above: float | None, mode: LaunchMode
    ) -> Verdict:
        implied = self._implied_shapes() if confirm_above == ALWAYS else []
        arguments = timed, confirm_above, self._unfit, implied, mode
        try:
            return self._try(build, seed, *arguments)
        except RunnerLost as lost:
            verdict = self._verdict_of(lost)
            if self._topology.rails_only and not self._topology.simulated:
                verdict = replace(verdict, message=f"{lost.message}\n{_ON_RAILS}")
            if not self._may_be_a_stall(lost):
                return verdict
        with suppress(RunnerLost):
            again = self._try(build, seed, *arguments)
            return replace(again, message="; ".join(filter(None, [again.message, _STALLED])))
        return verdict

    def _verdict_of(self, lost: RunnerLost) -> Verdict:
        return Verdict(lost.status, lost.stage, self._topology.simulated, lost.message)

    def _try(self, build: Build, seed: int, *arguments: object) -> Verdict:
        self._require_healthy()
        try:
            verdict: Verdict = self._call("examine", build, seed, *arguments)
            if self._call("is_worn"):
                self.close()
        except RunnerLost as lost:
            if lost.values is not InputDistribution.USUAL and not self._host_survives(lost, seed):
                self._unfit.add(lost.values)
                return self._try(build, seed, *arguments)
            if self._may_be_the_nodes(lost):
                self._require_healthy()  # only then is the failure the candidate's
            raise
        return verdict

    def _implied_shapes(self) -> list[Dims]:
        if self._implied is None:
            workload = self._workload
            full = workload.sim_dims if self._topology.simulated else workload.dims
            below = ImpliedShapes(workload).below(self._moved_to or full)
            self._implied = list(filter(self._host_is_right, below))
        return self._implied

    def _host_is_right(self, dims: Dims) -> bool:
        """If not, the runner is replaced: host.cu may have written anywhere."""
        self._require_healthy()
        try:
            self._call("admit_implied", dims)
        except (RunnerLost, UserError):
            return False
        return True

    def _host_survives(self, lost: RunnerLost, seed: int) -> bool:
        """The unusual inputs that took a candidate down."""
        self._require_healthy()
        try:
            self._call("run_host_on", lost.values, seed, lost.stage is Stage.CONFIRM)
        except RunnerLost:
            return False
        return True

    def _require_healthy(self) -> None:
        """Replaces a lost runner, and proves the new one with the baseline."""
        if self._baseline is None:
            raise RuntimeError("calibrate() must come first")
        if self._runner is not None:
            return
        try:
            self._calibrate()
            if self._moved_to:
                self._call("move_to", self._moved_to)
        except (RunnerLost, UserError) as error:
            where = "this node" if self._slot is None else "these nodes"
            message = f"host.cu, which ran on {where} before, now fails: {error}"
            raise NodeError(message, getattr(error, "node", None)) from None

    def _calibrate(self) -> Calibration:
        """A GPU gets a second try after a hang: the driver's first-time work can cause one."""
        try:
            calibration: Calibration = self._call("calibrate", self._baseline)
        except RunnerLost as lost:
            if not self._may_be_the_nodes(lost):
                raise
            if self._topology.kind == "shared":  # a slower start, with less left for the first step
                env = {"NCCL_RUNTIME_CONNECT": "0", **self._topology.env}
                self._topology = replace(self._topology, env=env)
            calibration = self._call("calibrate", self._baseline)
        return calibration

    def _may_be_the_nodes(self, lost: RunnerLost) -> bool:
        if self._slot is not None or self._topology.kind == "cluster":
            return True  # a fabric has more ways to fail than to hang
        return lost.status in (Status.DEADLOCK, Status.TIMEOUT) and not self._topology.simulated

    def _may_be_a_stall(self, lost: RunnerLost) -> bool:
        """The simulator has passed it, and the driver's first-time work can stall a shared GPU."""
        is_screened = self._topology.kind == "shared" and self._settings.simulate_first
        return is_screened and lost.in_first_round and lost.status is Status.DEADLOCK

    def _probe(self, by_gin: bool) -> float:
        try:
            if self._runner is None:
                self._call("offer", timeout_s=START_LIMIT_S)
            gbps: float = self._call("probe", by_gin, timeout_s=self._probe_limit_s())
        except (RunnerLost, UserError):
            if by_gin:  # the next runner must not even connect it
                self._topology = replace(self._topology, gin=False)
            raise
        return gbps

    def _transfer(self, transfer: PeerTransfer) -> None:
        build = build_probe(self._topology, self.transfers_file)
        self._call("transfer", build, transfer, timeout_s=self._probe_limit_s())

    def _probe_limit_s(self) -> float:
        """On a real network, NCCL connects each rank to every other, once for each context."""
        limit_s = self._settings.timeout_s
        return limit_s if self._topology.has_gpu_per_rank else min(limit_s, _PROBE_LIMIT_S)

    def _narrow(self, topology: Topology) -> None:
        if topology.rails_only != self._topology.rails_only:
            self.close()  # a runner learns that when it starts
        self._topology = topology
        if self._runner is not None:
            self._call("narrow", topology)

    def _start(self) -> RunnerProcess:
        arguments = self._workload, self._topology, self._settings, self._seed
        self._runner = self._runner_type(self._topology.runner_env, *arguments, slot=self._slot)
        return self._runner

    def _call(self, method: str, *arguments: object, timeout_s: float | None = None) -> Any:
        runner = self._runner or self._start()
        try:
            return runner.call(method, *arguments, timeout_s=timeout_s or self._settings.timeout_s)
        except BaseException:
            self._runner = None
            raise


def _host_failure(lost: RunnerLost) -> UserError:
    return UserError(f"host.cu does not run ({lost.status}): {naming('host.cu', lost.message)}")
