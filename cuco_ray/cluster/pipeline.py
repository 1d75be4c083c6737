"""The stages as coroutines. Attempts queue for each kind of actor, so the stages overlap."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

import ray

from cuco_ray.build.toolchain import naming
from cuco_ray.cluster.actor_pool import RetryingActorPool
from cuco_ray.cluster.calls import ActorLost, Handle, call
from cuco_ray.cluster.evaluator_pool import EvaluatorPool
from cuco_ray.cluster.metrics import RunProgress
from cuco_ray.cluster.placement import EvaluatorGroup, StaticPlacer
from cuco_ray.cluster.preflight import PreflightResult
from cuco_ray.cluster.quarantine import NodeQuarantine
from cuco_ray.cluster.workers import Workers
from cuco_ray.errors import UserError
from cuco_ray.llm.credentials import Credentials
from cuco_ray.llm.messages import LlmErrorKind, Prompt, Reply
from cuco_ray.records import (
    Build,
    Calibration,
    Candidate,
    LaunchMode,
    Origin,
    Plan,
    Rejection,
    Verdict,
)
from cuco_ray.results import NvccOutcome
from cuco_ray.worker.context import EvalContext

_NAMED_ONE_BY_ONE = 500


class Pipeline:
    def __init__(
        self,
        context: EvalContext,
        workers: Workers,
        preflight: PreflightResult,
        quarantine: NodeQuarantine,
        note: Callable[[str], None],
    ) -> None:
        self._context, self._workers = context, workers
        self._preflight, self._note = preflight, note
        self.simulated = context.topology.simulated
        # The same actors twice: they fill in a template while they wait for the LLM.
        self._proposers = RetryingActorPool(workers.proposers, self._await_start, note)
        self._callers = RetryingActorPool(workers.proposers, self._await_start, note)
        standing = self._standing_compilers()
        self._have_started = set(standing)
        self._compilers = RetryingActorPool(standing, self._initialize_compiler, note)
        placer = workers.placer or StaticPlacer(workers.evaluators)
        self.evaluators = EvaluatorPool(placer, self._initialize_group, quarantine, note)
        self._baselines: asyncio.Future[tuple[Build, Build | None]]
        self._mode: LaunchMode | None = None

    @property
    def queues(self) -> dict[str, int]:
        """How many calls wait for an actor, by stage."""
        return {
            "propose": self._proposers.waiting + self._callers.waiting,
            "compile": self._compilers.waiting,
            "evaluate": self.evaluators.waiting,
        }

    async def publish(self, progress: Callable[[], RunProgress]) -> None:
        """Exports metrics until it is cancelled. A Ray of our own has nobody to read them."""

    def _standing_compilers(self) -> list[Handle]:
        """Those that take calls from the start."""
        return self._workers.compilers

    def _start_compilers(self) -> Awaitable[object]:
        return self._compilers.call("build_runtime")

    def calibrate(
        self, with_floor: bool = True, mode: LaunchMode | None = None
    ) -> "asyncio.Future[Calibration]":
        """Not a coroutine, so that its builds are in the queue before any candidate's.

        Without a `mode`, the first group chooses one for all.
        """
        self._mode = mode
        compilers, workload = self._compilers, self._context.workload
        runtime = self._start_compilers()
        host = compilers.call("build", workload.host, title="compile host.cu")
        alone = self._context.compute_alone()
        compute = compilers.call("build", alone, title="compile floor") if with_floor else nothing()
        self._baselines = asyncio.ensure_future(self._sound(asyncio.gather(runtime, host, compute)))
        self.evaluators.start()
        return asyncio.ensure_future(self._first_calibration())

    async def _sound(
        self, builds: "asyncio.Future[tuple[Any, Any, Any]]"
    ) -> tuple[Build, Build | None]:
        _, (_, host, compute) = await asyncio.gather(self._workers.await_start(), builds)
        if isinstance(host, Verdict):
            cause = naming("host.cu", host.message)
            raise UserError(f"{self._context.workload.name}/host.cu does not build:\n{cause}")
        return host, compute if isinstance(compute, Build) else None

    async def _first_calibration(self) -> Calibration:
        return (await asyncio.gather(self._baselines, self.evaluators.first()))[1]

    async def _initialize_group(self, group: EvaluatorGroup) -> Calibration:
        """Each group times host.cu for itself, and its speedups are over that time."""
        await group.each("warm_up")
        host, compute = await asyncio.shield(self._baselines)

        async def calibrate() -> Calibration:
            nodes = await group.each("calibrate", host, compute, self._mode, title="calibrate")
            measured: Calibration = nodes[0]
            return measured

        was_chosen, measured = self._mode is not None, await calibrate()
        self._mode = self._mode or measured.baseline.launch_mode
        if was_chosen or measured.baseline.launch_mode is self._mode:
            return measured
        return await calibrate()

    def _attributed(self, verdict: Verdict, group: EvaluatorGroup) -> Verdict:
        """On one machine it does not matter which group gave a verdict."""
        return verdict

    async def _await_start(self, actor: Handle) -> None:
        self._workers.track(*await call(actor, "place"))

    async def _initialize_compiler(self, actor: Handle) -> None:
        try:
            if actor not in self._have_started:
                await call(actor, "ping")  # unlike `place`, it fails if the actor cannot start
                self._have_started.add(actor)
            await self._await_start(actor)
            self._preflight.require_same_nccl(*await call(actor, "versions"))
        except UserError:
            ray.kill(actor)  # or Ray would restart it for ever
            raise

    async def connect(self, access: Credentials) -> None:
        """Raises UserError if a proposer's node lacks the key or the SDK."""
        pools = [RetryingActorPool([actor], self._await_start) for actor in self._workers.proposers]
        await asyncio.gather(*(pool.call("connect", access) for pool in pools))

    async def complete(self, access: Credentials, prompt: Prompt) -> Reply:
        """Not tried again here, because the lost request may have been billed."""
        try:
            reply: Reply = await self._callers.call_once(
                "complete", access, prompt, title="ask LLM"
            )
        except ActorLost:
            return Reply(failure=LlmErrorKind.TRANSIENT, error="the proposer died during the call")
        return reply

    async def propose(self, plan: Plan, source: str) -> Candidate:
        title = f"propose {_named(plan.id, plan.strategy)}"
        candidate: Candidate = await self._proposers.call("propose", plan, source, title=title)
        return candidate

    async def judge(
        self,
        candidate: Candidate,
        seed: int,
        confirm_above: float | None,
        is_screened: bool = False,
    ) -> Verdict:
        """The simulator screens no baseline, and no candidate twice."""
        screen_seed = None if is_screened or candidate.origin is Origin.BASELINE else seed
        return await self._examine(candidate, screen_seed, "evaluate", seed, confirm_above)

    async def check(self, candidate: Candidate, seed: int) -> Verdict:
        """The verdict has no figures."""
        return await self._examine(candidate, None, "check", seed)

    async def _examine(
        self, candidate: Candidate, screen_seed: int | None, method: str, *arguments: object
    ) -> Verdict:
        name = _named(candidate.id, candidate.name)
        built: Build | Verdict = await self._compilers.call(
            "build", candidate.source, screen_seed, title=f"compile {name}"
        )
        if isinstance(built, Verdict):
            return built
        built = replace(built, baseline=candidate.origin is Origin.BASELINE)
        verdict, group = await self.evaluators.call(f"{method} {name}", method, built, *arguments)
        return self._attributed(verdict, group)

    async def build_as_cuda(self, source: str) -> NvccOutcome:
        try:
            installed = await self._compilers.call("build_as_cuda", source)
        except Rejection as rejection:
            return NvccOutcome("failed", rejection.message)
        except UserError as error:  # such as an old NCCL, which is no reason to lose the result
            return NvccOutcome("unavailable", str(error))
        return NvccOutcome("built") if installed else NvccOutcome("unavailable", "no nvcc here")


def _named(id: int, name: str) -> str:
    """Ray keeps metrics for every task name, 20 KB each, so a long run's go by the hundred."""
    first = id - id % 100
    return f"#{id} {name}" if id < _NAMED_ONE_BY_ONE else f"#{first}-{first + 99}"


async def nothing() -> None:
    pass
