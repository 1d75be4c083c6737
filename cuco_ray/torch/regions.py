"""Cuts a region out around each collective, the same on every rank."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain

from cuco_ray.torch.recorder import RankRecording, RecordedCall
from cuco_ray.torch.runtime.collectives import ROOTED
from cuco_ray.torch.runtime.dataflow import COLLECTIVE, MATMUL, OPAQUE, OWN, Graph
from cuco_ray.torch.runtime.layout import Unsupported
from cuco_ray.torch.runtime.program import RegionInstance, abstract

_MOST_NODES = 48
_RANKS_DIFFER = "the ranks do not all run it alike"


@dataclass
class Partition:
    regions: list[list[RegionInstance]] = field(default_factory=list)  # each by rank
    reasons: dict[int, str] = field(default_factory=dict)  # by rank 0's node that was passed over


def cut(
    recordings: Sequence[RankRecording], is_checkable: Callable[[Sequence[RegionInstance]], bool]
) -> Partition:
    """A region that the ranks disagree on, or that cannot be checked, is tried smaller."""
    growers = [_Grower(recording) for recording in recordings]
    result = Partition(reasons=growers[0].reasons)
    anchors = _aligned(growers, result.reasons)
    without_prologue: list[list[RegionInstance] | None] = []
    for collectives in anchors:
        if collectives[0] in growers[0].taken:
            continue
        pairs = list(zip(growers, collectives, strict=True))
        for reach in (
            _Reach(parts=True),
            _Reach(),
            _Reach(slices=False),
            _Reach(False, False),
            _Reach(prologue=False, epilogue=False),
            _Reach(neighbours=False),
        ):
            instances = _agreed([grower.grow(at, reach) for grower, at in pairs])
            if instances and (not reach.neighbours or is_checkable(instances)):
                bare = replace(reach, prologue=False)
                without_prologue.append(_agreed([grower.grow(at, bare) for grower, at in pairs]))
                result.regions.append(instances)
                for grower, instance in zip(growers, instances, strict=True):
                    grower.taken |= dict.fromkeys(instance.members, instance.members)
                break
        else:
            result.reasons.setdefault(collectives[0], "the ranks' sizes or arguments differ")
    # In later layers the region before has taken the norm, so the first does without it too.
    programs = {instances[0].program for instances in result.regions}
    for at, smaller in enumerate(without_prologue):
        if smaller and smaller[0].program in programs:
            result.regions[at] = smaller
    result.regions = _with_common_outputs(result.regions)
    return result


def _with_common_outputs(regions: Sequence[Sequence[RegionInstance]]) -> list[list[RegionInstance]]:
    """The last layer may need fewer of a region's values than the others. It gets them all."""
    needed: dict[object, set[int]] = defaultdict(set)
    for instance in chain.from_iterable(regions):
        needed[_without_outputs(instance)].update(instance.program.outputs)

    def widened(instance: RegionInstance) -> RegionInstance:
        outputs = tuple(sorted(needed[_without_outputs(instance)]))
        return replace(instance, program=replace(instance.program, outputs=outputs))

    return [list(map(widened, instances)) for instances in regions]


def _without_outputs(instance: RegionInstance) -> object:
    return replace(instance.program, outputs=()), instance.sizes


def _aligned(growers: Sequence["_Grower"], reasons: dict[int, str]) -> list[tuple[int, ...]]:
    """Each collective's node on every rank, as far as the ranks make the same calls."""
    aligned: list[tuple[int, ...]] = []
    for is_shift in (False, True):
        calls = [grower.collectives(is_shift) for grower in growers]
        if len(set(map(len, calls))) == 1:
            for nodes in zip(*calls, strict=True):
                if len(set(map(len, nodes))) == 1:
                    each = zip(*nodes, strict=True)
                    aligned += (one for one in each if _in_equal_groups(growers, one))
    for at, node in enumerate(growers[0].graph.nodes):
        if node.kind == COLLECTIVE and all(at != nodes[0] for nodes in aligned):
            reasons[at] = _RANKS_DIFFER
    return sorted(aligned)


