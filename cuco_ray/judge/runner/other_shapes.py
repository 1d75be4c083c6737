"""Checking and timing at shapes that the runner was not started for. Its buffers must hold them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from cuco_ray.judge import stats
from cuco_ray.judge.check.schedule import Round, RoundSchedule
from cuco_ray.judge.runner.stages import StageRunner
from cuco_ray.records import Build, LaunchMode, Stage, Verdict
from cuco_ray.workload import Dims

_BRIEFLY = "it was checked in one round only"


class MultiShapeRunner(StageRunner):
    def move_to(self, dims: Dims) -> Verdict:
        """Makes it the timed shape, and times host.cu. Raises UserError if that is wrong there."""
        self.admit_implied(dims)
        self._aim_at(dims)
        self._soaked.clear()
        self._harness.step_s = 0
        return self._time_baseline(())

    def skim(self, build: Build, seed: int, mode: LaunchMode) -> Verdict:
        """One checked round and a short timing: enough to rank a build, and not to run it."""

        def check_and_time() -> Verdict:
            self._enter(Stage.CHECK)
            self._run_checked(program, [Round(self._schedule.full, gated=True)])
            self._enter(Stage.TIME)
            host, own = self._time(self._turns(build, program), self._settings.time_rounds)
            return replace(self._verified([_BRIEFLY], host, own), launch_mode=mode)

        self._mode = mode
        with self._loaded(build, seed) as program:
            return self._judged(check_and_time)

    def sweep(
        self,
        build: Build,
        seed: int,
        shapes: Sequence[Dims],
        inner: Sequence[Build],
        mode: LaunchMode,
    ) -> list[Verdict]:
        """One load of the build gets a brief check and a long timing at each shape.

        `inner` has plain builds of the programs that it runs. They get the dry runs in its place.
        """
        self._mode, timed = mode, self._schedule.full
        self._admit(shapes)
        for each in inner:
            self._harness.dry_run(each.library, [*self._schedule.shapes(), *shapes])
        verdicts = []
        with self._loaded(build, seed) as program:
            for dims in shapes:
                self._aim_at(dims)
                verdicts.append(self._judged(partial(self._check_and_time, build, program)))
        self._aim_at(timed)
        return verdicts

    def _aim_at(self, dims: Dims) -> None:
        self._checker.release(self._schedule.full)
        self._workload, self._harness.timed_dims = replace(self._workload, dims=dims), dims
        self._schedule = RoundSchedule.of(self._workload, dims)

    def _check_and_time(self, build: Build, program: int) -> Verdict:
        self._enter(Stage.CHECK)
        for gated in (True, False):
            self._run_checked(program, [Round(self._schedule.full, gated=gated)])
        self._enter(Stage.TIME)
        turns, half = self._turns(build, program), self._settings.confirm_rounds // 2
        if self._platform.noisy:
            host, own = stats.counterbalanced(lambda two: self._take_turns(two, half, None), turns)
        else:
            host, own = self._take_turns(turns, 1, None)
        self._require_possible(own)
        return replace(self._verified(build.notes, host, own), launch_mode=self._mode)
