"""Where candidates are judged: on this machine's own GPUs and cores, or on a cluster's."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Protocol

from cuco_ray.cluster.cluster_backend import ClusterBackend
from cuco_ray.cluster.connect import is_joined, joined_ray
from cuco_ray.cluster.local_backend import LocalBackend
from cuco_ray.cluster.pipeline import Pipeline
from cuco_ray.cluster.preflight import PreflightResult
from cuco_ray.config import Config, WorkerSettings
from cuco_ray.lowering.seed import SourceJudge
from cuco_ray.search import SearchSettings
from cuco_ray.worker.context import EvalContext
from cuco_ray.worker.evaluator import EvaluatorAt


class Backend(Protocol):
    context_type: type[EvalContext]
    """What its workers make their compilers and judges from."""

    def gpus(self) -> list[int] | None:
        """Of each node that evaluators may use, at the cluster's full size. None off a cluster."""

    def asking_for_gpus(self, config: Config) -> Config:
        """With a topology that needs GPUs, if some would come when asked for."""

    def preflight(
        self, context: EvalContext
    ) -> AbstractContextManager[tuple[EvalContext, PreflightResult]]:
        """The context allows only what the fabric can do. The methods below are called within."""

    def time_host(
        self, context: EvalContext, environments: Sequence[Mapping[str, str]]
    ) -> list[float | None]:
        """EvalContext.time_host, all on the same GPUs."""

    def concurrency(self, context: EvalContext, config: Config) -> SearchSettings:
        """With the lag and batch that keep its workers busy, unless the user has given them."""

    def open_pipeline(
        self, context: EvalContext, preflight: PreflightResult, wanted: WorkerSettings, lag: int
    ) -> AbstractContextManager[Pipeline]:
        """The actors of a search."""

    def open_judge(
        self, context: EvalContext, preflight: PreflightResult
    ) -> AbstractContextManager[SourceJudge]:
        """For new sources, one at a time, which go through the whole cascade."""

    def open_evaluators(
        self, context: EvalContext, preflight: PreflightResult
    ) -> AbstractContextManager[EvaluatorAt]:
        """For sources that a search has verified, at one shape after another."""


OpenBackend = Callable[[WorkerSettings, Callable[[str], None]], AbstractContextManager[Backend]]


@contextmanager
def open_backend(
    wanted: WorkerSettings,
    note: Callable[[str], None],
    context_type: type[EvalContext] = EvalContext,
) -> Iterator[Backend]:
    """The cluster that RAY_ADDRESS names or that the caller has joined, or else this machine."""
    with joined_ray():
        if is_joined():
            yield ClusterBackend(wanted, note, context_type)
        else:
            yield LocalBackend(note, context_type)