def _in_equal_groups(growers: Sequence["_Grower"], nodes: Sequence[int]) -> bool:
    """As along one axis of a device mesh."""
    groups = [grower.group(at) for grower, at in zip(growers, nodes, strict=True)]
    is_mutual = all(groups[peer] == group for group in groups for peer in group)
    return is_mutual and len(set(map(len, groups))) == 1


def _agreed(instances: Sequence[RegionInstance | None]) -> list[RegionInstance] | None:
    """A value that one rank needs afterwards, as a broadcast's root may, is an output on all."""
    found = [instance for instance in instances if instance]
    if len(found) < len(instances) or len(set(map(_without_outputs, found))) > 1:
        return None
    return _with_common_outputs([found])[0]


@dataclass(frozen=True)
class _Reach:
    slices: bool = True  # where ranks differ, it is mostly in the slices that they take
    prologue: bool = True  # the ops before a collective that lead to no matmul
    epilogue: bool = True  # the ops after it, which a causal mask lets some ranks skip
    neighbours: bool = True
    parts: bool = False  # of a flat buffer, if there is no other way to a matmul


class _Grower:
    """One rank's regions."""

    def __init__(self, recording: RankRecording) -> None:
        self.graph: Graph = recording.graph
        self.taken: dict[int, Sequence[int]] = {}
        self.reasons: dict[int, str] = {}
        self._calls = recording.calls
        self._members: set[int] = set()
        self._reach = _Reach()
        self._anchor = 0

    def collectives(self, is_shift: bool) -> list[list[int]]:
        """The nodes of each call; none for one that was refused."""
        by_call: dict[int, list[int]] = {
            at: []
            for at, site in enumerate(self._calls)
            if site.communicates and site.is_point_to_point == is_shift
        }
        for at, node in enumerate(self.graph.nodes):
            if node.kind == COLLECTIVE and node.call in by_call:
                by_call[node.call].append(at)
        return list(by_call.values())

    def group(self, collective: int) -> tuple[int, ...]:
        return self._calls[self.graph.nodes[collective].call].group

    def grow(self, anchor: int, reach: _Reach) -> RegionInstance | None:
        if not reach.parts:
            return self._grow(anchor, reach)
        if not self.graph.parts([anchor, *self.graph.users[anchor]]):
            return None
        reasons = dict(self.reasons)
        plain, wider = (self._grow(anchor, each) for each in (replace(reach, parts=False), reach))
        if (
            wider
            and wider.program.parts
            and self._multiplies(wider)
            and not self._multiplies(plain)
        ):
            return wider
        self.reasons.clear()
        self.reasons.update(reasons)
        return None

    def _multiplies(self, instance: RegionInstance | None) -> bool:
        return instance is not None and any(map(self._is_matmul, instance.members))

    def _grow(self, anchor: int, reach: _Reach) -> RegionInstance | None:
        self._anchor, self._reach, self._members = anchor, reach, set()
        if not self._add([anchor]):
            return None
        node = self.graph.nodes[anchor]  # one number has no parts to overlap with anything
        if reach.neighbours and node.numel > 1 and node.op.split()[0] not in ROOTED:
            before = self._upstream(anchor)
            has_producer = any(map(self._is_matmul, before))
            if has_producer or reach.prologue:
                self._add_sources(before)
            if reach.epilogue:
                self._add_users(anchor)
            if not has_producer:
                self._continue_to_collective()
        return self._instance(self._trimmed())

    def _continue_to_collective(self) -> None:
        """A gather, matmuls and a scatter make one pipeline."""
        if not any(map(self._is_matmul, self._members)):
            return
        for at in range(self._anchor + 1, len(self.graph.nodes)):
            node = self.graph.nodes[at]
            if node.kind != COLLECTIVE:
                continue
            is_apart = self.group(at) != self.group(self._anchor) or node.op.split()[0] in ROOTED
            if is_apart or not self._is_free(at):
                return
            before = self._upstream(at)
            matmuls = list(filter(self._is_matmul, before))
            feeding = {*matmuls, *(s for m in matmuls for s in self.graph.nodes[m].sources)}
            if "reduce" in node.op and not matmuls:  # the region has all that leads to it
                feeding = before
            if feeding & self._members and self._add([at, *before]):
                self._add_users(at)
            return

    def _upstream(self, start: int) -> set[int]:
        """Back to the nearest matmuls."""
        found, pending = set(), [start]
        while pending:
            for source in self.graph.nodes[pending.pop()].sources:
                if source not in found and self._is_computation(source):
                    found.add(source)
                    if not self._is_matmul(source) and source not in self._members:
                        pending.append(source)
        return found

    def _add_sources(self, wanted: set[int]) -> None:
        for at in sorted(wanted, reverse=True):
            if self._members.intersection(self.graph.users[at]):
                self._add([at])

    def _add_users(self, start: int) -> None:
        """Up to the nearest matmuls, and on through the pointwise ops that follow those."""
        behind_matmul = {start: False}
        pending = set(self.graph.users[start])
        while pending:
            pending.remove(at := min(pending))
            is_behind = any(behind_matmul.get(s) for s in self.graph.nodes[at].sources)
            if not self._is_computation(at) or (is_behind and self._is_matmul(at)):
                continue
            if at in self._members or self._add([at]):
                behind_matmul[at] = is_behind or self._is_matmul(at)
                pending.update(self.graph.users[at])

    def _add(self, nodes: Iterable[int]) -> bool:
        nodes = list(nodes)
        members = self._members | self._whole_calls(nodes)
        try:
            if len(members) > _MOST_NODES:
                raise Unsupported(f"its region has {_MOST_NODES} ops already")
            if not self.graph.is_convex(members, self.taken):
                raise Unsupported("it is tied to the region through an op that stays PyTorch's")
            abstract(self.graph, sorted(members), [], self._reach.parts)
        except Unsupported as refusal:
            self.reasons[nodes[0]] = str(refusal)
            return False
        self._members = members
        return True

    def _whole_calls(self, nodes: Iterable[int]) -> set[int]:
        """With the values inside their operators, of which PyTorch has no tensor."""
        graph, found, pending = self.graph, set(), list(nodes)

        def is_inner(at: int) -> bool:
            return not graph.nodes[at].is_tensor and graph.nodes[at].kind != OPAQUE

        while pending:
            if (at := pending.pop()) not in found:
                found.add(at)
                pending += filter(is_inner, graph.nodes[at].sources)
                pending += graph.users[at] if is_inner(at) else ()
        return found

    def _trimmed(self) -> set[int]:
        """A slice at a region's edge is a free view in PyTorch, and would be a copy here."""
        members, graph = set(self._members), self.graph
        for at in filter(graph.is_slice, sorted(members)):
            source = graph.nodes[at].sources[0]
            is_first = source not in members and len(members.intersection(graph.users[source])) < 2
            if is_first or not members.intersection(graph.users[at]):
                members.remove(at)
        return members

    def _instance(self, members: set[int]) -> RegionInstance | None:
        nodes, with_parts = sorted(members), self._reach.parts
        with suppress(Unsupported):
            return abstract(self.graph, nodes, self.graph.escaping(nodes, with_parts), with_parts)
        return None

    def _is_matmul(self, at: int) -> bool:
        return self.graph.nodes[at].kind == MATMUL

    def _is_computation(self, at: int) -> bool:
        if self.graph.nodes[at].kind in (OPAQUE, COLLECTIVE) or not self._is_free(at):
            return False
        if not self._reach.slices and (self.graph.is_slice(at) or self.graph.nodes[at].op == OWN):
            self.reasons[at] = _RANKS_DIFFER
            return False
        return True

    def _is_free(self, at: int) -> bool:
        own, anchors = (self._calls[self.graph.nodes[n].call] for n in (at, self._anchor))
        return at not in self.taken and _phase(own) == _phase(anchors)


def _phase(site: RecordedCall) -> tuple[bool, int]:
    return site.is_backward, site.model
