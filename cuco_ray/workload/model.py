"""A loaded workload. It holds its files' text, so it can travel to other machines."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum

from cuco_ray.workload.build_spec import BuildSpec
from cuco_ray.workload.dtypes import ITEM_BYTES
from cuco_ray.workload.expressions import evaluate

Dims = Mapping[str, int]
"""Sizes by name. A loaded workload's also hold `world`, `nodes` and `ranks_per_node`."""

DERIVABLE = ("sim_dims", "flops", "link_bytes", "workspace_mb")


class Role(StrEnum):
    INPUT = "input"
    WEIGHT = "weight"
    SCRATCH = "scratch"
    OUTPUT = "output"
    INOUT = "inout"


@dataclass(frozen=True)
class GroupLayout:
    """Divides the world into process groups of `size` ranks that are `stride` apart."""

    name: str
    size: str  # integer expressions, the same at every shape
    stride: str = "1"

    def at(self, dims: Dims) -> tuple[int, int]:
        return evaluate(self.size, dims), evaluate(self.stride, dims)

    def ranks_with(self, rank: int, dims: Dims) -> range:
        size, stride = self.at(dims)
        first = rank - rank // stride % size * stride
        return range(first, first + size * stride, stride)


@dataclass(frozen=True)
class Buffer:
    name: str
    role: Role
    dtype: str  # a key of dtypes.DTYPES
    shape: tuple[str, ...]  # integer expressions over the dims
    symmetric: bool = True
    exact: bool = False
    tolerance: float | None = None  # norm-relative; replaces the bound taken from the baseline
    replicated: bool = False
    allow_lossy: bool = False  # a candidate that compresses to fp8 gets a wider bound
    replicated_in: GroupLayout | None = None  # if not in the whole world

    @property
    def is_read(self) -> bool:
        """The judge fills it before a step."""
        return self.role in (Role.INPUT, Role.WEIGHT, Role.INOUT)

    @property
    def is_result(self) -> bool:
        """The judge compares it with the reference after a step."""
        return self.role in (Role.OUTPUT, Role.INOUT)

    @property
    def is_lent(self) -> bool:
        """The caller of an export passes its address with each step."""
        return not self.symmetric and self.role is not Role.SCRATCH

    def shape_at(self, dims: Dims) -> tuple[int, ...]:
        return tuple(evaluate(size, dims) for size in self.shape)

    def bytes_at(self, dims: Dims) -> int:
        return math.prod(self.shape_at(dims)) * ITEM_BYTES[self.dtype]


@dataclass(frozen=True)
class Cost:
    """The least work that one step takes on its busiest rank, as integer expressions."""

    flops: str | None = None
    link_bytes: str | None = None  # None: what host.cu is seen to send
    # These are only ever derived.
    exchanged_bytes: str | None = None  # sent to any rank
    tables: tuple[str, ...] = ()  # the buffers in which addresses follow the data
    access_scales: tuple[tuple[str, int], ...] = ()  # see judge/recording/accesses.py


@dataclass(frozen=True)
class Limits:
    sms: int | None = None
    workspace_mb: int = 64


@dataclass(frozen=True)
class Workload:
    """A workload folder, validated for one topology, with `dims.NAME` overrides applied."""

    name: str
    dims: Dims
    check_dims: tuple[Dims, ...]
    sim_dims: Dims
    buffers: tuple[Buffer, ...]
    host: str
    reference: str | None = None
    overlapped: str | None = None
    strategies: Mapping[str, str] = field(default_factory=dict)  # source by file stem
    graph: bool = False
    cost: Cost = Cost()
    limits: Limits = Limits()
    extra_dims: tuple[Dims, ...] = ()
    reference_at_check_dims: bool = False  # and nowhere else: there, host.cu stands in
    own_code: BuildSpec = field(default_factory=BuildSpec)
    require: tuple[str, ...] = ()  # expressions that hold at every shape
    # Which of DERIVABLE workload.yaml leaves out. Their values are defaults, or were derived.
    omitted: tuple[str, ...] = ()
    groups: tuple[GroupLayout, ...] = ()
    # Dims that follow from others at every listed shape, and how, in the order of evaluation.
    formulas: tuple[tuple[str, str], ...] = ()

    @property
    def allows_loss(self) -> bool:
        """Whether a directive may compress lossily. The other outputs keep their bounds."""
        return any(buffer.allow_lossy for buffer in self.buffers)

    def bytes_at(self, dims: Dims) -> int:
        return sum(buffer.bytes_at(dims) for buffer in self.buffers)

    def resized(self, dims: Dims, sizes: Mapping[str, int]) -> Dims:
        """`dims` with these sizes, and with what follows from them. May raise ExpressionError."""
        found = {**dims, **sizes}
        for name, formula in self.formulas:
            found[name] = evaluate(formula, found)
        return found

    def as_written(self) -> "Workload":
        """Without what was derived from its recorded step."""
        given = {
            name: getattr(self.cost, name) for name in {"flops", "link_bytes"} - {*self.omitted}
        }
        written = replace(self, cost=Cost(**given), omitted=())
        if "sim_dims" in self.omitted:
            written = replace(written, sim_dims=largest_shape(self.check_dims, self.buffers))
        if "workspace_mb" in self.omitted:
            written = replace(written, limits=Limits(self.limits.sms))
        return written


def largest_shape(shapes: Sequence[Dims], buffers: Sequence[Buffer]) -> Dims:
    return max(shapes, key=lambda shape: sum(buffer.bytes_at(shape) for buffer in buffers))
