"""The end of a confirmation in the simulator, whose other rounds are all at small shapes."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cuco_ray.errors import UserError
from cuco_ray.judge.check.calibration import Calibrator
from cuco_ray.judge.check.checker import OutputChecker, WrongResult
from cuco_ray.judge.check.reference import Oracle
from cuco_ray.judge.check.schedule import Round, describe_dims
from cuco_ray.judge.check.truth import GroundTruth
from cuco_ray.judge.implied_shapes import ImpliedShapes
from cuco_ray.judge.recording.prober import Prober, probing, sampled_trace
from cuco_ray.judge.recording.shapes import ShapeSpace
from cuco_ray.judge.recording.trace import RawOp, Trace
from cuco_ray.judge.runner.abi import RanksAborted
from cuco_ray.judge.runner.fork_server import ForkServer
from cuco_ray.judge.runner.harness import Harness, RoundResult
from cuco_ray.judge.settings import JudgeSettings
from cuco_ray.records import Build, Stage, Status, Verdict
from cuco_ray.topology import Topology
from cuco_ray.workload import Dims, Role, Workload
from cuco_ray.workload.expressions import evaluate

# What is affordable, in all ranks together: at `dims`, and where one dim has its full size.
_MOST_ELEMENTS, _MOST_STRETCHED_ELEMENTS = 1 << 25, 1 << 23
_SCRATCH_WEIGHT = 0.25  # it is neither drawn nor compared
_MOST_FLOPS = 4e9
_TIMEOUT_S = 40
_FAULTS = (Status.WRONG_RESULT, Status.CRASH, Status.DEADLOCK)


class LargeShapeCheck:
    """Runs `dims` if that is affordable. If not, each dim's full size in turn, and a sample."""

    def __init__(
        self, workload: Workload, topology: Topology, settings: JudgeSettings, host: Build
    ) -> None:
        self._workload, self._topology, self._host = workload, topology, host
        self._settings = replace(settings, timeout_s=min(settings.timeout_s, _TIMEOUT_S))
        self._unfit: list[Dims] = []  # for host.cu
        self._host_sample: Trace | None = None
        self._verdicts: dict[str, Verdict] = {}  # by build

    def extend(self, verdict: Verdict, build: Build, seed: int) -> Verdict:
        """A confirmed verdict with the further shapes that ran, or else a rejection."""
        if self._workload.dims in verdict.shapes or build.key == self._host.key:
            return verdict
        if build.key not in self._verdicts:
            topology = self._topology
            with ForkServer(_ShapeRunner, self._workload, topology, env=topology.env) as server:
                self._verdicts[build.key] = self._examine(server, build, seed)
        if not (found := self._verdicts[build.key]).verified:
            return found
        return replace(verdict, shapes=(*verdict.shapes, *found.shapes), sampled=found.sampled)

    def _examine(self, server: ForkServer, build: Build, seed: int) -> Verdict:
        full, ran = self._workload.dims, []
        shapes = [full] if _is_affordable(self._workload, full, _MOST_ELEMENTS) else []
        stretched = stretched_shapes(self._workload)
        for dims in (*shapes, *stretched, *ragged_shapes(self._workload)):
            if full in ran and dims in stretched:
                continue
            status, message = self._run(server, build, dims, seed)
            if status in _FAULTS:
                return Verdict(status, Stage.CONFIRM, True, message)
            if status is Status.VERIFIED:
                ran.append(dims)
        if full in ran:
            return Verdict(Status.VERIFIED, Stage.CONFIRM, True, shapes=(*ran[1:], ran[0]))

        self._host_sample = self._host_sample or sampled_trace(
            probing(server, self._host.library), full
        )
        probe, sampled = self._host_sample.probe, False
        if not self._host_sample.failure:
            trace = probing(server, build.library)(probe)
            if trace.status is Status.CRASH and self._is_own_fault(trace):
                message = f"At {describe_dims(full)}, with a sample of its blocks: {trace.failure}."
                return Verdict(Status.CRASH, Stage.CONFIRM, True, message)
            sampled = not trace.failure and not probe.no_blocks
        return Verdict(Status.VERIFIED, Stage.CONFIRM, True, shapes=tuple(ran), sampled=sampled)

    def _run(self, server: ForkServer, build: Build, dims: Dims, seed: int) -> tuple[Status, str]:
        if dims not in self._unfit:
            try:
                found: tuple[Status, str] = server.call(
                    "check", self._settings, self._host, build, dims, seed
                )
            except (ChildProcessError, MemoryError):
                return Status.TIMEOUT, ""
            except UserError:
                self._unfit.append(dims)
            else:
                return found
        return Status.UNSUPPORTED, ""

    def _is_own_fault(self, trace: Trace) -> bool:
        """Code that has read what a skipped block should have written may fail through no fault."""
        given = {b.name for b in self._workload.buffers if b.role in (Role.INPUT, Role.WEIGHT)}
        reads_back = any(op["kind"] == "copy" and not _is_declared(trace, op) for op in trace.ops)
        return set(trace.culprit_read) <= given and not reads_back


