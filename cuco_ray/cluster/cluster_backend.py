"""The back end of a Ray cluster that has been joined. The driver's node need have no GPU."""

import asyncio
from collections.abc import Callable, Coroutine, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import ray

from cuco_ray.build import Target
from cuco_ray.cluster.cluster_pipeline import ClusterPipeline
from cuco_ray.cluster.evaluator_pool import EvaluatorPool
from cuco_ray.cluster.nodes import alive_nodes, autoscaler_nodes, counted, is_kuberay, selected
from cuco_ray.cluster.placement import EvaluatorGroup
from cuco_ray.cluster.preflight import PreflightResult, preflight_first
from cuco_ray.cluster.quarantine import NodeQuarantine
from cuco_ray.cluster.remote_judge import RemoteJudge
from cuco_ray.cluster.resources import ResourceRequest
from cuco_ray.cluster.sizing import slots_on_cluster
from cuco_ray.cluster.workers import start_evaluators, start_workers
from cuco_ray.config import Config, WorkerSettings
from cuco_ray.records import Verdict
from cuco_ray.search import SearchSettings
from cuco_ray.util.label_selector import LabelSelector
from cuco_ray.worker.context import EvalContext, ToolchainInfo
from cuco_ray.worker.evaluator import Depth, Evaluate, EvaluatorAt
from cuco_ray.workload import Dims

T = TypeVar("T")

_LARGEST_BATCH = 32


class ClusterBackend:
    def __init__(
        self,
        wanted: WorkerSettings,
        note: Callable[[str], None],
        context_type: type[EvalContext] = EvalContext,
    ) -> None:
        self._wanted, self._note, self.context_type = wanted, note, context_type
        self._one_group = replace(wanted, proposers=0, compilers=1, evaluators=1)
        self._quarantine = NodeQuarantine()

    def gpus(self) -> list[int]:
        selector = LabelSelector.parse(self._wanted.labels)
        alive, promised = (
            [node.gpus for node in selected(nodes, selector)]
            for nodes in (alive_nodes(), autoscaler_nodes())
        )
        return max(alive, promised, key=sum)

    def asking_for_gpus(self, config: Config) -> Config:
        """Or `auto` would take a cluster that has scaled its GPUs to zero for one with none."""
        if config.topology.kind != "auto" or any(self.gpus()) or not is_kuberay():
            return config
        self._note(
            "This KubeRay cluster has no GPU now, so topology.kind=auto asks it for some. "
            "topology.kind=sim needs none"
        )
        (config := deepcopy(config)).topology.kind = "cluster"
        return config

    @contextmanager
    def preflight(self, context: EvalContext) -> Iterator[tuple[EvalContext, PreflightResult]]:
        context, found = context.packed(), PreflightResult(ToolchainInfo(Target.simulator()))
        if context.needs_preflight:
            found = self._on_one_group(context, partial(preflight_first, topology=context.topology))
        yield found.narrowed(context), found

    def time_host(
        self, context: EvalContext, environments: Sequence[Mapping[str, str]]
    ) -> list[float | None]:
        async def time_on(group: EvaluatorGroup) -> list[float | None]:
            times: list[list[float | None]] = await group.each("time_host", list(environments))
            return times[0]

        return self._on_one_group(context, time_on)

    def _on_one_group(
        self, context: EvalContext, call: Callable[[EvaluatorGroup], Coroutine[Any, Any, T]]
    ) -> T:
        request = ResourceRequest.on_cluster(context.topology, self._one_group, lag=1)
        with start_evaluators(context, request) as workers:
            assert workers.placer is not None
            return asyncio.run(
                _first(EvaluatorPool(workers.placer, call, self._quarantine, self._note))
            )

    def concurrency(self, context: EvalContext, config: Config) -> SearchSettings:
        """Each group has one attempt, and the next is ready."""
        search, evaluators = config.search, self._wanted.evaluators
        room = ResourceRequest.on_cluster(context.topology, self._wanted, 1).capacity()
        lag = search.lag
        if "search.lag" not in config.given:
            lag = max(lag, 2 * (evaluators or min(room, search.population)))
        note = f"The cluster has room for {counted(room, 'evaluator group')}"
        if lag < room and not evaluators:
            key = "search.lag" if "search.lag" in config.given else "search.population"
            note += f", but only {lag} attempts are in flight; raise {key} to use them all"
        self._note(note)
        if "search.batch" in config.given or lag <= SearchSettings.lag:
            return replace(search, lag=lag)
        return replace(search, lag=lag, batch=min(lag // 4, _LARGEST_BATCH))

    @contextmanager
    def open_pipeline(
        self, context: EvalContext, preflight: PreflightResult, wanted: WorkerSettings, lag: int
    ) -> Iterator[ClusterPipeline]:
        here, target = ray.get_runtime_context().get_node_id(), preflight.tools.target
        request = ResourceRequest.on_cluster(context.topology, wanted, lag)
        slots = slots_on_cluster(request, wanted, lag, here, alive_nodes(), autoscaler_nodes())
        with start_workers(context, target, request, slots, wanted.proposers) as workers:
            yield ClusterPipeline(context, workers, preflight, self._quarantine, self._note)

    @contextmanager
    def open_judge(self, context: EvalContext, preflight: PreflightResult) -> Iterator[RemoteJudge]:
        with (
            self.open_pipeline(context, preflight, self._one_group, lag=1) as pipeline,
            asyncio.Runner() as loop,
        ):
            yield RemoteJudge(context, pipeline, loop)

    @contextmanager
    def open_evaluators(
        self, context: EvalContext, preflight: PreflightResult
    ) -> Iterator[EvaluatorAt]:
        @contextmanager
        def at(dims: Dims) -> Iterator[tuple[Verdict, Evaluate]]:
            with self.open_judge(context.at(dims), preflight) as remote:

                def evaluate(source: str, depth: Depth) -> Verdict:
                    return remote.judge(source, confirm=depth is Depth.CONFIRM)

                yield remote.calibration.baseline, evaluate

        yield at


async def _first(pool: EvaluatorPool[T]) -> T:
    pool.start()
    return await pool.first()
