"""The judge's last three stages: check, time, confirm. It lives in the runner process."""

import math
import time
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from statistics import median
from typing import NamedTuple

from cuco_ray.errors import UserError
from cuco_ray.judge import stats
from cuco_ray.judge.check.admission import admit, admit_shape
from cuco_ray.judge.check.checker import OutputChecker, WrongResult
from cuco_ray.judge.check.compare import is_exact_float
from cuco_ray.judge.check.reference import Oracle
from cuco_ray.judge.check.schedule import Round, RoundSchedule, describe_dims
from cuco_ray.judge.check.truth import GroundTruth
from cuco_ray.judge.check.values import InputDistribution
from cuco_ray.judge.graph_replay import HostTimes
from cuco_ray.judge.multinode.process_group import ProcessGroup
from cuco_ray.judge.preflight import probe, transfers
from cuco_ray.judge.preflight.fabric import NcclCapabilities
from cuco_ray.judge.runner.abi import RanksAborted, RoundTiming
from cuco_ray.judge.runner.harness import Harness, RoundResult
from cuco_ray.judge.runner.platform import Platform
from cuco_ray.judge.settings import JudgeSettings
from cuco_ray.records import (
    ALWAYS,
    OLD_TILES,
    Build,
    Calibration,
    LaunchMode,
    Stage,
    Status,
    Verdict,
)
from cuco_ray.topology import Topology
from cuco_ray.workload import Dims, Workload
from cuco_ray.workload.expressions import evaluate

_SOAK_BATCH, _LONG_SOAK_S = 16, 4.0
_STEADY_ROUNDS = 2  # enough where equal rounds take equal time
# Events on two streams are stamped a little apart even when both are idle.
_USUAL_OVERRUN_MS, _WORST_OVERRUN_MS = 0.05, 1.0
_MOST_LEAKED_BYTES = 1 << 30


class _Turn(NamedTuple):
    """One side of a timing."""

    program: int
    replayed: bool = False


