"""Timing sources that are already verified, one at a time and in this process."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from enum import Enum, auto
from functools import cache

from cuco_ray.judge import Judge
from cuco_ray.judge.runner.gpu import may_stall
from cuco_ray.records import ALWAYS, ORDERING_UNCHECKED, Rejection, Verdict
from cuco_ray.worker.context import EvalContext
from cuco_ray.workload import Dims


class Depth(Enum):
    """How far a source goes through the judge."""

    SKIM = auto()  # at least enough to rank it
    CHECK = auto()
    CONFIRM = auto()


Evaluate = Callable[[str, Depth], Verdict]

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
            pool = self._screening.enter_context(ThreadPoolExecutor(1))
            self._simulated = cache(lambda text: pool.submit(precheck.reject, text, context.seed))
            pool.submit(precheck.warm_up)  # beside the start of the GPU's runner

    def _evaluate(self, source: str, depth: Depth) -> Verdict:
        """Only what is confirmed can be exported, so only that goes through the simulator."""
        try:
            build = self._compiler.compile(source)
        except Rejection as rejection:
            return rejection.verdict(self._context.topology.simulated)
        seed = self._context.seed
        if depth is Depth.SKIM:
            return self._judge.skim(build, seed)
        if depth is Depth.CHECK:
            return self._judge.evaluate(build, seed)
        if self._precheck is None:
            return self._judge.evaluate(build, seed + 1, ALWAYS)
        simulated = self._simulated(source)
        if ORDERING_UNCHECKED in build.notes:
            simulated.result()
            build = self._precheck.vouch_for(build, source)
        verdict = self._judge.evaluate(build, seed + 1, ALWAYS)
        return simulated.result() or verdict
