"""What a run found, and its form in summary.json."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

from cuco_ray.records import JUDGE_VERSION, Calibration, Candidate, LaunchMode, Speedup, Verdict
from cuco_ray.results.remote import within
from cuco_ray.results.tables import FORMAT_VERSION
from cuco_ray.topology import Topology
from cuco_ray.util.env import only_tunes
from cuco_ray.workload import Dims

HOST_ID = 0

State = Literal["running", "finished", "interrupted", "failed"]


@dataclass(frozen=True)
class ConfirmedResult:
    """A candidate with the figures of its last confirmation."""

    candidate: Candidate
    ms: float
    baseline_ms: float | None
    speedup: Speedup
    notes: str
    shapes: tuple[Dims, ...] = ()  # at which it ran
    judge_version: int = JUDGE_VERSION

    @classmethod
    def of(cls, candidate: Candidate, verdict: Verdict, judge_version: int = JUDGE_VERSION) -> Self:
        assert verdict.ms is not None
        assert verdict.speedup is not None
        figures = verdict.ms, verdict.baseline_ms, verdict.speedup
        return cls(candidate, *figures, verdict.message, verdict.shapes, judge_version)

    def as_json(self) -> dict[str, Any]:
        directive = self.candidate.directive
        return {
            "id": self.candidate.id,
            "name": self.candidate.name,
            "directive": directive.genes if directive else None,
            "ms": self.ms,
            "speedup": self.speedup.value,
            "speedup_low": self.speedup.low,
            "speedup_high": self.speedup.high,
            "lossy": self.candidate.lossy,
            "notes": self.notes,
            "shapes": [dict(dims) for dims in self.shapes],
            "judge_version": self.judge_version,
        }


def is_of_earlier_judge(result: Mapping[str, Any]) -> bool:
    """For a ConfirmedResult's JSON. The first release stored no version."""
    version = result.get("judge_version")
    return not isinstance(version, int) or version < JUDGE_VERSION


@dataclass(frozen=True)
class NvccOutcome:
    """Whether a winner that only the simulator has seen is also real CUDA."""

    status: Literal["built", "failed", "unavailable"]
    message: str = ""


@dataclass(frozen=True)
class ShapeTrial:
    """A candidate at one of `extra_dims`."""

    id: int
    name: str
    knobs: Mapping[str, int]  # the run-time knobs whose values are not the candidate's own
    verdict: Verdict
    gains: bool  # it was fully checked, and its whole interval is above 1 + judge.min_gain
    lossy: bool = False

    def as_json(self) -> dict[str, Any]:
        named = {"id": self.id, "name": self.name, "knobs": dict(self.knobs), "gains": self.gains}
        return named | {"lossy": self.lossy} | _outcome(self.verdict)


@dataclass(frozen=True)
class ExtraShape:
    """The run's finalists at one of the workload's `extra_dims`."""

    dims: Dims
    baseline_ms: float | None = None
    overlapped: Verdict | None = None  # these two as they were tuned for `dims`
    best: Verdict | None = None
    error: str = ""  # why not even host.cu ran
    chosen: ShapeTrial | None = None  # confirmed here; None keeps host.cu
    trials: tuple[ShapeTrial, ...] = ()
    launch_mode: LaunchMode = LaunchMode.PLAIN

    def as_json(self) -> dict[str, Any]:
        return {
            "dims": dict(self.dims),
            "launch_mode": self.launch_mode,
            "baseline_ms": self.baseline_ms,
            "overlapped": self.overlapped and _outcome(self.overlapped),
            "best": self.best and _outcome(self.best),
            "error": self.error,
            "chosen": self.chosen and self.chosen.as_json(),
            "trials": [trial.as_json() for trial in self.trials],
        }


def _outcome(verdict: Verdict) -> dict[str, Any]:
    return {
        "status": verdict.status,
        "message": verdict.message,
        "ms": verdict.ms,
        "speedup": verdict.speedup and verdict.speedup.value,
        "shapes": [dict(dims) for dims in verdict.shapes],
    }