class StageRunner:
    """Its methods raise RanksAborted when a program takes the ranks down with it."""

    def __init__(
        self,
        workload: Workload,
        topology: Topology,
        settings: JudgeSettings,
        platform: Platform,
        seed: int,
        on_stage: Callable[[Stage | InputDistribution], None],
        processes: ProcessGroup | None = None,
    ) -> None:
        self._workload, self._topology, self._settings = workload, topology, settings
        self._platform, self._seed, self._on_stage = platform, seed, on_stage
        self._oracle = Oracle(workload, platform.xp, seed)
        self._harness = Harness(workload, topology, settings, platform, self._oracle, processes)
        group = self._harness.group  # nodes may differ in clock rates; all must draw the same line
        peaks = self._harness.processes.gather((group.peak_flops, group.peak_bytes))
        self._peak_flops, self._peak_bytes = map(max, zip(*peaks, strict=True))
        self._schedule = RoundSchedule.of(workload, platform.timed_dims)
        self._hold_ms = 0.0  # longer than a whole step of the present candidate
        self._stage, self._mode = Stage.CHECK, LaunchMode.PLAIN
        self._admitted: list[Dims] = []  # the implied shapes whose bounds are known
        self._long_soaked: set[str] = set()  # that is at a small shape, whichever is timed
        self._soaked: dict[str, list[Dims]] = {}  # where this runner has confirmed each build
        self._taken_at_first = 0  # after the first candidate, which warms much up

    def offer(self) -> NcclCapabilities:
        """Also builds the probe, so that the transfers' deadline need not allow for that."""
        if self._harness.group.offer.lsa_ranks:
            self._probe = probe.build_probe(self._topology)
        return self._harness.group.offer

    def probe(self, by_gin: bool) -> float:
        workspace_bytes = max(self._workload.limits.workspace_mb, 1) << 20
        scale = self._platform.byte_scale
        return probe.send(self._harness, self._probe, by_gin, workspace_bytes, scale)

    def transfer(self, build: Build, transfer: transfers.PeerTransfer) -> None:
        transfers.attempt(self._harness, build, transfer)

    def narrow(self, topology: Topology) -> None:
        self._topology = topology

    def calibrate(self, build: Build) -> Calibration:
        """Loads the baseline for good, learns the error bounds from it, and times it."""
        if lacking := list(self._harness.group.offer.shortfalls(self._topology)):
            raise UserError("\n".join(map(str, lacking)))
        self._baseline, self._baseline_library = self._load(build), build.library
        truth = GroundTruth(
            self._workload, self._platform.xp, self._oracle, self._harness, self._baseline
        )
        self._checker = OutputChecker(truth)
        self._harness.reseed(self._seed)
        first = admit(self._workload, self._schedule, self._harness, self._checker, self._baseline)
        self._notes, sent = first.notes, first.link_bytes * self._platform.byte_scale
        if any(OLD_TILES in note for note in build.notes):
            self._notes += ("host.cu's tile kernels are slow on this GPU, which distorts speedups",)
        self._harness.step_s = first.ms / 1e3  # roughly, at first
        verdict = self._time_baseline(build.notes)
        if self._topology.nodes == 1:
            sent = 0  # there is no wire
        elif (declared := self._workload.cost.link_bytes) is not None:
            sent = evaluate(declared, self._workload.dims)
        group, link_ms = self._harness.group, sent / self._topology.link_bytes_per_ms
        return Calibration(group.device, group.sm_count, verdict, None, link_ms)

    def time_host_replayed(self) -> HostTimes | None:
        """None if host.cu waits on the host. Raises UserError if a graph makes it wrong."""
        if self._platform.waits_on_host(self._baseline_library):
            return None
        turns = [_Turn(self._baseline), _Turn(self._baseline, replayed=True)]
        try:
            both = self._time(turns, self._settings.time_rounds, checked=self._baseline)
        except WrongResult as wrong:
            raise UserError(str(wrong)) from None
        return HostTimes(*(self._verified((), rounds, rounds) for rounds in both))

    def admit_implied(self, dims: Dims) -> None:
        """Raises UserError if host.cu is wrong at this shape, which the workload does not list."""
        self._admit([dims])

    def run_host_on(self, values: InputDistribution, seed: int, confirming: bool) -> None:
        """The rounds with these values that a candidate got, unchecked."""
        self._run_unusual(self._baseline, values, seed, confirming, checked=False)

    def time_unchecked(self, build: Build, mode: LaunchMode = LaunchMode.PLAIN) -> float:
        """For a program that is not meant to give the workload's results."""
        self._mode = mode
        with self._loaded(build, self._seed) as program:
            self._take_turns([_Turn(program)], 1, None)  # alone at first, as in the check
            _, timings = self._time(self._turns(build, program), self._settings.time_rounds)
        return stats.step_ms(timings)

    def examine(
        self,
        build: Build,
        seed: int,
        timed: bool,
        confirm_above: float | None,
        unfit: Collection[InputDistribution] = (),
        implied: Sequence[Dims] = (),
        mode: LaunchMode = LaunchMode.PLAIN,
    ) -> Verdict:
        """host.cu does not survive the values in `unfit`, and is right at the `implied` shapes."""
        self._mode = mode
        if build.baseline or self._platform.stalls_at_new_shapes(build.library):
            implied = ()
        self._enter(Stage.CHECK)
        unusual = [values for values in self._unusual_values() if values not in unfit]
        with self._loaded(build, seed, implied) as program:
            verdict = self._judged(
                lambda: self._run_stages(
                    build, program, seed, unusual, implied, timed, confirm_above
                )
            )
            races = self._harness.group.races(program)
        if races not in verdict.message:  # they may explain a wrong output
            return self._wrong(races if verdict.verified else f"{verdict.message}\n{races}")
        if not verdict.verified:
            return verdict
        # Last, so that the ranks never hold two copies of a candidate.
        verdict = self._judged(lambda: self._start_cold(build, verdict))
        if verdict.confirmed and confirm_above == ALWAYS:
            self._soaked[build.key] = list(verdict.shapes)
        return verdict

    def is_worn(self) -> bool:
        """Whether candidates have kept so much memory that the next one should get a new runner."""
        taken = self._platform.bytes_taken()
        self._taken_at_first = self._taken_at_first or taken
        return any(
            self._harness.processes.gather(taken - self._taken_at_first > _MOST_LEAKED_BYTES)
        )

    def _time_baseline(self, notes: Sequence[str]) -> Verdict:
        (timings,) = self._time([_Turn(self._baseline)], self._settings.time_rounds)
        self._harness.step_s = stats.step_ms(timings) / 1e3
        waits, shapes = self._harness.waits(self._baseline), tuple(self._schedule.shapes())
        verdict = replace(self._verified(notes, timings, timings), stage=Stage.TIME)
        return replace(verdict, shapes=shapes, waits=waits, spans=self._harness.spans())

    def _admit(self, shapes: Sequence[Dims]) -> None:
        if new := [dims for dims in shapes if dims not in self._admitted]:
            self._harness.dry_run(self._baseline_library, new)
        for dims in new:
            self._harness.reseed(self._seed)
            admit_shape(self._workload, dims, self._harness, self._checker, self._baseline)
            self._checker.release(dims)
            self._admitted.append(dims)

    def _run_stages(
        self,
        build: Build,
        program: int,
        seed: int,
        unusual: Sequence[InputDistribution],
        implied: Sequence[Dims],
        timed: bool,
        confirm_above: float | None,
    ) -> Verdict:
        replay = self._workload.graph and not build.baseline
        self._hold_ms = self._check(program, replay)
        moves = bool(self._harness.movable) and not build.baseline
        if moves:
            self._run_checked(program, self._schedule.moved(confirming=False))
        self._require_ordered(program)
        for values in unusual:
            if not values.is_subtle:
                self._run_unusual(program, values, seed, confirming=False)
        if not timed:
            simulated, shapes = self._topology.simulated, tuple(self._checker.shapes)
            notes = "; ".join(self._notes)
            return Verdict(Status.VERIFIED, Stage.CHECK, simulated, notes, shapes=shapes)
        self._enter(Stage.TIME)
        verdict = self._measure(build, program, self._settings.time_rounds)
        assert verdict.speedup is not None
        if confirm_above is None or verdict.speedup.value <= confirm_above:
            return verdict
        self._enter(Stage.CONFIRM)
        soak = self._schedule.soak(self._settings.soak_rounds, self._hold_ms, self._harness.random)
        self._run_checked(program, soak)
        if moves:
            self._run_checked(program, self._schedule.moved(confirming=True))
        if earlier := self._soaked.get(build.key):
            self._checker.shapes += [dims for dims in earlier if dims not in self._checker.shapes]
        elif confirm_above == ALWAYS:  # these seek faults that show every time
            if build.key not in self._long_soaked:
                self._soak_long(program, replay)
                self._long_soaked.add(build.key)
            for values in unusual:
                self._run_unusual(program, values, seed, confirming=True)
            for dims in implied:
                self._run_implied(program, dims, seed)
        self._enter(Stage.CONFIRM)
        self._harness.reseed(seed + 1)  # the length of the soak must not choose the timed inputs
        verdict = self._measure(build, program, self._settings.confirm_rounds)
        return replace(verdict, spans=self._harness.spans())

    def _judged(self, run: Callable[[], Verdict]) -> Verdict:
        try:
            return run()
        except WrongResult as wrong:
            return self._wrong(str(wrong))

    def _wrong(self, message: str) -> Verdict:
        return Verdict(Status.WRONG_RESULT, self._stage, self._topology.simulated, message)

    def _require_ordered(self, program: int) -> None:
        if races := self._harness.group.races(program):
            raise WrongResult(races)

    def _unusual_values(self) -> list[InputDistribution]:
        found = [
            v
            for v in InputDistribution
            if v is not InputDistribution.USUAL and self._oracle.can_draw(v)
        ]
        # Integers may be indices, and only the simulator stops an access that is out of bounds.
        moves_integers = any(b.is_result and "int" in b.dtype for b in self._workload.buffers)
        applies = {
            InputDistribution.INTEGERS: self._topology.simulated and moves_integers,
            InputDistribution.SUBNORMAL: any(map(is_exact_float, self._checker.truth.results)),
        }
        return [values for values in found if applies.get(values, True)]

    def _run_implied(self, program: int, dims: Dims, seed: int) -> None:
        self._enter(Stage.CONFIRM)
        try:
            self.admit_implied(dims)  # it may have been an earlier runner that admitted it
        except UserError:
            return
        self._harness.reseed(zlib.crc32(f"{seed} {describe_dims(dims)}".encode()))
        try:
            for round in self._schedule.implied(dims, self._hold_ms, self._harness.random):
                self._run_checked(program, [round])
        finally:
            self._checker.release(dims)

    def _run_unusual(
        self,
        program: int,
        values: InputDistribution,
        seed: int,
        confirming: bool,
        checked: bool = True,
    ) -> None:
        """The watchdog is told, since a hang here may be one that host.cu has too."""
        self._on_stage(self._stage)
        self._on_stage(values)
        self._harness.reseed(zlib.crc32(f"{seed} {values.name} {confirming}".encode()))
        rounds = self._schedule.unusual(values, confirming)
        try:
            batch = [RoundResult(program, round, self._harness.draw(round)) for round in rounds]
            truths = [self._checker.truth.expected(each.inputs, each.round) for each in batch]
        except (UserError, MemoryError):  # the reference refuses such inputs
            batch, truths = [], []
        if batch:
            self._harness.run_batch(batch, hostile=checked)
        for result, expected in zip(batch, truths, strict=True):
            if checked:
                self._checker.inspect(result, expected)
        self._on_stage(InputDistribution.USUAL)

    def _soak_long(self, program: int, replay: bool) -> None:
        """judge.long_soak_rounds, and four times as many again and again while that is cheap."""
        # The simulator works in this thread, so there the machine's load need not count.
        clock = time.thread_time if self._topology.simulated else time.monotonic
        goal, done, started = self._settings.long_soak_rounds, 0, clock()
        (timing,) = self._run_checked(program, [Round(self._schedule.least, gated=True)])
        hold_ms = 2 * max(timing.ms) + 1
        while done < goal:
            self._on_stage(self._stage)  # judge.timeout_s is for a hang, not for many rounds
            replayed = replay and done // _SOAK_BATCH % 2 == 1
            first = self._harness.rounds_run[program] + 1
            numbers = range(first, first + _SOAK_BATCH)
            rounds = self._schedule.long_soak(numbers, hold_ms, replayed, self._harness.random)
            self._run_checked(program, rounds)
            done += len(rounds)
            if done >= goal:
                is_cheap = 4 * (clock() - started) < _LONG_SOAK_S
                goal *= 4 if all(self._harness.processes.gather(is_cheap)) else 1

    def _start_cold(self, build: Build, verdict: Verdict) -> Verdict:
        """Gives back the verdict, if the first rounds are right whichever rank is late."""
        for rounds in self._schedule.cold_starts(self._hold_ms, verdict.confirmed):
            self._enter(Stage.CONFIRM if verdict.confirmed else Stage.CHECK)
            program = self._harness.load(build.library, again=True)
            try:
                self._run_checked(program, rounds)
                self._require_ordered(program)
            except RanksAborted as lost:
                lost.in_first_round = True
                raise
            except WrongResult:
                self._harness.group.unload(program)
                raise
            self._harness.group.unload(program)
        return verdict

    def _check(self, program: int, replay: bool) -> float:
        """Returns a time that is longer than a whole step on the hostile link."""
        # One at a time: in a shape's first round NCCL may connect, and that stalls the link.
        gated: list[RoundTiming] = []
        try:
            for round in self._schedule.gated():
                gated += self._run_checked(program, [round])
        except RanksAborted as lost:
            lost.in_first_round = not gated
            raise
        _require_joined(gated)
        full = gated[1::2]
        hold_ms = 2 * min(max(timing.ms) for timing in full) + 2  # the first may include start-up
        self._run_checked(program, self._schedule.free_running())
        sides = frozenset().union(*(timing.side_streams for timing in gated))
        self._run_checked(program, self._schedule.held(sides, hold_ms, self._harness.random))
        self._run_checked(program, self._schedule.delayed(hold_ms))
        if replay:
            self._run_checked(program, self._schedule.replayed(hold_ms))
        return hold_ms

    def _run_checked(self, program: int, rounds: Sequence[Round]) -> list[RoundTiming]:
        timings = []
        for batch in self._harness.run([(program, round) for round in rounds], hostile=True):
            for result in batch:
                self._checker.inspect(result)
                timings.append(result.timing)
        return timings

    def _measure(self, build: Build, program: int, rounds: int) -> Verdict:
        baseline, candidate = self._time(self._turns(build, program), rounds, checked=program)
        self._require_possible(candidate)
        waits, slowest = self._harness.waits(program), stats.slowest_rank(candidate)
        spans = tuple(span for span in self._harness.spans() if span.rank == slowest)
        verdict = self._verified(build.notes, baseline, candidate)
        return replace(verdict, waits=waits, spans=spans, launch_mode=self._mode)

    def _turns(self, build: Build, program: int) -> list[_Turn]:
        """host.cu's and the build's. Another baseline is launched as host.cu is."""
        host = self._mode is LaunchMode.REPLAYED
        own = host if build.baseline else self._mode is not LaunchMode.PLAIN
        return [_Turn(self._baseline, host), _Turn(program, own)]

    def _time(
        self, turns: list[_Turn], rounds: int, checked: int | None = None
    ) -> Sequence[stats.Rounds]:
        """Each turn's milliseconds by round and rank. The first is the baseline."""
        if not self._platform.noisy:
            return self._take_turns(turns, min(rounds, _STEADY_ROUNDS), checked)
        usual_ms = 1e3 * self._harness.step_s or math.inf
        return stats.undisturbed(lambda: self._take_turns(turns, rounds, checked), usual_ms)

    def _take_turns(
        self, turns: list[_Turn], rounds: int, checked: int | None
    ) -> Sequence[stats.Rounds]:
        timed = Round(self._schedule.full, gated=True, queued=True)
        each = [(turn.program, replace(timed, replayed=turn.replayed)) for turn in turns]
        timings: dict[_Turn, list[RoundTiming]] = {turn: [] for turn in turns}
        # Beside a candidate, the baseline needs no inputs of its own.
        trusted = self._baseline if any(t.program != self._baseline for t in turns) else None
        for batch in self._harness.run(each * rounds, hostile=False, trusted=trusted):
            for result in batch:
                if result.program == checked:
                    self._checker.inspect(result)
                timings[_Turn(result.program, result.round.replayed)].append(result.timing)
        if checked is not None:
            _require_joined(timings[turns[-1]])
        return [[timing.ms for timing in timings[turn]] for turn in turns]

    def _require_possible(self, rounds: stats.Rounds) -> None:
        workload = self._workload.as_written()  # a candidate may do fewer flops than host.cu
        flops = evaluate(workload.cost.flops, workload.dims) if workload.cost.flops else 0
        smallest = min(b.bytes_at(workload.dims) for b in workload.buffers if b.is_result)
        least_ms = 1e3 * max(flops / self._peak_flops, smallest / self._peak_bytes)
        for ranks in rounds:
            if not all(math.isfinite(ms) for ms in ranks) or max(ranks) <= least_ms:
                raise WrongResult(
                    f"A round took {max(ranks):.4g} ms, but at the hardware's peak rates the step "
                    f"needs {least_ms:.4g} ms. Its work was done outside the timed stream."
                )

    def _verified(
        self, notes: Sequence[str], baseline: stats.Rounds, candidate: stats.Rounds
    ) -> Verdict:
        return Verdict(
            Status.VERIFIED,
            self._stage,
            self._topology.simulated,
            message="; ".join((*notes, *self._notes)),
            ms=stats.step_ms(candidate),
            baseline_ms=stats.step_ms(baseline),
            speedup=stats.speedup(baseline, candidate),
            rounds=tuple(map(tuple, candidate)),
            shapes=tuple(self._checker.shapes),
        )

    def _load(self, build: Build, implied: Sequence[Dims] = ()) -> int:
        if build.nccl and build.nccl != self._platform.nccl:
            raise UserError(
                f"a build is for NCCL {build.nccl}, but the ranks have "
                f"{self._platform.nccl or 'the simulator'}. "
                "Install the same NCCL on the nodes that compile and on those with GPUs."
            )
        return self._harness.load(build.library, implied=implied)

    @contextmanager
    def _loaded(self, build: Build, seed: int, implied: Sequence[Dims] = ()) -> Iterator[int]:
        self._harness.reseed(seed)
        self._checker.forget(build.lossy)
        program = self._load(build, implied)
        yield program
        self._harness.group.unload(program)  # not after an exception: the ranks may be stuck

    def _enter(self, stage: Stage) -> None:
        self._stage = stage
        self._on_stage(stage)


def _require_joined(timings: Sequence[RoundTiming]) -> None:
    for rank, overruns in enumerate(zip(*(timing.overrun_ms for timing in timings), strict=True)):
        if median(overruns) > _USUAL_OVERRUN_MS or sorted(overruns)[-2:][0] > _WORST_OVERRUN_MS:
            raise WrongResult(
                f"Rank {rank} leaves work running on a side stream, for up to {max(overruns):.2g} "
                "ms after the step's end on r.stream. Join it with r.order(side, r.stream)."
            )
