"""How a region runs: its dimensions' and buffers' names, and its kernels, GEMMs and collectives."""

import keyword
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from cuco_ray.torch.runtime.collectives import SCATTERING
from cuco_ray.torch.runtime.dataflow import COLLECTIVE, COPY, MATMUL, POINTWISE, REDUCE, STACK
from cuco_ray.torch.runtime.program import (
    INPUT,
    PART,
    Operand,
    RegionInstance,
    RegionProgram,
    Value,
)

VECTOR = 8  # elements that a thread moves at once
TOKENS, _ELEMENTS = "tokens", "elements"

_RESULTS = {
    "all_gather": "gathered",
    "gather": "gathered",
    "all_to_all": "exchanged",
    "broadcast": "received",
    "scatter": "received",
    "shift": "received",
}
_TAKEN = re.compile(
    r"[abirt]\d*|at|row|sum|total|one|zero|peer|xp|rng|dims|inputs|given|rank|world|nodes|group"
    r"|auto|bool|case|char|const|default|do|double|float|half|int|long|new|short|signed|static"
    r"|switch|template|this|unsigned|void|bf16|load|store|check|where|exp|log|r?sqrt|tanh|erf|abs"
    r"|sin|cos|sigmoid|min|max|zip|range|len|ranks_per_node"
)


@dataclass(frozen=True)
class Dim:
    name: str  # in workload.yaml; a number if the size is fixed
    size: int
    multiple: int = 1
    is_sharded: bool = False  # the name counts all ranks' shares, and an axis has one
    formula: str = ""  # of a flat buffer's length, in the other dims

    @property
    def is_free(self) -> bool:
        return self.name != "world" and not self.name.isdigit() and not self.formula

    @property
    def extent(self) -> str:
        return f"{self.name} / world" if self.is_sharded else self.formula or self.name

    @property
    def variable(self) -> str:
        return f"own_{self.name}" if self.is_sharded else self.name


class HostPlan:
    """`values` are the program's, and then the copies that GEMMs and collectives need."""

    def __init__(self, instance: RegionInstance, names: Mapping[int, str]) -> None:
        self.program = instance.program
        self.values = list(self.program.values)
        self.dims = _named_dims(instance)
        self.stored = set(self.program.outputs)
        self.names: dict[int, str] = {}
        self._used = {name for dim in self.dims for name in (dim.name, dim.variable)}
        order: list[int] = []
        for at, value in enumerate(self.program.values):
            self._name(at, names.get(at) or _default_name(value))
            if value.kind in (MATMUL, COLLECTIVE):
                operands = [self._dense(at, side, order) for side in range(len(value.operands))]
                self.values[at] = replace(value, operands=tuple(operands))
                self.stored.update(operand.value for operand in operands)
            if value.kind in (INPUT, PART, MATMUL, COLLECTIVE, REDUCE):
                self.stored.add(at)
            order.append(at)
        self.steps = self._steps(order)

    @property
    def buffers(self) -> list[int]:
        return sorted(self.stored.difference(self.program.parts))

    @property
    def communicated(self) -> set[int]:
        calls = {at: value for at, value in enumerate(self.values) if value.kind == COLLECTIVE}
        return {*calls, *(value.operands[0].value for value in calls.values())}

    def product(self, dims: Iterable[int]) -> str:
        return " * ".join(self.dims[dim].variable for dim in dims) or "1"

    def start(self, part: int) -> str:
        return " + ".join(map(self.product, self.program.runs(before=part))) or "0"

    def unique(self, wanted: str) -> str:
        stem = re.sub(r"[\W_]+", "_", wanted, flags=re.ASCII).strip("_").lower() or "x"
        if stem[0].isdigit() or keyword.iskeyword(stem) or _TAKEN.fullmatch(stem):
            stem = f"in_{stem}"
        numbered = (f"{stem}_{count}" for count in range(2, len(self._used) + 3))
        name = next(name for name in (stem, *numbered) if name not in self._used)
        self._used.add(name)
        return name

    def _name(self, at: int, wanted: str) -> None:
        self.names[at] = self.unique(wanted)

    def _dense(self, at: int, side: int, order: list[int]) -> Operand:
        """The operand in a layout that cuBLAS or NCCL takes."""
        value = self.values[at]
        operand, layouts = value.operands[side], _layouts(value, side)
        if operand.index in layouts:
            return operand
        slots = layouts[0]
        index = tuple(slots.index(slot) if slot >= 0 else slot for slot in operand.index)
        axes = tuple(value.loop[slot] for slot in slots)
        dtype = self.values[operand.value].dtype
        self.values.append(Value(COPY, "", dtype, (axes,), 0, (Operand(operand.value, index),)))
        order.append(copy := len(self.values) - 1)
        self._name(copy, "packed")
        return Operand(copy, slots)

    def _steps(self, order: Sequence[int]) -> list[list[int]]:
        """Pointwise values wait until one is needed, so that those of one shape share a kernel."""
        steps: list[list[int]] = []
        waiting: list[list[int]] = []
        for at in order:
            value = self.values[at]
            if at not in self.stored or value.kind == INPUT:
                continue
            if not is_fused(value):
                if self._reads(at).intersection(each for kernel in waiting for each in kernel):
                    steps, waiting = steps + waiting, []
                steps.append([at])
            elif waiting and self.values[waiting[-1][0]].axes == value.axes:
                waiting[-1].append(at)
            else:
                waiting.append([at])
        return steps + waiting

    def _reads(self, at: int) -> set[int]:
        sources = {operand.value for operand in self.values[at].operands}
        return set().union(*({s} if s in self.stored else self._reads(s) for s in sources))