@dataclass(frozen=True)
class Dispatch:
    """What an export runs at one shape."""

    dims: Dims
    id: int
    ms: float | None
    baseline_ms: float | None


@dataclass(frozen=True)
class Summary:
    folder: Path
    workload: str
    dims: Dims
    topology: Topology
    calibration: Calibration
    state: State = "running"
    seconds: float = 0.0
    statuses: Mapping[str, int] = field(default_factory=dict)  # how many candidates have each
    overlapped: ConfirmedResult | None = None
    best: ConfirmedResult | None = None
    best_uncompressed: ConfirmedResult | None = None  # `best` itself, unless that compresses
    preferred_overlapped: ConfirmedResult | None = None  # if it beats `best` as a candidate
    nvcc: NvccOutcome | None = None
    extra_shapes: tuple[ExtraShape, ...] = ()
    llm_usd: float = 0.0
    llm_calls: int = 0
    uri: str | None = None  # where the run is kept, if `folder` is only its way there

    def where(self, name: str | Path = "") -> str:
        """The run, or one of its files, as the user will find it."""
        if self.uri is None:
            return str(self.folder / name)
        return within(self.uri, name) if name else self.uri

    @property
    def baseline_ms(self) -> float | None:
        """From the rounds between the winner's, if there is one, so that the figures agree."""
        return (self.best and self.best.baseline_ms) or self.calibration.baseline.ms

    @property
    def dispatch(self) -> list[Dispatch]:
        """For `dims`, and then for each of `extra_dims`."""
        if first := self.preferred_overlapped or self.best:
            rows = [Dispatch(self.dims, first.candidate.id, first.ms, first.baseline_ms)]
        else:
            rows = [Dispatch(self.dims, HOST_ID, self.baseline_ms, self.baseline_ms)]
        for shape in self.extra_shapes:
            if chosen := shape.chosen:
                verdict = chosen.verdict
                rows.append(Dispatch(shape.dims, chosen.id, verdict.ms, verdict.baseline_ms))
            else:
                rows.append(Dispatch(shape.dims, HOST_ID, shape.baseline_ms, shape.baseline_ms))
        return rows

    @property
    def can_be_exported(self) -> bool:
        return any(row.id != HOST_ID for row in self.dispatch)

    @property
    def beats_overlapped(self) -> bool | None:
        """True only if the two intervals are apart."""
        if self.best is None or self.overlapped is None:
            return None
        return self.best.speedup.low > self.overlapped.speedup.high

    def as_json(self) -> dict[str, Any]:
        topology = self.topology
        return {
            "format_version": FORMAT_VERSION,
            "state": self.state,
            "workload": self.workload,
            "dims": dict(self.dims),
            "topology": {
                "kind": topology.kind,
                "nodes": topology.nodes,
                "ranks_per_node": topology.ranks_per_node,
                "link_gbps": topology.link_gbps,
                "rails_only": topology.rails_only,
                "nccl_settings": {
                    name: value
                    for name, value in topology.env.items()
                    if name.startswith("NCCL_") and only_tunes(name, value)
                },
                "device": self.calibration.device,
                "sms_per_rank": self.calibration.sm_count,
            },
            "simulated": topology.simulated,
            "label": topology.label,
            "launch_mode": self.calibration.baseline.launch_mode,
            "baseline_ms": self.baseline_ms,
            "overlapped_ms": self.overlapped and self.overlapped.ms,
            "floor_ms": self.calibration.floor_ms,
            "compute_ms": self.calibration.compute_ms,
            "link_ms": self.calibration.link_ms,
            "best": self.best and self.best.as_json(),
            "best_uncompressed": self.best_uncompressed and self.best_uncompressed.as_json(),
            "overlapped": self.overlapped and self.overlapped.as_json(),
            "beats_overlapped": self.beats_overlapped,
            "nvcc": self.nvcc and vars(self.nvcc),
            "extra_shapes": [shape.as_json() for shape in self.extra_shapes],
            "dispatch": [vars(row) | {"dims": dict(row.dims)} for row in self.dispatch],
            "statuses": dict(self.statuses),
            "llm_usd": self.llm_usd,
            "seconds": round(self.seconds, 1),
        }