def stretched_shapes(workload: Workload) -> list[Dims]:
    """For each dim, the largest small shape that stays affordable with that dim at full size."""
    space = ShapeSpace(workload)
    found: list[Dims] = []
    small: Sequence[Dims] = sorted(
        (workload.sim_dims, *workload.check_dims), key=lambda dims: -space.bytes_at(dims)
    )
    for name, size in workload.dims.items():
        if size > max(dims[name] for dims in small) and name not in space.derived:
            stretched = filter(space.allows, (space.resized(dims, {name: size}) for dims in small))
            fitting = (
                s for s in stretched if _is_affordable(workload, s, _MOST_STRETCHED_ELEMENTS)
            )
            found += list(fitting)[:1]
    return found


def ragged_shapes(workload: Workload) -> list[Dims]:
    """For each dim, the smallest shape with that dim ragged and just short of its full size."""
    space, implied = ShapeSpace(workload), ImpliedShapes(workload)
    small = sorted((workload.sim_dims, *workload.check_dims), key=space.bytes_at)
    found: list[Dims] = []
    for name, size in workload.dims.items():
        if size > (largest := max(dims[name] for dims in small)) and name not in space.derived:
            stretched = (space.resized(dims, {name: size}) for dims in small)
            ragged = (implied.ragged(dims, [(name, size - 1)]) for dims in stretched)
            new = (dims for dims in ragged if largest < dims[name] < size)
            found += [s for s in new if _is_affordable(workload, s, _MOST_STRETCHED_ELEMENTS)][:1]
    return found


def _is_affordable(workload: Workload, dims: Dims, most_elements: int) -> bool:
    elements = sum(
        math.prod(buffer.shape_at(dims)) * (_SCRATCH_WEIGHT if buffer.role is Role.SCRATCH else 1)
        for buffer in workload.buffers
    )
    flops = evaluate(workload.cost.flops or "0", dims)
    return elements * dims["world"] <= most_elements and flops * dims["world"] <= _MOST_FLOPS


def _is_declared(trace: Trace, copy: RawOp) -> bool:
    return copy["dst"] is not None and trace.allocations[copy["dst"][0]].declared


class _ShapeRunner(Prober):
    def check(
        self, settings: JudgeSettings, host: Build, build: Build, dims: Dims, seed: int
    ) -> tuple[Status, str]:
        """One hostile round. Raises UserError if host.cu cannot be judged at this shape."""
        workload = replace(self.workload, sim_dims=dims)
        oracle, round = Oracle(workload, np, seed), Round(dims, gated=True)
        platform = replace(self.platform, timed_dims=dims)
        harness = Harness(workload, self.topology, settings, platform, oracle)
        harness.reseed(seed)
        try:
            baseline = harness.load(host.library)
            checker = OutputChecker(GroundTruth(workload, np, oracle, harness, baseline))
            calibrator = Calibrator(workload, checker)
            ((result,),) = harness.run([(baseline, round)], hostile=False)
            calibrator.learn([sample := calibrator.sample(result)])
        except RanksAborted as lost:
            raise UserError(str(lost)) from None
        checker.forget(build.lossy)
        try:
            result = RoundResult(harness.load(build.library), round, result.inputs)
            harness.run_batch([result], hostile=True)
            checker.inspect(result, sample.expected)
        except RanksAborted as lost:
            return lost.status, str(lost)
        except WrongResult as wrong:
            return Status.WRONG_RESULT, str(wrong)
        return Status.VERIFIED, ""
