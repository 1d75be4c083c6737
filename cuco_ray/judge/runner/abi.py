"""Python's side of native/runner/abi.h."""

import ctypes
import tempfile
from collections.abc import Sequence
from ctypes import POINTER, c_char_p, c_int, c_uint64, c_void_p
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from cuco_ray.errors import UserError
from cuco_ray.judge import timeline
from cuco_ray.judge.check.schedule import Round
from cuco_ray.judge.preflight.fabric import NcclCapabilities
from cuco_ray.judge.runner.abi_header import CONSTANTS, STRUCTS, declare_functions
from cuco_ray.judge.runner.platform import Platform
from cuco_ray.records import Span, Status, Wait
from cuco_ray.topology import Topology
from cuco_ray.workload import Dims, GroupLayout, Library
from cuco_ray.workload.model import Limits

_ENVIRONMENT = CONSTANTS["kCucoEnvironment"]
_STATUS = {
    CONSTANTS["kCucoDeadlock"]: Status.DEADLOCK,
    CONSTANTS["kCucoCrash"]: Status.CRASH,
    CONSTANTS["kCucoTimeout"]: Status.TIMEOUT,
    CONSTANTS["kCucoContract"]: Status.WRONG_RESULT,
    CONSTANTS["kCucoUnsupported"]: Status.UNSUPPORTED,
}


class RanksAborted(Exception):
    """A program failed in a way that the ranks do not recover from."""

    def __init__(self, status: Status, message: str) -> None:
        super().__init__(message)
        self.status, self.in_first_round = status, False


class CopyOp(NamedTuple):
    rank: int
    dst: int
    src: int | None  # None poisons
    bytes: int


class RoundJob(NamedTuple):
    """A round, with the program that it runs and the copies around the step."""

    round: Round
    program: int
    before: Sequence[CopyOp]
    after: Sequence[CopyOp]


@dataclass(frozen=True)
class RoundTiming:
    """One round's measurements. The tuples have an entry for each rank."""

    ms: tuple[float, ...]
    overrun_ms: tuple[float, ...]
    side_streams: frozenset[int]  # those that any rank asked for

    def of(self, ranks: range) -> "RoundTiming":
        own = slice(ranks.start, ranks.stop)
        return RoundTiming(self.ms[own], self.overrun_ms[own], self.side_streams)

    @staticmethod
    def joined(parts: Sequence["RoundTiming"]) -> "RoundTiming":
        return RoundTiming(
            tuple(ms for part in parts for ms in part.ms),
            tuple(ms for part in parts for ms in part.overrun_ms),
            frozenset().union(*(part.side_streams for part in parts)),
        )


def _array(kind: Any, items: Sequence[Any]) -> Any:
    return (kind * len(items))(*items)


def _structs(name: str, fields: Sequence[dict[str, Any]]) -> Any:
    return _array(STRUCTS[name], [STRUCTS[name](**each) for each in fields])


def _shape(dims: Dims) -> Any:
    sizes = [{"name": name.encode(), "value": size} for name, size in dims.items()]
    return STRUCTS["CucoShape"](dims=_structs("CucoDim", sizes), count=len(dims))


def _round(job: RoundJob) -> Any:
    hold = job.round.hold
    return STRUCTS["CucoRound"](
        program=job.program,
        shape=_shape(job.round.dims),
        before=_structs("CucoCopy", [copy._asdict() for copy in job.before]),
        before_count=len(job.before),
        after=_structs("CucoCopy", [copy._asdict() for copy in job.after]),
        after_count=len(job.after),
        gated=job.round.gated,
        queued=job.round.queued,
        replayed=job.round.replayed,
        held_rank=hold.rank if hold and hold.rank is not None else -1,
        held_side=hold.side if hold and hold.side is not None else -1,
        hold_ms=hold.ms if hold else 0.0,
    )


