"""A region without its sizes: the same program stands for it in any layer and at any shape.

Each node's loop nest is cut into the fewest axes with which every operand is a permutation of its
source's axes. Axes that index each other share a dimension.

A flat buffer of unlike tensors has no such axes. Each tensor is then a *part*, with axes of its
own, and the buffer is as long as its parts and the gaps between them.
"""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import pairwise

from .collectives import GATHERING, SCATTERING
from .dataflow import COLLECTIVE, OWN, STACK, DataflowNode, Graph
from .layout import Unsupported, View

INPUT = "input"
PART = (
    "part"  # its op is its place among the parts; its groups are its axes, and the gaps around it
)
_MOST_FACTORS = 24  # in a flat buffer's length, which must fit a workload's expression
_Axis = tuple[int, int]  # a node, and the axis's stride in its loop nest


@dataclass(frozen=True)
class Operand:
    value: int
    index: tuple[int, ...]  # for each axis of that value a loop axis, or ~i for the constant i


@dataclass(frozen=True)
class Value:
    kind: str
    op: str
    dtype: str
    groups: tuple[tuple[int, ...], ...]  # the dimensions of each of the node's loops
    summed: int = 0
    operands: tuple[Operand, ...] = ()

    @property
    def loop(self) -> tuple[int, ...]:
        return tuple(dim for group in self.groups for dim in group)

    @property
    def axes(self) -> tuple[int, ...]:
        return tuple(d for group in self.groups[: len(self.groups) - self.summed] for d in group)

    def slots(self, *groups: int) -> tuple[int, ...]:
        """The positions in `loop` of these groups' axes."""
        starts = [sum(map(len, self.groups[:group])) for group in range(len(self.groups) + 1)]
        return tuple(at for group in groups for at in range(starts[group], starts[group + 1]))


@dataclass(frozen=True)
class RegionProgram:
    values: tuple[Value, ...]  # the inputs first
    outputs: tuple[int, ...]
    fixed: tuple[int, ...]  # for each dimension its size, or 0 if that may vary
    world: int  # the dimension that counts ranks, or -1

    @property
    def inputs(self) -> list[Value]:
        return [value for value in self.values if value.kind == INPUT]

    @property
    def parts(self) -> list[int]:
        """In the order of memory."""
        found = (at for at, value in enumerate(self.values) if value.kind == PART)
        return sorted(found, key=lambda at: int(self.values[at].op))

    @property
    def flat_buffer(self) -> Value:
        """That the parts lie in."""
        return self.values[self.values[self.parts[0]].operands[0].value]

    def runs(self, before: int | None = None) -> list[tuple[int, ...]]:
        """The dimensions of each part and gap of the flat buffer, or of those before one part."""
        found: list[tuple[int, ...]] = []
        for at in self.parts:
            axes, gap, rest = self.values[at].groups
            found += [gap] if gap else []
            if at == before:
                break
            found += [axes, rest] if rest else [axes]
        return found

    def as_json(self) -> str:
        return json.dumps(asdict(self), separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str) -> "RegionProgram":
        found = json.loads(text)
        values = tuple(
            Value(
                value["kind"],
                value["op"],
                value["dtype"],
                groups=tuple(map(tuple, value["groups"])),
                summed=value["summed"],
                operands=tuple(Operand(o["value"], tuple(o["index"])) for o in value["operands"]),
            )
            for value in found["values"]
        )
        return cls(values, tuple(found["outputs"]), tuple(found["fixed"]), found["world"])


@dataclass(frozen=True)
class RegionInstance:
    """A program where it occurs in a graph."""

    program: RegionProgram
    sizes: tuple[int, ...]  # by dimension
    nodes: tuple[int, ...]  # by value

    @property
    def members(self) -> tuple[int, ...]:
        return self.nodes[len(self.program.inputs) :]

    def shape(self, value: int) -> list[int]:
        return [self.sizes[dim] for dim in self.program.values[value].axes]


