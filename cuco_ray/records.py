"""What passes between the stages: Plan -> Candidate -> Build -> Verdict."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

from cuco_ray.space import Directive, Value

ALWAYS = 0.0
"""As `confirm_above`: whatever its speed, and in full. A result rests on nothing less."""
IN_A_HEAT = 1e-9
"""The same, but like any other threshold it leaves out the costly rounds of a full confirmation."""


JUDGE_VERSION = 2
"""Raised when the judge learns to reject what it used to verify. Stored with each verdict."""


class Origin(StrEnum):
    BASELINE = "baseline"
    FAST_PATH = "fast_path"
    TEMPLATE = "template"
    ADVISOR = "advisor"
    LLM = "llm"
    USER = "user"


class Stage(StrEnum):
    LINT = "lint"
    COMPILE = "compile"
    SIMULATE = "simulate"
    CHECK = "check"
    TIME = "time"
    CONFIRM = "confirm"


class Status(StrEnum):
    VERIFIED = "verified"
    LINT_ERROR = "lint_error"
    COMPILE_ERROR = "compile_error"
    WRONG_RESULT = "wrong_result"
    DEADLOCK = "deadlock"
    CRASH = "crash"
    TIMEOUT = "timeout"
    UNSUPPORTED = "unsupported"


class LaunchMode(StrEnum):
    """How the timed rounds reach the GPU."""

    PLAIN = "plain"
    REPLAYED = "replayed"
    MIXED = "mixed"  # a graph cannot hold host.cu, or slows it down

    @property
    def description(self) -> str:
        return {
            self.PLAIN: "with plain launches",
            self.REPLAYED: "replayed from CUDA graphs",
            self.MIXED: "replayed from CUDA graphs; host.cu at its best, with plain launches",
        }[self]


@dataclass(frozen=True)
class Plan:
    """What the search wants tried next. Seeds belong to every island, so they name none."""

    id: int
    generation: int
    island: int | None
    parents: tuple[int, ...]
    strategy: str  # a key of Workload.strategies, or the name of a source written since
    directive: Directive
    advised: bool = False  # the LLM picked it


class EditKind(StrEnum):
    PATCH = "patch"
    REWRITE = "rewrite"
    CROSSOVER = "crossover"


@dataclass(frozen=True)
class EditRequest:
    """A plan that leaves the code to the LLM, which edits the first of the parents."""

    id: int
    generation: int
    island: int | None
    parents: tuple[int, ...]
    edit: EditKind
    relatives: tuple[int, ...] = ()  # good candidates that are unlike the parent
    goal: str = ""  # an idea to implement
    target: tuple[tuple[str, Value], ...] = ()  # values that its directive should have
    rival: int | None = None  # the parent's own parent, if that is the faster of the two


@dataclass(frozen=True)
class Candidate:
    """One attempt's source. Baselines have no island and no directive."""

    id: int
    generation: int
    island: int | None
    parents: tuple[int, ...]
    origin: Origin
    name: str  # of the strategy or the file that it comes from
    source: str
    directive: Directive | None
    idea: str = ""  # what the LLM says that it changed

    @property
    def lossy(self) -> bool:
        return self.directive is not None and self.directive.lossy

    @property
    def compressed(self) -> bool:
        return self.directive is not None and self.directive.compression != "none"


ORDERING_UNCHECKED = "memory ordering unchecked"  # a build's note until the simulator passes it
OLD_TILES = "tile kernels written for Ampere, which leave much of this GPU's rate unused"


@dataclass(frozen=True)
class Build:
    """A shared library that exports `cuco_step`. It travels as bytes: no shared disk is needed."""

    key: str
    library: bytes
    notes: tuple[str, ...] = ()  # caveats for the verdict
    baseline: bool = False  # it may wait on the host, so it need not replay from a graph
    lossy: bool = False  # its directive says fp8, so outputs that allow loss get the wider bound
    nccl: str = ""  # the version that it was built against: the device API is inlined


@dataclass(frozen=True)
class Speedup:
    """The host baseline's time over a candidate's, with its 95% interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Wait:
    """One rank's device-side waits of one kind for one peer, in a separate, untimed round."""

    rank: int
    what: str
    peer: int
    count: int
    total_ms: float
    start_ms: float  # of the first of them, from the start of the step
    end_ms: float  # of the last


class Activity(StrEnum):
    COMPUTE = "compute"
    TRANSFER = "transfer"
    WAIT = "wait"


@dataclass(frozen=True)
class Span:
    """A stretch of one rank's work, in the same round as its waits."""

    rank: int
    lane: str  # one of its streams, or a wire that it sends on
    activity: Activity
    what: str  # the kernel or the call
    start_ms: float
    end_ms: float
    blocks: int = 0  # of each launch; 0 if that is not known, as of a library's call
    launches: int = 1  # alike, and back to back


@dataclass(frozen=True)
class Verdict:
    """The judge's word on one candidate. Only a verified one has figures."""

    status: Status
    stage: Stage  # the last one that ran: CONFIRM on a verified candidate means confirmed
    simulated: bool
    message: str = ""
    ms: float | None = None  # the median over rounds of the slowest rank
    baseline_ms: float | None = None  # the same for host.cu, from the rounds in between
    speedup: Speedup | None = None
    rounds: tuple[tuple[float, ...], ...] = ()  # ms, by timed round and rank
    waits: tuple[Wait, ...] = ()
    evaluator: str | None = None  # on a cluster, the group that judged it
    spans: tuple[Span, ...] = ()  # of the slowest rank; of all, for host.cu or once confirmed
    shapes: tuple[Mapping[str, int], ...] = ()  # the dims at which it ran and was found right
    sampled: bool = False  # a sample of its blocks ran at `dims`, which are not among the shapes
    launch_mode: LaunchMode = LaunchMode.PLAIN

    @property
    def verified(self) -> bool:
        return self.status is Status.VERIFIED

    @property
    def confirmed(self) -> bool:
        return self.verified and self.stage is Stage.CONFIRM


@dataclass(frozen=True)
class Trial:
    candidate: Candidate
    verdict: Verdict


@dataclass(frozen=True)
class LlmCall:
    """One request to the LLM. A retry is another."""

    number: int
    candidate: int | None
    purpose: str
    model: str
    usd: float
    estimated: bool  # the service did not say what it used, so `usd` is the most it can have cost
    error: str | None
    input_tokens: int = 0  # those that were neither written to the cache nor read from it
    output_tokens: int = 0
    cache_write_tokens: int = 0
    cache_read_tokens: int = 0
    seconds: float = 0.0


@dataclass(frozen=True)
class Calibration:
    """What an evaluator measures before its first candidate."""

    device: str
    sm_count: int  # per rank
    baseline: Verdict
    compute_ms: float | None  # host.cu without its collectives; None if it cannot run that way
    link_ms: float  # the uncompressed bytes over the link rate

    @property
    def floor_ms(self) -> float:
        return max(self.compute_ms or 0.0, self.link_ms)


class Rejection(Exception):
    """Ends the cascade: the candidate is at fault, and the message says how."""

    def __init__(self, status: Status, stage: Stage, message: str) -> None:
        super().__init__(status, stage, message)
        self.status, self.stage, self.message = status, stage, message

    def verdict(self, simulated: bool) -> Verdict:
        return Verdict(self.status, self.stage, simulated, self.message)
