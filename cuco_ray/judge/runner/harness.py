"""Runs rounds on the ranks, and keeps a copy of what each step was given and left behind."""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from cuco_ray.judge import timeline
from cuco_ray.judge.check.reference import Oracle, PerRank
from cuco_ray.judge.check.schedule import Round
from cuco_ray.judge.check.views import forbidden_views
from cuco_ray.judge.multinode.process_group import ProcessGroup
from cuco_ray.judge.runner.abi import CopyOp, RankGroup, RanksAborted, RoundJob, RoundTiming
from cuco_ray.judge.runner.memory_plan import JudgeMemory, MemoryPlan
from cuco_ray.judge.runner.platform import Array, Platform
from cuco_ray.judge.settings import JudgeSettings
from cuco_ray.records import Span, Wait
from cuco_ray.topology import Topology
from cuco_ray.workload import Dims, Role, Workload

GUARD_BYTES = 4096  # of poison after each buffer's end, at whatever size the round has
_MOVE_BYTES = 256  # it keeps the alignment by which cuBLAS chooses a kernel
_FIRST_ROUNDS_S = 10.0  # for a batch, until it is known what a step takes


@dataclass
class RoundResult:
    """One round as it went. Arrays are bytes. The ranks of other nodes leave nothing here."""

    program: int
    round: Round
    inputs: PerRank
    left: PerRank = field(default_factory=list)  # each buffer and its guard; of scratch, the guard
    timing: RoundTiming = field(init=False)


