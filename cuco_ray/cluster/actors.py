"""The three kinds of actor. Each only carries calls to a tool that knows nothing of Ray."""

import os
import socket
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

import ray

from cuco_ray.build import Compiler, Target
from cuco_ray.cluster.calls import Handle
from cuco_ray.cluster.local import restore_home
from cuco_ray.cluster.rendezvous import Rendezvous, gather
from cuco_ray.errors import NodeError, UserError
from cuco_ray.judge import NodeSlot, SimPrecheck
from cuco_ray.judge.lint import lint
from cuco_ray.llm.credentials import Credentials, forget_keys
from cuco_ray.llm.messages import Prompt, Reply
from cuco_ray.propose import TemplateProposer
from cuco_ray.records import (
    ORDERING_UNCHECKED,
    Build,
    Calibration,
    Candidate,
    LaunchMode,
    Plan,
    Rejection,
    Verdict,
)
from cuco_ray.worker.context import EvalContext, ToolchainInfo

if TYPE_CHECKING:
    from cuco_ray.judge import Fabric, Judge
    from cuco_ray.llm.client import Client

RENDEZVOUS = "rendezvous"
"""The threads of an evaluator that wait for the other nodes of its group."""

_COMPILER_NICENESS = 10
_PATIENCE = 600  # tries, up to a second apart


class Actor:
    """Tools are made on first use: Ray turns an error in a constructor into the actor's death."""

    _holds_keys = False

    def __init__(self, context: EvalContext, target: Target | None) -> None:
        restore_home()
        if not self._holds_keys:  # a compiler can be made to quote its environment
            forget_keys()
        self._context = context.unpacked()
        self._tools = ExitStack()

    def __repr__(self) -> str:
        """The dashboard takes it once, when the actor has started."""
        return f"{type(self).__name__}({', '.join([self._context.workload.name, *self._duties()])})"

    def _duties(self) -> list[str]:
        return []

    @ray.method(max_task_retries=_PATIENCE)
    def place(self) -> tuple[str, int]:
        """Its node and its process. After a death, this call waits for the restart."""
        return ray.get_runtime_context().get_node_id(), os.getpid()

    def ping(self) -> None:
        """After a death, this call fails."""

    def close(self) -> None:
        self._tools.close()


class ProposerActor(Actor):
    """Its calls are asynchronous, so a template need not wait for the LLM."""

    _holds_keys = True
    _client: "Client | None" = None

    async def propose(self, plan: Plan, source: str) -> Candidate:
        return TemplateProposer({plan.strategy: source}).propose(plan)

    async def connect(self, access: Credentials) -> None:
        self._connected(access)

    async def complete(self, access: Credentials, prompt: Prompt) -> Reply:
        return await self._connected(access).complete(prompt)

    def _connected(self, access: Credentials) -> "Client":
        if self._client is None:
            from cuco_ray.llm.client import Client  # a run without an LLM never loads the SDK

            self._client = Client(access)
        return self._client


class CompilerActor(Actor):
    def __init__(self, context: EvalContext, target: Target, cores: Collection[int] = ()) -> None:
        """Held to `cores`, it can disturb no rank, and so runs the simulator beside nvcc."""
        super().__init__(context, target)
        self._target, self._is_confined = target, bool(cores)
        if cores:
            os.sched_setaffinity(0, cores)
        if not context.topology.simulated:
            os.nice(_COMPILER_NICENESS)  # a rank that waits for a core would be timed waiting

    def _duties(self) -> list[str]:
        return ["g++ for the simulator" if self._target.simulated else f"sm_{self._target.arch}"]

    def versions(self) -> tuple[str, str]:
        """Those of its tools, and whose they are. Raises UserError if one is missing."""
        where = f"the compiler on {socket.gethostname()}"
        try:
            self._compiler  # noqa: B018
            return self._context.versions(), where
        except UserError as error:
            raise NodeError(f"{where}: {error}") from None

    @cached_property
    def _compiler(self) -> Compiler:
        return self._context.compiler(self._target)

    @cached_property
    def _precheck(self) -> "SimPrecheck | None":
        if precheck := self._context.open_precheck():
            self._tools.callback(precheck.close)
        return precheck

    def build_runtime(self) -> None:
        self._compiler.runtime()

    def build(self, source: str, screen_seed: int | None = None) -> Build | Verdict:
        """The stages that need no GPU. With a seed, the simulator is one of them."""

        def simulate() -> Verdict | None:
            if screen_seed is None or self._precheck is None:
                return None
            return self._precheck.reject(source, screen_seed)

        with ThreadPoolExecutor() as pool:
            try:
                lint(source, self._context.topology, allows_loss=self._context.workload.allows_loss)
                simulated = pool.submit(simulate).result if self._is_confined else simulate
                build = self._compiler.compile(source)
            except Rejection as rejection:
                return rejection.verdict(self._context.topology.simulated)
            if verdict := simulated():
                return verdict
        is_noted = ORDERING_UNCHECKED in build.notes  # only then is the simulator worth opening
        return self._precheck.vouch_for(build, source) if is_noted and self._precheck else build

    def build_as_cuda(self, source: str) -> bool:
        """False if nvcc is not installed. Raises Rejection if it refuses the source."""
        compiler = self._context.cuda_compiler()
        if compiler is not None:
            compiler.compile(source)
        return compiler is not None


