"""A step as values and their uses. Views, copies and writes in place are resolved by storage."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from .layout import TensorRef, View

OPAQUE, COPY, STACK, POINTWISE = "opaque", "copy", "stack", "pointwise"
REDUCE, MATMUL, COLLECTIVE = "reduce", "matmul", "collective"
OWN = "own"  # the op of a stack with a piece for each rank, all zero but the rank's own
_ZEROS = ("zeros", "zeros_like", "new_zeros", "zero_")


@dataclass
class DataflowNode:
    """A dense value. Its operands are indexed by the same loop nest, the outermost loop first."""

    kind: str
    op: str  # a formula, a reduction or a collective
    dtype: str
    loop: tuple[int, ...]
    operands: tuple[View, ...] = ()
    summed: int = 0  # how many of the innermost loops the value does not have
    after: tuple[int, ...] = ()  # what an opaque node reads
    is_tensor: bool = False  # PyTorch holds it, so it can enter or leave a region
    is_live: bool = False  # after the step
    call: int = -1

    @property
    def numel(self) -> int:
        return math.prod(self.loop[: len(self.loop) - self.summed])

    @property
    def sources(self) -> tuple[int, ...]:
        return (*(view.source for view in self.operands), *self.after)


@dataclass
class Graph:
    nodes: list[DataflowNode] = field(default_factory=list)
    users: list[list[int]] = field(default_factory=list)

    def link(self) -> None:
        """Fills in `users`, without the copies that every reader has seen through."""
        self.users = [[] for _ in self.nodes]
        for at in reversed(range(len(self.nodes))):
            node = self.nodes[at]
            if self.users[at] or node.is_live or node.kind in (OPAQUE, COLLECTIVE):
                for source in set(node.sources):
                    self.users[source].insert(0, at)

    def is_slice(self, at: int) -> bool:
        node = self.nodes[at]
        if node.kind != COPY:
            return False
        return node.operands[0].distinct < self.nodes[node.operands[0].source].numel

    def parts(self, members: Sequence[int]) -> list[int]:
        """Those that are one run of what another receives, as a weight is of a flat parameter."""
        received = {at for at in members if self.nodes[at].kind == COLLECTIVE}
        views = {at: self.nodes[at].operands[0] for at in members if self.is_slice(at)}
        return [at for at, view in views.items() if view.is_contiguous and view.source in received]

    def escaping(self, members: Sequence[int], with_parts: bool = False) -> list[int]:
        """A part is a view, so the whole leaves in its place."""
        inside = set(members)
        wholes = {at: self.nodes[at].sources[0] for at in self.parts(members) if with_parts}

        def escapes(at: int) -> bool:
            users = self.users[at]
            return self.nodes[at].is_live or not users or not inside.issuperset(users)

        return sorted({wholes.get(at, at) for at in members if escapes(at)})

    def is_convex(self, members: Iterable[int], regions: dict[int, Sequence[int]]) -> bool:
        """Whether they can run as one op, as those in `regions`, by member, already do."""
        inside = set(members)
        last = max(*inside, *regions, 0)
        seen = {user for at in inside for user in self.users[at]} - inside
        pending = list(seen)
        while pending:
            at = pending.pop()
            for reached in (*self.users[at], *regions.get(at, ())):
                if reached in inside:
                    return False
                if reached not in seen and reached <= last:
                    seen.add(reached)
                    pending.append(reached)
        return True


@dataclass(frozen=True)
class _Write:
    span: range
    dtype: str
    node: int  # what a reader that cannot see through copies depends on
    content: View | None  # in the order of memory; None if the write has gaps


class GraphMemory:
    """Builds a graph. `keep` hears which tensors hold a node's value, one after the other."""

    def __init__(self, keep: Callable[[int, Sequence[TensorRef]], None]) -> None:
        self.graph, self.call, self._keep = Graph(), -1, keep
        self._writes: dict[int, list[_Write]] = defaultdict(list)
        self._slices: dict[View, int] = {}

    def add(self, node: DataflowNode, holders: Sequence[TensorRef] = ()) -> int:
        node.call, node.is_tensor = self.call, bool(holders)
        self.graph.nodes.append(node)
        if holders:
            self._keep(len(self.graph.nodes) - 1, holders)
        return len(self.graph.nodes) - 1

    def adopt(self, at: int, holder: TensorRef) -> int:
        """For a node that was added before its tensor was known."""
        self.graph.nodes[at].is_tensor = True
        self._keep(at, [holder])
        return at

    def writers(self, ref: TensorRef) -> list[int]:
        return [write.node for write in self._overlapping(ref)]

    def look(self, ref: TensorRef) -> View:
        """What the tensor holds, which may be a part of a value."""
        for write in self._overlapping(ref)[:1]:
            if write.content and write.dtype == ref.dtype and _contains(write.span, ref.span):
                offset = ref.offset - write.span.start // ref.item_bytes
                if view := write.content.strided(offset, ref.shape, ref.strides):
                    return view
        node = DataflowNode(OPAQUE, "", ref.dtype, (ref.numel,), after=tuple(self.writers(ref)))
        at = self.add(node, [ref])
        if ref.is_dense:
            self.write(ref, at)
        return View.dense(at, ref.shape, ref.order)

    def read(self, ref: TensorRef) -> View:
        """As `look`, but a part becomes a value of its own, so that a region can begin there."""
        view = self.look(ref)
        if view.distinct == self.graph.nodes[view.source].numel:
            return view
        part = view.permuted(ref.order).flat()
        if part not in self._slices:
            self._slices[part] = self.add(
                DataflowNode(COPY, "", ref.dtype, (ref.numel,), (part,)), [ref]
            )
        return View.dense(self._slices[part], ref.shape, ref.order)

    def write(self, ref: TensorRef, node: int, content: View | None = None) -> None:
        writes = self._writes[ref.storage]
        if not ref.is_dense:
            writes.append(_Write(ref.span, ref.dtype, node, None))
            return
        new = _Write(ref.span, ref.dtype, node, (content or View.dense(node, [ref.numel])).flat())
        writes[:] = [old for old in writes if not _contains(new.span, old.span)]
        if writes and (both := _continued(writes[-1], new)):
            writes[-1] = both
        else:
            writes.append(new)

    def copy(self, ref: TensorRef, view: View) -> None:
        """Later reads of `ref` see through to the view's source."""
        view = view.permuted(ref.order).flat()
        node = view.source
        if not view.is_contiguous or ref.numel < self.graph.nodes[node].numel:
            node = self.add(DataflowNode(COPY, "", ref.dtype, (ref.numel,), (view,)), [ref])
        self.write(ref, node, view)

    def find_own_share(self, ref: TensorRef, rank: int, world: int) -> None:
        """Sees through a tensor of zeros in which the rank has filled in its own share."""
        writes, span = self._overlapping(ref), ref.span
        if len(writes) != 2 or not ref.is_dense or ref.numel % world:
            return
        (share, rest), size = writes, len(span) // world
        is_own = share.span == span[rank * size : (rank + 1) * size]
        is_zero = self.graph.nodes[rest.node].op in _ZEROS and _contains(rest.span, span)
        if is_own and is_zero and rest.content and share.content and share.dtype == ref.dtype:
            loop, piece = (1, world, ref.numel // world), share.content.repeated(0, world)
            self.write(ref, self.add(DataflowNode(STACK, OWN, ref.dtype, loop, (piece,)), [ref]))

    def keep_alive(self, storage: int) -> None:
        for write in self._writes[storage]:
            self.graph.nodes[write.node].is_live = True

    def _overlapping(self, ref: TensorRef) -> list[_Write]:
        """The latest first, and none that a later one hides."""
        span, found = ref.span, []
        for write in reversed(self._writes[ref.storage]):
            if write.span.start < span.stop and span.start < write.span.stop:
                found.append(write)
                if write.content and _contains(write.span, span):
                    break
        return found


def _contains(outer: range, inner: range) -> bool:
    return outer.start <= inner.start and inner.stop <= outer.stop


def _continued(old: _Write, new: _Write) -> _Write | None:
    """One write for both, as when a collective fills the chunks of a tensor."""
    first, second = old.content, new.content
    if not first or not second or old.node != new.node or old.span.stop != new.span.start:
        return None
    if not first.is_contiguous or not second.is_contiguous:
        return None
    if (first.source, first.offset + first.shape[0]) != (second.source, second.offset):
        return None
    content = replace(first, dims=(((first.shape[0] + second.shape[0], 1),),))
    return _Write(range(old.span.start, new.span.stop), old.dtype, old.node, content)