def abstract(
    graph: Graph, members: Sequence[int], outputs: Sequence[int], with_parts: bool = False
) -> RegionInstance:
    """Raises Unsupported if the members' layouts have no axes in common."""
    sources = (view.source for at in members for view in graph.nodes[at].operands)
    inputs = [at for at in dict.fromkeys(sources) if at not in members]
    nodes = {
        at: DataflowNode(INPUT, "", graph.nodes[at].dtype, (graph.nodes[at].numel,))
        for at in inputs
    }
    nodes |= {at: graph.nodes[at] for at in members}
    parts = {at: nodes[at].operands[0] for at in graph.parts(members) if with_parts}
    nodes |= {at: replace(nodes[at], operands=()) for at in parts}
    axes = _Axes(nodes)
    order = list(nodes)
    indices = {at: [axes.index(at, view) for view in nodes[at].operands] for at in order}
    for at, node in nodes.items():
        name = node.op.partition(" ")[0]
        if node.kind == STACK and node.op == OWN:
            axes.count_ranks(axes.only(at, 1))
        elif node.kind == STACK:
            axes.fixed.add(axes.only(at, 1))
        elif node.kind == COLLECTIVE and name in GATHERING + SCATTERING:
            axes.count_ranks(axes.only(at, int(name in SCATTERING)))

    dims = list(dict.fromkeys(axes.root(axis) for at in order for axis in axes.of(at)))
    values = tuple(
        Value(
            node.kind,
            node.op,
            node.dtype,
            tuple(
                tuple(dims.index(axes.root(axis)) for axis in axes.group(at, group))
                for group in range(len(node.loop))
            ),
            node.summed,
            tuple(
                Operand(order.index(view.source), index)
                for view, index in zip(node.operands, indices[at], strict=True)
            ),
        )
        for at, node in nodes.items()
    )
    fixed = {axes.root(axis) for axis in axes.fixed}
    program = RegionProgram(
        values,
        tuple(map(order.index, outputs)),
        tuple(axes.size(dim) if dim in fixed else 0 for dim in dims),
        dims.index(axes.root(axes.world)) if axes.world else -1,
    )
    instance = RegionInstance(program, tuple(map(axes.size, dims)), tuple(order))
    return _with_parts(instance, parts) if parts else instance


def _with_parts(instance: RegionInstance, views: Mapping[int, View]) -> RegionInstance:
    """Each gap gets a dimension."""
    program, sizes, values = instance.program, list(instance.sizes), list(instance.program.values)
    whole, *others = {instance.nodes.index(view.source) for view in views.values()}
    length = [dim for dim in values[whole].axes if dim != program.world]
    used = {dim for node in views for dim in values[instance.nodes.index(node)].axes}
    if others or len(length) != 1 or program.fixed[length[0]] or length[0] in used:
        raise Unsupported("it reads an uneven slice of no flat buffer")

    def gap(size: int) -> tuple[int, ...]:
        if size < 0:
            raise Unsupported("it reads uneven slices that overlap")
        sizes.extend([size] if size else [])
        return (len(sizes) - 1,) if size else ()

    end, total = 0, math.prod(instance.shape(whole))
    for place, node in enumerate(sorted(views, key=lambda node: views[node].offset)):
        at, view = instance.nodes.index(node), views[node]
        before, end = gap(view.offset - end), view.offset + view.distinct
        groups = (values[at].axes, before, gap(total - end) if place == len(views) - 1 else ())
        values[at] = Value(PART, str(place), values[at].dtype, groups, 2, (Operand(whole, ()),))
    fixed = program.fixed + (0,) * (len(sizes) - len(program.fixed))
    program = replace(program, values=tuple(values), fixed=fixed)
    if sum(len(run) or 1 for run in program.runs()) > _MOST_FACTORS:
        raise Unsupported("its region reads too many parts of one buffer already")
    return replace(instance, program=program, sizes=tuple(sizes))