class Harness:
    def __init__(
        self,
        workload: Workload,
        topology: Topology,
        settings: JudgeSettings,
        platform: Platform,
        oracle: Oracle,
        processes: ProcessGroup | None = None,
    ) -> None:
        self.processes, self.noisy = processes or ProcessGroup(topology), platform.noisy
        self._buffers, self._platform, self._oracle = workload.buffers, platform, oracle
        self._settings, self._topology, self._world = settings, topology, topology.world
        self._beside = [library for library in workload.own_code.libraries if library.shared]
        self.timed_dims, self._check_dims = platform.timed_dims, workload.check_dims
        shapes = (self.timed_dims, *self._check_dims)
        sizes = {b.name: max(b.bytes_at(dims) for dims in shapes) for b in self._buffers}
        plan = self._plan(workload)
        self._batch_rounds, self._paging = plan.rounds, platform.paging if plan.is_paged else None
        self._staged: list[Array] = []  # the inputs of the present batch, on their ranks' GPUs
        if self._paging is not None:
            self._paging.begin()

        self.group = RankGroup(platform, topology, workload.limits, settings.wait_deadline_s)
        self.group.add_process_groups(workload.groups, workload.dims)
        self.movable = [b.name for b in self._buffers if b.is_lent]
        room = {
            b.name: sizes[b.name] + GUARD_BYTES + b.is_lent * _MOVE_BYTES for b in self._buffers
        }
        self._addresses = {
            b.name: self.group.add_buffer(b.name, room[b.name], b.symmetric) for b in self._buffers
        }
        for buffer in self._buffers:
            for view, reason in forbidden_views(buffer, oracle.has_reference):
                self.group.forbid_view(buffer.name, view, reason)
        self.link_bytes = 0  # the most that a rank sent in one round of the last batch, on average
        self.step_s = 0.0  # what a step is expected to take; it stretches the wait for a hang
        self.rounds_run: Counter[int] = Counter()  # by program
        self.reseed(0)

    def reseed(self, seed: int) -> None:
        self.random = random.Random(seed)
        self._rng = self._platform.xp.random.default_rng(self.random.getrandbits(63))

    def draw(self, round: Round) -> PerRank:
        return self._oracle.inputs(self._rng, round.dims, round.values)

    def load(self, library: bytes, again: bool = False, implied: Sequence[Dims] = ()) -> int:
        """Gives it a dry run, also at `implied`, unless it is loaded `again`."""
        if not again:
            self.dry_run(library, (self.timed_dims, *self._check_dims, *implied))
        program = self.group.load(library, self._platform.timed_dims, self._beside)
        self.rounds_run[program] = 0
        return program

    def dry_run(self, library: bytes, shapes: Sequence[Dims]) -> None:
        """A library's first-time work waits for an idle GPU, which a spinning peer never leaves.

        So a spare copy of the program first goes through the motions at every shape.
        """
        if self._platform.needs_dry_run(library):
            spare = self.group.load(library, self._platform.timed_dims, self._beside)
            for dims in shapes:
                self.group.dry_run(spare, dims)
            self.group.unload(spare)

    def run(
        self, rounds: Sequence[tuple[int, Round]], hostile: bool, trusted: int | None = None
    ) -> Iterator[list[RoundResult]]:
        """Runs (program, round) pairs on fresh inputs, in as few batches as memory allows.

        The program that is `trusted` gets the inputs of the round before, if those fit.
        """
        last: RoundResult | None = None
        for first in range(0, len(rounds), self._batch_rounds):
            batch = []
            for program, round in rounds[first : first + self._batch_rounds]:
                if last and program == trusted and round.dims == last.round.dims:
                    inputs = last.inputs
                else:
                    inputs = self.draw(round)
                batch.append(last := RoundResult(program, round, inputs))
            self.run_batch(batch, hostile)
            yield batch

    def run_batch(self, batch: Sequence[RoundResult], hostile: bool) -> None:
        """Fills in what each result left, and its timing."""
        moved_by = _MOVE_BYTES if batch[0].round.moved else 0
        self._move_buffers(moved_by)
        jobs = [self._job(result) for result in batch]
        try:
            timings = self._run(jobs, hostile, self.random.getrandbits(63), self._patience_s(batch))
        except RanksAborted as lost:
            others = f"a batch of {len(batch)} rounds, starting with " if batch[1:] else ""
            message = f"{str(lost).rstrip('.')}. This was in {others}{batch[0].round}."
            raise RanksAborted(lost.status, message) from None
        self._move_buffers(-moved_by)
        for result, timing in zip(batch, timings, strict=True):
            result.timing = timing

    def time_bare(self, program: int, dims: Dims, patience_s: float = 0) -> float:
        """Milliseconds of one gated round that touches none of the workload's buffers."""
        job = RoundJob(Round(dims, gated=True), program, [], [])
        (timing,) = self._run([job], False, 0, max(patience_s, 5 * self._settings.wait_deadline_s))
        return max(timing.ms)

    def waits(self, program: int) -> tuple[Wait, ...]:
        """From one round at the timed shape, whose time and outputs count for nothing."""
        round = Round(self.timed_dims, gated=True)
        result = RoundResult(program, round, self.draw(round))
        self.processes.barrier()
        waits = self.group.trace(self._job(result), self._patience_s([result]))
        self._staged.clear()
        return tuple(
            self.processes.all_gather_concat(
                wait for wait in waits if wait.rank in self.processes.ranks
            )
        )

    def spans(self) -> tuple[Span, ...]:
        """From the same round as the last waits."""
        own = (span for span in self.group.spans() if span.rank in self.processes.ranks)
        return tuple(self.processes.all_gather_concat(timeline.merged(own)))

    def _move_buffers(self, by: int) -> None:
        for name in self.movable if by else ():
            self.group.move_buffer(name, by)
            self._addresses[name] = {rank: at + by for rank, at in self._addresses[name].items()}

    def _run(
        self, jobs: Sequence[RoundJob], hostile: bool, seed: int, patience_s: float
    ) -> list[RoundTiming]:
        self.processes.barrier()  # or a node that is still drawing inputs would look like a hang
        timings, sent = self.group.run(jobs, hostile, seed, patience_s)
        self._staged.clear()
        own = [timing.of(self.processes.ranks) for timing in timings]
        nodes, most_sent = zip(*self.processes.gather((own, max(sent))), strict=True)
        self.link_bytes = max(most_sent) // len(jobs)
        return [RoundTiming.joined(parts) for parts in zip(*nodes, strict=True)]

    def _patience_s(self, batch: Sequence[RoundResult]) -> float:
        """How long until a batch counts as hung. The library's own deadlines report before it."""
        if not self._platform.noisy or (self._topology.has_gpu_per_rank and not self.step_s):
            return self._settings.timeout_s / 2  # NCCL may take long to connect a large world
        if not self.step_s:
            first_s = max(_FIRST_ROUNDS_S, 5 * self._settings.wait_deadline_s)
            return min(first_s, self._settings.timeout_s / 2)
        holds = [result.round.hold for result in batch if result.round.hold]
        held_s = sum(hold.ms for hold in holds) / 1e3
        if holds and holds[0].rank is None:  # each phase in turn; see Link::begin_batch
            held_s += 1 + 16 * holds[0].ms / 1e3
        busy_s = 20 * self.step_s * len(batch) + held_s
        return min(3 * self._settings.wait_deadline_s + busy_s, self._settings.timeout_s / 2)

    def _job(self, result: RoundResult) -> RoundJob:
        address = self._platform.address
        self.rounds_run[result.program] += 1
        result.left = [{} for _ in range(self._world)]
        before, copies, wipes = [], [], []
        # Results first: they are copied before a late transfer has any time to complete them.
        for buffer in sorted(self._buffers, key=lambda b: not b.is_result):
            size = buffer.bytes_at(result.round.dims)
            filled = size if buffer.name in result.inputs[0] else 0
            skipped = size if buffer.role is Role.SCRATCH else 0
            for rank, at in self._addresses[buffer.name].items():
                if filled:
                    source = self._within_reach(rank, result, buffer.name)
                    before.append(CopyOp(rank, at, address(source), filled))
                before.append(CopyOp(rank, at + filled, None, size - filled + GUARD_BYTES))
                if rank in self.processes.ranks:
                    copy = self._empty(rank, size - skipped + GUARD_BYTES)
                    result.left[rank][buffer.name] = copy
                    copies.append(CopyOp(rank, address(copy), at + skipped, copy.size))
                if buffer.role is not Role.WEIGHT:
                    wipes.append(CopyOp(rank, at, None, size))
        return RoundJob(result.round, result.program, before, copies + wipes)

    def _within_reach(self, rank: int, result: RoundResult, name: str) -> Array:
        """One of the rank's inputs, where its kernels can read it without a page fault."""
        array = result.inputs[rank][name]
        if self._paging is None:
            return array
        self._staged.append(staged := self._paging.empty(rank, array.size))
        staged[:] = array
        return staged

    def _empty(self, rank: int, size: int) -> Array:
        if self._paging is None:
            return self._platform.xp.empty(size, np.uint8)
        return self._paging.empty(rank, size)

    def _plan(self, workload: Workload) -> MemoryPlan:
        """Every node comes to the same plan."""
        platform, judged = self._platform, len(self.processes.ranks)
        hosted = len(platform.hosted or range(self._world))
        memory = JudgeMemory.of(workload, self._topology, platform.timed_dims, judged, hosted)
        gpu_bytes = min(self.processes.gather(platform.free_bytes))
        if platform.paging is None:
            return memory.plan(gpu_bytes)
        return memory.plan(gpu_bytes, min(self.processes.gather(platform.paging.host_bytes)))