class RankGroup:
    """The ranks of this process."""

    def __init__(
        self, platform: Platform, topology: Topology, limits: Limits, wait_deadline_s: float
    ) -> None:
        self._platform, self._topology = platform, topology
        self.ranks = platform.hosted or range(topology.world)
        # Global, because candidates take some of their symbols from it.
        self._library = ctypes.CDLL(str(platform.runtime), ctypes.RTLD_GLOBAL)
        declare_functions(self._library)
        options = [f"{key}={value}".encode() for key, value in platform.options.items()]
        settings = STRUCTS["CucoGroup"](
            nodes=topology.nodes,
            ranks_per_node=topology.ranks_per_node,
            sm_limit=limits.sms or 0,
            link_gbps=topology.link_gbps,
            wait_deadline_s=wait_deadline_s,
            workspace_bytes=max(limits.workspace_mb, 1) << 20,
            options=_array(c_char_p, [*options, None]),
        )
        device = STRUCTS["CucoDevice"]()
        try:
            self._call("cuco_open", ctypes.byref(settings), ctypes.byref(device))
        except RanksAborted as lost:
            raise UserError(f"the ranks do not start: {lost}.") from None
        self.device: str = device.name.decode()
        self.sm_count: int = device.sm_count
        self.peak_flops: float = device.peak_flops
        self.peak_bytes: float = device.peak_bytes
        self.offer = NcclCapabilities(device.lsa_ranks, device.gin_type, device.railed_gin_type)

    def add_process_groups(self, groups: Sequence[GroupLayout], dims: Dims) -> None:
        for group in groups:
            self._call("cuco_add_process_group", group.name.encode(), *group.at(dims))

    def add_buffer(self, name: str, size: int, symmetric: bool) -> dict[int, int]:
        """Its address, by rank."""
        addresses = (c_void_p * self._topology.world)()
        self._call("cuco_add_buffer", name.encode(), size, symmetric, addresses)
        return {rank: addresses[rank] or 0 for rank in self.ranks}

    def move_buffer(self, name: str, by: int) -> None:
        self._call("cuco_move_buffer", name.encode(), by)

    def forbid_view(self, buffer: str, element_type: str, reason: str) -> None:
        self._call("cuco_forbid_view", buffer.encode(), element_type.encode(), reason.encode())

    def load(self, library: bytes, dims: Dims, beside: Sequence[Library] = ()) -> int:
        """Gives each rank a file of its own, so that each has its own globals."""
        program = c_int()
        with tempfile.TemporaryDirectory(prefix="program-") as folder:
            for needed in beside:
                Path(folder, needed.name).write_bytes(needed.data)
            paths = [Path(folder, f"rank{rank}.so") for rank in range(self._topology.world)]
            for rank in self.ranks:
                node = rank // self._topology.ranks_per_node
                paths[rank].write_bytes(self._platform.bind(library, node))
            names = _array(c_char_p, [bytes(path) for path in paths])
            self._call("cuco_load", names, _shape(dims), ctypes.byref(program))
        return program.value

    def unload(self, program: int) -> None:
        self._call("cuco_unload", program)

    def races(self, program: int) -> str:
        """The accesses that its check rounds have left unordered. A GPU cannot tell."""
        if not self._topology.simulated:
            return ""
        report: bytes = self._library.cuco_races(program)
        return report.decode(errors="replace")

    def dry_run(self, program: int, dims: Dims) -> None:
        self._call("cuco_dry_run", program, _shape(dims))

    def run(
        self, jobs: Sequence[RoundJob], hostile: bool, seed: int, timeout_s: float
    ) -> tuple[list[RoundTiming], list[int]]:
        """A timing for each job, and the bytes that each rank put on the emulated link."""
        world = self._topology.world
        timings, sent = (STRUCTS["CucoRoundTiming"] * (len(jobs) * world))(), (c_uint64 * world)()
        rounds = _array(STRUCTS["CucoRound"], [_round(job) for job in jobs])
        self._call("cuco_run", rounds, len(jobs), hostile, seed, timeout_s, timings, sent)
        by_round = [_timing(timings[at : at + world]) for at in range(0, len(timings), world)]
        return by_round, list(sent)

    def trace(self, job: RoundJob, timeout_s: float) -> tuple[Wait, ...]:
        found, count = POINTER(STRUCTS["CucoWait"])(), c_int()
        outputs = ctypes.byref(found), ctypes.byref(count)
        self._call("cuco_trace", ctypes.byref(_round(job)), timeout_s, *outputs)
        return tuple(
            Wait(w.rank, w.what.decode(), w.peer, w.count, w.total_ms, w.start_ms, w.end_ms)
            for w in found[: count.value]
        )

    def spans(self) -> list[Span]:
        """Of the round that was traced last."""
        found, count = POINTER(STRUCTS["CucoSpan"])(), c_int()
        self._call("cuco_spans", ctypes.byref(found), ctypes.byref(count))
        return [
            timeline.span(
                s.rank, s.lane, s.what.decode(errors="replace"), s.start_ms, s.end_ms, s.blocks
            )
            for s in found[: count.value]
        ]

    def _call(self, function: str, *arguments: Any) -> None:
        self._arguments = arguments  # after a failure, ranks may still be reading them
        if outcome := getattr(self._library, function)(*arguments):
            message = self._library.cuco_message().decode(errors="replace")
            if outcome == _ENVIRONMENT:
                raise UserError(message)
            raise RanksAborted(_STATUS[outcome], message)


def _timing(ranks: Sequence[Any]) -> RoundTiming:
    sides = frozenset(i for rank in ranks for i in range(32) if rank.side_streams >> i & 1)
    return RoundTiming(tuple(r.ms for r in ranks), tuple(r.overrun_ms for r in ranks), sides)