class _Axes:
    def __init__(self, nodes: dict[int, DataflowNode]) -> None:
        self.fixed: set[_Axis] = set()
        self.world: _Axis | None = None
        self._nodes = nodes
        self._parents: dict[_Axis, _Axis] = {}
        self._cuts = {
            at: {math.prod(node.loop[group:]) for group in range(len(node.loop) + 1)}
            for at, node in nodes.items()
        }
        links = [
            link for at, node in nodes.items() for v in node.operands for link in self._links(at, v)
        ]
        for at, node in nodes.items():
            for view in node.operands:
                sizes = [size for size, _ in view.modes]
                self._cuts[at] |= {math.prod(sizes[mode:]) for mode in range(len(sizes))}
        for _, (source, start), size in links:
            self._cuts[source] |= {start, start * size}
        while True:
            self._require_nested()
            before = sum(map(len, self._cuts.values()))
            for one, other, size in links:
                for (a, start), (b, to) in ((one, other), (other, one)):
                    within = [cut for cut in self._cuts[a] if start < cut < start * size]
                    self._cuts[b] |= {cut // start * to for cut in within}
            if before == sum(map(len, self._cuts.values())):
                break

    def of(self, at: int) -> list[_Axis]:
        """The outermost first."""
        return [(at, cut) for cut in sorted(self._cuts[at], reverse=True)[1:]]

    def group(self, at: int, group: int) -> list[_Axis]:
        loop = self._nodes[at].loop
        least, most = math.prod(loop[group + 1 :]), math.prod(loop[group:])
        return [axis for axis in self.of(at) if least <= axis[1] < most]

    def only(self, at: int, group: int) -> _Axis:
        if len(axes := self.group(at, group)) != 1:
            raise Unsupported("its pieces do not lie along one dimension")
        return axes[0]

    def size(self, axis: _Axis) -> int:
        return min(cut for cut in self._cuts[axis[0]] if cut > axis[1]) // axis[1]

    def root(self, axis: _Axis) -> _Axis:
        while axis in self._parents:
            axis = self._parents[axis]
        return axis

    def count_ranks(self, axis: _Axis) -> None:
        self.world = self.world or axis
        self._unify(axis, self.world)

    def index(self, at: int, view: View) -> tuple[int, ...]:
        unit, index = self._unit(view.source), []
        links = list(self._links(at, view))
        for axis in self.of(view.source):
            if (stride := axis[1]) < unit:
                break
            digit = view.offset * unit // stride % self.size(axis)
            found = [
                (at, stride // start * own)
                for (_, own), (_, start), size in links
                if start <= stride < start * size
            ]
            if len(found) > 1 or (found and digit):
                raise Unsupported("it reads an uneven slice")
            if found:
                self._unify(axis, found[0])
                index.append(self.of(at).index(found[0]))
            else:
                self.fixed.add(axis)
                index.append(~digit)
        return tuple(index)

    def _unify(self, one: _Axis, other: _Axis) -> None:
        if self.root(one) != self.root(other):
            self._parents[self.root(one)] = self.root(other)

    def _unit(self, at: int) -> int:
        """The stride in a node's loop nest of one element of its value."""
        return math.prod(self._nodes[at].loop) // self._nodes[at].numel

    def _links(self, at: int, view: View) -> Iterator[tuple[_Axis, _Axis, int]]:
        own = 1
        for size, stride in reversed(view.modes):
            if stride:
                yield (at, own), (view.source, stride * self._unit(view.source)), size
            own *= size

    def _require_nested(self) -> None:
        for at, cuts in self._cuts.items():
            is_nested = not any(outer % inner for inner, outer in pairwise(sorted(cuts)))
            if not is_nested or max(cuts) > math.prod(self._nodes[at].loop):
                raise Unsupported("it reads an uneven slice, or a reshape that mixes dimensions")
