"""The back end of one machine: a Ray of its own for the search, and this process for the rest."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace

import ray

from cuco_ray.build import Target
from cuco_ray.cluster.local import local_ray
from cuco_ray.cluster.pipeline import Pipeline
from cuco_ray.cluster.preflight import PreflightResult
from cuco_ray.cluster.quarantine import NodeQuarantine
from cuco_ray.cluster.resources import ResourceRequest
from cuco_ray.cluster.sizing import ActorSlot, compilers_cores, size_pools
from cuco_ray.cluster.workers import Workers, start_workers
from cuco_ray.config import Config, WorkerSettings
from cuco_ray.judge import LocalJudge
from cuco_ray.search import SearchSettings
from cuco_ray.worker.context import EvalContext, require_room_here
from cuco_ray.worker.evaluator import EvaluatorAt, LocalEvaluators
from cuco_ray.worker.prebuild import MakeWay, prebuilding

_LONGEST_LAG = 12  # beyond this, a default search would know too little


class LocalBackend:
    def __init__(
        self, note: Callable[[str], None], context_type: type[EvalContext] = EvalContext
    ) -> None:
        self._note, self.context_type = note, context_type
        self._make_way: MakeWay = lambda cores: None  # called before anything is timed

    def gpus(self) -> None:
        return None

    def asking_for_gpus(self, config: Config) -> Config:
        return config

    @contextmanager
    def preflight(self, context: EvalContext) -> Iterator[tuple[EvalContext, PreflightResult]]:
        require_room_here(context.topology)
        context.compiler(target := context.target())  # it refuses a missing compiler or an old NCCL
        with ExitStack() as held:
            if not context.topology.simulated:
                self._make_way = held.enter_context(prebuilding(context, target))
                held.enter_context(local_ray(context.gpus()))
            found = PreflightResult(context.tools(), context.preflight())
            yield found.narrowed(context), found

    def time_host(
        self, context: EvalContext, environments: Sequence[Mapping[str, str]]
    ) -> list[float | None]:
        allowed = os.sched_getaffinity(0)
        self._make_way(compilers_cores(context.topology, 1, len(allowed), allowed))
        return context.time_host(environments)

    def concurrency(self, context: EvalContext, config: Config) -> SearchSettings:
        """Verdicts are told in order, so at a short lag one slow build would leave cores idle."""
        search = config.search
        allowed = os.sched_getaffinity(0)
        cores = len(compilers_cores(context.topology, 1, len(allowed), allowed))
        lag = max(search.lag, min(cores * 4 // 3, _LONGEST_LAG))
        return search if "search.lag" in config.given else replace(search, lag=lag)

    @contextmanager
    def open_pipeline(
        self, context: EvalContext, preflight: PreflightResult, wanted: WorkerSettings, lag: int
    ) -> Iterator[Pipeline]:
        with self.start_workers(context, preflight.tools.target, wanted, lag) as workers:
            yield Pipeline(context, workers, preflight, NodeQuarantine(), self._note)

    @contextmanager
    def start_workers(
        self, context: EvalContext, target: Target, wanted: WorkerSettings, lag: int
    ) -> Iterator[Workers]:
        with local_ray(context.gpus()):
            resources = ray.cluster_resources()
            cpus, gpus = int(resources.get("CPU", 1)), int(resources.get("GPU", 0))
            sizes = size_pools(context.topology, wanted, lag, cpus, gpus)
            groups = sizes.evaluators
            request = ResourceRequest(
                1, sizes.evaluator_cpus, sizes.evaluator_gpus, most=groups, at_once=groups
            )
            here = ray.get_runtime_context().get_node_id()
            slots = [ActorSlot(here, sizes.compiler_cpus)] * sizes.compilers
            cores = compilers_cores(context.topology, groups, cpus, os.sched_getaffinity(0))
            with start_workers(context, target, request, slots, wanted.proposers, cores) as workers:
                self._make_way(cores)
                yield replace(workers, starting=workers.proposers + workers.compilers)

    def open_judge(self, context: EvalContext, preflight: PreflightResult) -> LocalJudge:
        return context.open_local_judge()

    @contextmanager
    def open_evaluators(
        self, context: EvalContext, preflight: PreflightResult
    ) -> Iterator[EvaluatorAt]:
        with closing(LocalEvaluators(context)) as evaluators:
            yield evaluators.at