def is_fused(value: Value) -> bool:
    return value.kind in (COPY, STACK, POINTWISE)


def _layouts(value: Value, side: int) -> list[tuple[int, ...]]:
    if value.kind == MATMUL:  # its loops are the batch, m, n and k
        own = 1 + side
        return [value.slots(*groups) for groups in ((0, own, 3), (0, 3, own), (own, 3), (3, own))]
    name = value.op.split()[0]
    if name in SCATTERING:
        return [value.slots(1, 0)]
    return [value.slots(1) if "gather" in name else tuple(range(len(value.loop)))]


def _default_name(value: Value) -> str:
    if value.kind == COLLECTIVE:
        return _RESULTS.get(value.op.split()[0], "reduced")
    names = {INPUT: "x", PART: "part", MATMUL: "product", REDUCE: f"row_{value.op}"}
    return names.get(value.kind, "y")


def _named_dims(instance: RegionInstance) -> list[Dim]:
    program, sizes = instance.program, instance.sizes
    names = {dim: str(size) for dim, size in enumerate(program.fixed) if size}
    names[program.world] = "world"
    first = next(value for value in program.values if value.kind == COLLECTIVE)
    gaps = {dim for at in program.parts for gap in program.values[at].groups[1:] for dim in gap}
    if program.parts:
        names |= _around_parts(instance)
    elif free := [dim for dim in first.axes if dim not in names]:
        if rows := [dim for dim in free[:-1] if dim != free[-1]]:
            names[max(rows, key=sizes.__getitem__)] = TOKENS
        names[free[-1]] = "hidden" if free[:-1] else _ELEMENTS
        for value in program.values:  # a later collective's rows, if they are as wide
            last = value.axes[-1] if value.kind == COLLECTIVE and value.axes else free[-1]
            if sizes[last] == sizes[free[-1]]:
                names.setdefault(last, names[free[-1]])
    innermost = {value.axes[-1] for value in program.values if value.axes} | gaps
    others: dict[str, list[int]] = defaultdict(list)  # equal sizes share a name
    dims = []
    for dim, size in enumerate(sizes):
        if dim not in names:
            stem = "unread" if dim in gaps else "features" if dim in innermost else "batch"
            others[stem] += [size] * (size not in others[stem])
            names[dim] = f"{stem}{number + 1}" if (number := others[stem].index(size)) else stem
        found = Dim(names[dim], size)
        if found.name == TOKENS:
            is_sharded = any({dim, program.world} <= set(value.loop) for value in program.values)
            found = replace(found, is_sharded=is_sharded)
        elif found.is_free and dim in innermost and size % VECTOR == 0:
            found = replace(found, multiple=VECTOR)
        dims.append(found)
    return _with_length(program, dims) if program.parts else dims


def _around_parts(instance: RegionInstance) -> dict[int, str]:
    """The parts are weights, so the tokens are the first matmul's rows."""
    program = instance.program
    names = {dim: _ELEMENTS for dim in program.flat_buffer.axes if dim != program.world}
    taken = {*names, program.world, *(dim for run in program.runs() for dim in run)}
    matmul = next(value for value in program.values if value.kind == MATMUL)
    if rows := [dim for dim in matmul.groups[1] if dim not in taken and not program.fixed[dim]]:
        names[max(rows, key=instance.sizes.__getitem__)] = TOKENS
    return names


def _with_length(program: RegionProgram, dims: list[Dim]) -> list[Dim]:
    """At any sizes the flat buffer holds its parts, with padding if the ranks share it."""
    runs = [[dims[dim] for dim in run] for run in program.runs()]
    formula = " + ".join(" * ".join(dim.name for dim in run) or "1" for run in runs)
    if program.world in program.flat_buffer.axes:
        formula = f"({formula} + world - 1) / world"
    starts = (run for at in program.parts for run in program.runs(before=at))
    if not all(any(dims[dim].multiple == VECTOR for dim in run) for run in starts):
        dims = [replace(dim, multiple=1) for dim in dims]  # a vector might not be aligned
    return [Dim(d.name, d.size, formula=formula) if d.name == _ELEMENTS else d for d in dims]
