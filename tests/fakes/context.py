"""A compiler and a judge that take no time. Comments in a source tell them how to misbehave."""

import os
import re
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from random import Random

from ray import cloudpickle

from cuco_ray.build import Target
from cuco_ray.errors import UserError
from cuco_ray.ir import NotRecorded
from cuco_ray.records import Build, Calibration, Rejection, Stage, Status, Verdict
from cuco_ray.source import read_directive
from cuco_ray.worker.context import EvalContext
from tests.fakes import landscape
from tests.fakes.landscape import BASELINE_MS, rejected, timed, true_ms

# Ray's workers need not be able to import the tests.
cloudpickle.register_pickle_by_value(sys.modules[__name__])
cloudpickle.register_pickle_by_value(landscape)


def die_if_told(actor: str, source: str) -> None:
    """`// kills the compiler once: FILE` does so unless that file exists, and makes it."""
    told = re.search(rf"// kills the {actor} once: (.*)", source)
    if told and not Path(told[1]).exists():
        Path(told[1]).touch()
        os.kill(os.getpid(), signal.SIGKILL)


class FakeCompiler:
    def compile(self, source: str) -> Build:
        die_if_told("compiler", source)
        if "// quotes its environment" in source:
            raise Rejection(Status.COMPILE_ERROR, Stage.COMPILE, f"error: {dict(os.environ)}")
        if "// does not compile" in source:
            raise Rejection(Status.COMPILE_ERROR, Stage.COMPILE, "error: expected a ';'")
        return Build("fake", source.encode())

    def runtime(self) -> Path:
        return Path()


class FakeJudge:
    is_calibrated = False

    def __enter__(self) -> "FakeJudge":
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def calibrate(self, baseline: Build, compute: Build | None, mode=None) -> Calibration:
        if b"// does not fit" in baseline.library:
            raise UserError("the buffers do not fit")
        self.is_calibrated = True
        verdict = timed(BASELINE_MS, Random(0), noise=0)
        verdict = replace(verdict, launch_mode=mode or verdict.launch_mode)
        return Calibration(f"HOME={os.environ['HOME']}", 4, verdict, 0.8, 1.34)

    def skim(self, build: Build, seed: int) -> Verdict:
        return self.evaluate(build, seed)

    def evaluate(self, build: Build, seed: int, confirm_above: float | None = None) -> Verdict:
        source = build.library.decode()
        if "// hangs" in source:
            subprocess.run(["sleep", "600"], start_new_session=True, check=True)
        die_if_told("evaluator", source)
        assert self.is_calibrated
        if "// wrong" in source:
            return rejected()
        if "// deadlocks" in source:
            return rejected(Status.DEADLOCK)
        random = Random(seed)
        verdict = timed(ms := _ms_of(source), random)
        if confirm_above is None or verdict.speedup.value <= confirm_above:
            return verdict
        if "pieces = 4" in source or "// fails a soak" in source:
            return rejected(stage=Stage.CONFIRM)
        return timed(ms, random, confirmed=True)


def _ms_of(source: str) -> float:
    if "// slow" in source:
        return 2 * BASELINE_MS
    if "// fast" in source:
        return 1.0
    if directive := read_directive(source):
        return true_ms(directive)
    if "pieces" in source:
        return 2.0 if "pieces = 4" in source else 2.3
    return BASELINE_MS


class FakeContext(EvalContext):
    def with_derived_defaults(self):
        return self

    def step_graph(self):
        raise NotRecorded("the fake context has no simulator")

    def target(self) -> Target:
        return Target.simulator()

    def compiler(self, target: Target) -> FakeCompiler:
        return FakeCompiler()

    def cuda_compiler(self) -> FakeCompiler:
        return FakeCompiler()

    def compute_alone(self) -> str:
        return self.workload.host

    def open_judge(self) -> FakeJudge:
        return FakeJudge()


class SleepingJudge(FakeJudge):
    def evaluate(self, build: Build, seed: int, confirm_above: float | None = None) -> Verdict:
        time.sleep(SleepingContext.seconds)
        return super().evaluate(build, seed, confirm_above)


class SleepingContext(FakeContext):
    seconds = 2.0

    def open_judge(self) -> FakeJudge:
        return SleepingJudge()
