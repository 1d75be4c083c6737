"""Timing sources that are already verified, one at a time and in this process."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from functools import cache

from cuco_ray.judge import Judge
from cuco_ray.judge.runner.gpu import may_stall
from cuco_ray.records import ALWAYS, Rejection, Verdict
from cuco_ray.worker.context import EvalContext
from cuco_ray.workload import Dims

Evaluate = Callable[[str, bool], Verdict]
"""Takes a source, and whether to confirm it."""

EvaluatorAt = Callable[[Dims], AbstractContextManager[tuple[Verdict, Evaluate]]]
"""Takes a shape, and gives host.cu's verdict there too."""


class LocalEvaluators:
    """On a GPU, one runner serves every shape that fits into the buffers of the run's `dims`."""

    def __init__(self, context: EvalContext) -> None:
        self._context = context
        self._judging, self._screening = ExitStack(), ExitStack()
        self._opened_at: Dims | None = None
        self._screened_at: Dims | None = None

    def close(self) -> None:
        with self._judging, self._screening:
            self._opened_at = self._screened_at = None

    @contextmanager
    def at(self, dims: Dims) -> Iterator[tuple[Verdict, Evaluate]]:
        self._screen_for(self._context.at(dims))
        baseline = self._judge_at(dims)
        yield baseline, self._evaluate

    def _judge_at(self, dims: Dims) -> Verdict:
        workload = self._context.workload
        fits = all(b.bytes_at(dims) <= b.bytes_at(workload.dims) for b in workload.buffers)
        self._compiler = self._context.compiler(self._context.target())
        host = self._compiler.compile(workload.host)
        # The simulator scales its times for one shape.
        can_move = fits and not self._context.topology.simulated and not may_stall(host.library)
        room = workload.dims if can_move else dims
        if room != self._opened_at:
            self._opened_at = None
            self._judging.close()
            self._judge: Judge = self._judging.enter_context(self._context.at(room).open_judge())
            calibration = self._judge.calibrate(host, None)
            self._opened_at = room
            if room == dims:
                return calibration.baseline
        return self._judge.move_to(dims)

    def _screen_for(self, context: EvalContext) -> None:
        if context.workload.sim_dims == self._screened_at:
            return
        self._screening.close()
        self._screened_at, self._precheck = context.workload.sim_dims, context.open_precheck()
        if precheck := self._precheck:
            self._screening.enter_context(closing(precheck))
            self._rejection_of = cache(lambda source: precheck.reject(source, context.seed))

    def _evaluate(self, source: str, confirm: bool) -> Verdict:
        """Only what is confirmed can be exported, so only that goes through the simulator."""
        try:
            build = self._compiler.compile(source)
        except Rejection as rejection:
            return rejection.verdict(self._context.topology.simulated)
        seed, confirm_above = self._context.seed + confirm, ALWAYS if confirm else None
        if self._precheck is None or not confirm:
            return self._judge.evaluate(build, seed, confirm_above)
        build = self._precheck.vouch_for(build, source)
        with ThreadPoolExecutor() as pool:
            simulated = pool.submit(self._rejection_of, source)
            verdict = self._judge.evaluate(build, seed, confirm_above)
            return simulated.result() or verdict
