"""The whole cascade in one process, without Ray."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Self

from cuco_ray.build import Compiler
from cuco_ray.build.toolchain import naming
from cuco_ray.errors import UserError
from cuco_ray.judge.judge import Judge
from cuco_ray.judge.lint import lint
from cuco_ray.judge.preflight.device_query import target_for
from cuco_ray.judge.settings import JudgeSettings
from cuco_ray.records import ORDERING_UNCHECKED, Build, Rejection, Stage, Status, Verdict
from cuco_ray.source import SourceError, knob_settings
from cuco_ray.topology import Topology
from cuco_ray.workload import Workload


class LocalJudge:
    """Takes source text. A GPU's runner starts with the first source that compiles."""

    def __init__(
        self, workload: Workload, topology: Topology, settings: JudgeSettings, seed: int = 0
    ) -> None:
        self._workload, self._topology, self._settings = workload, topology, settings
        self._seed = seed
        self._compiler = Compiler(target_for(topology), workload.own_code)
        self._judge: Judge | None = None
        self._is_calibrated = False
        screened = settings.simulate_first and not topology.simulated
        self._screen = SimPrecheck(workload, topology, settings) if screened else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for held in (self._judge, self._screen):
            if held is not None:
                held.close()
        self._judge, self._is_calibrated = None, False

    def judge(self, source: str, confirm: bool = False, seed: int | None = None) -> Verdict:
        seed = self._seed if seed is None else seed
        if self._topology.simulated:
            self._started()  # it warms up while the source compiles
        try:
            lint(source, self._topology, allows_loss=self._workload.allows_loss)
            build = self._build(source)
            if self._topology.kind == "cluster":  # its preflight may rule the directive out
                self._calibrated()
                lint(source, self._topology, allows_loss=self._workload.allows_loss)
        except Rejection as rejection:
            return rejection.verdict(self._topology.simulated)
        if self._screen is not None:
            if verdict := self._screen.reject(source, seed):
                return verdict
            build = self._screen.vouch_for(build, source)
        return self._calibrated().evaluate(build, seed, 0.0 if confirm else None)

    def check(self, source: str, seed: int) -> Verdict:
        """Compiles and checks, but does not lint or time."""
        try:
            build = self._build(source)
        except Rejection as rejection:
            return rejection.verdict(self._topology.simulated)
        return self._calibrated().check(build, seed)

    def time(self, source: str) -> float:
        """Milliseconds of a part of the step, such as its GEMM alone. This is no verdict."""
        return self._calibrated().time(self._compiler.compile(source))

    def prebuild(self, sources: Iterable[str]) -> None:
        """For sources that will be judged one by one."""
        self._compiler.prebuild([self._workload.host, *sources])

    def warm_up(self) -> None:
        """Does now what the first verdict would wait for. That verdict raises any error."""
        with suppress(UserError):
            self._calibrated()

    def _build(self, source: str) -> Build:
        return replace(self._compiler.compile(source), baseline=source in self._baselines)

    @cached_property
    def _baselines(self) -> list[str | None]:
        sources = [self._workload.host, self._workload.overlapped]
        with suppress(SourceError):  # a run reports it; no candidate is at fault
            sources += [text for _, text in knob_settings(self._workload.overlapped or "")]
        return sources

    def _started(self) -> Judge:
        if self._judge is None:
            self._judge = Judge(self._workload, self._topology, self._settings, self._seed)
        return self._judge

    def _calibrated(self) -> Judge:
        judge = self._started()
        if not self._is_calibrated:
            try:
                if self._topology.kind == "cluster":
                    self._topology = judge.preflight().narrowed(self._topology)
                judge.calibrate(self._compiler.compile(self._workload.host), None)
            except Rejection as rejection:
                self.close()
                cause = naming("host.cu", rejection.message)
                raise UserError(f"host.cu does not compile:\n{cause}") from None
            except BaseException:
                self.close()
                raise
            self._is_calibrated = True
        return judge


class SimPrecheck:
    """The simulator as a stage before a GPU: it finds races that the GPU passes by luck."""

    # The GPU has the last word on the rest: nvcc has accepted the source, and it is much faster.
    _FINAL = (Status.WRONG_RESULT, Status.DEADLOCK, Status.CRASH)

    def __init__(self, workload: Workload, topology: Topology, settings: JudgeSettings) -> None:
        multimem = {k: v for k, v in topology.env.items() if k == "NCCL_NVLS_ENABLE"}
        simulated = replace(topology, kind="sim", env=multimem)
        untimed = replace(settings, graph_replay=False)
        self._judge: LocalJudge | None = LocalJudge(workload, simulated, untimed)
        self._passed: dict[int, bool] = {}  # by the source's hash

    def close(self) -> None:
        if self._judge is not None:
            self._judge.close()

    def warm_up(self) -> None:
        if self._judge is not None:
            self._judge.warm_up()

    def reject(self, source: str, seed: int) -> Verdict | None:
        """A verdict if the simulator shows the source wrong; None sends it on to the GPU."""
        if self._judge is None:
            return None
        try:
            verdict = self._judge.check(source, seed)
        except UserError:  # the workload is outside the simulator's subset; the GPU reports faults
            self._judge = None
            return None
        self._passed[hash(source)] = verdict.verified
        return replace(verdict, stage=Stage.SIMULATE) if verdict.status in self._FINAL else None

    def vouch_for(self, build: Build, source: str) -> Build:
        """The GPU's build of the source, less its note if the simulator has checked its order."""
        if ORDERING_UNCHECKED not in build.notes:
            return build
        if hash(source) not in self._passed:  # another process screened it, or none did
            self.reject(source, 0)
        if not self._passed.get(hash(source)):
            return build
        return replace(build, notes=tuple(n for n in build.notes if n != ORDERING_UNCHECKED))