@dataclass(frozen=True)
class GroupMember:
    """An evaluator's place in its group."""

    group: str = "evaluator"
    node: int = 0
    nodes: int = 1
    first: Handle | None = None  # the actor of node 0, for the others


class EvaluatorActor(Actor):
    """One node's share of a group. It sees all the GPUs that the group has on that node."""

    def __init__(
        self, context: EvalContext, target: Target | None = None, member: GroupMember | None = None
    ) -> None:
        super().__init__(context, target)
        self._member = member = member or GroupMember()
        self._rendezvous = Rendezvous(member.nodes)
        # Ray lists them in a set's order, but a rail needs the same GPU on every node.
        granted = map(str, ray.get_gpu_ids() if ray.is_initialized() else ())
        self._gpus = tuple(sorted(granted, key=lambda gpu: (len(gpu), gpu)))
        if member.nodes > 1 or context.topology.kind == "cluster":
            among = partial(
                gather, self._rendezvous if member.first is None else member.first, member.node
            )
            self._context = replace(self._context, slot=NodeSlot(member.node, self._gpus, among))

    def _duties(self) -> list[str]:
        topology, slot = self._context.topology, self._context.slot
        ranks = topology.ranks_of(slot.node) if slot else range(topology.world)
        span = f"rank {ranks[0]}" if len(ranks) == 1 else f"ranks {ranks[0]}-{ranks[-1]}"
        gpus = "GPU " + "+".join(map(str, self._gpus)) if self._gpus else "simulated"
        return [self._member.group, f"{span} of {topology.world}", gpus]

    @cached_property
    def _judge(self) -> "Judge":
        return self._tools.enter_context(self._context.open_judge())

    # A hundred of these for each candidate would bury its tasks in the dashboard.
    @ray.method(concurrency_group=RENDEZVOUS, enable_task_events=False)
    def all_gather(self, node: int, value: bytes) -> list[bytes]:
        return self._rendezvous.all_gather(node, value)

    def warm_up(self) -> None:
        """Starts the runner, which takes seconds."""
        self._judge  # noqa: B018

    def tools(self) -> ToolchainInfo:
        try:
            tools = self._context.tools()
            self._context.compiler(tools.target)  # it will build the runner's library
        except UserError as error:
            raise NodeError(str(error), self._member.node) from None
        return tools

    def preflight(self, will_judge: bool) -> "Fabric | None":
        return self._context.preflight(self._judge if will_judge else None)

    def time_host(self, environments: list[dict[str, str]]) -> list[float | None]:
        return self._context.time_host(environments)

    def calibrate(
        self, baseline: Build, compute: Build | None, mode: LaunchMode | None
    ) -> Calibration:
        return self._judge.calibrate(baseline, compute, mode)

    def evaluate(self, build: Build, seed: int, confirm_above: float | None) -> Verdict:
        return self._judge.evaluate(build, seed, confirm_above)

    def check(self, build: Build, seed: int) -> Verdict:
        return self._judge.check(build, seed)
