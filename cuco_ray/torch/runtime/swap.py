"""Replaces the regions of a functional ATen graph with the exported ops that compute them."""

import copy
import heapq
import logging
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from .dataflow import COLLECTIVE, MATMUL
from .fx_reader import FxReader
from .layout import TensorRef
from .matching import matches
from .op import ExportedOp
from .program import RegionInstance, RegionProgram

_log = logging.getLogger("cuco")
_aten = torch.ops.aten


def swap(module: Any, ops: Sequence[ExportedOp], group: Any = None) -> Any:
    """A new GraphModule, or the same one if nothing matches. `group` limits it to one group."""
    if not any("c10d_functional" in str(node.target) for node in module.graph.nodes):
        return module
    graph = copy.deepcopy(module.graph)
    _forget_overwritten(graph)
    reader = FxReader(graph)
    found = list(_chosen(reader, ops, group))
    if not found:
        return module

    members = [at for _, instance in found for at in instance.members]
    replaced = {ref.handle for at in members if (ref := reader.holders.get(at)) and ref.handle}
    replaced |= {reader.holders[at].handle.args[0] for at in members if at in reader.groups}
    doomed = _with_descendants(graph, replaced)
    new_values: dict[Any, Any] = {}
    for op, instance in found:
        new_values |= _call(graph, reader, op, instance)
    for old, new in new_values.items():
        old.replace_all_uses_with(new)
    _erase_unused(graph, doomed, reader)

    heavy = [at for at in members if reader.graph.nodes[at].kind in (MATMUL, COLLECTIVE)]
    left = set(graph.nodes).intersection(
        reader.holders[at].handle for at in heavy if at in reader.holders
    )
    if left or not (ordered := _in_order(graph)):
        _log.warning("a graph stays as it is: it needs values from inside a region")
        return module
    for op, _ in found:
        op.swapped += 1
        _log.info("swapped in %s", op.name)
    return torch.fx.GraphModule(module, ordered)


def _chosen(
    reader: FxReader, ops: Sequence[ExportedOp], group: Any
) -> Iterator[tuple[ExportedOp, RegionInstance]]:
    """The largest region at each collective; of equal ones, that tuned at the nearest sizes."""
    # Each package has its own copy of these modules, so only text is compared across them.
    regions = [(op, RegionProgram.from_json(op.region["program"])) for op in ops]
    taken: dict[int, Sequence[int]] = {}
    for anchor, used in reader.groups.items():
        if anchor in taken or group not in (None, used):
            continue
        fitting = [
            (-len(instance.members), _distance(reader, op, instance), at, op, instance)
            for at, (op, program) in enumerate(regions)
            if op.tuned["world"] == used.size()
            for instance in matches(reader.graph, program, anchor, taken)
            if all(reader.groups.get(member, used) == used for member in instance.members)
            and _sizes_suit(reader, op, instance)
            and reader.graph.is_convex(instance.members, taken)
        ]
        if fitting:
            *_, op, instance = min(fitting, key=lambda each: each[:3])
            taken |= dict.fromkeys(instance.members, instance.members)
            yield op, instance
        else:
            _log.info("no export matches at %s", reader.holders[anchor].handle.args[0])


def _sizes_suit(reader: FxReader, op: ExportedOp, instance: RegionInstance) -> bool:
    if (program := instance.program).parts:  # a gap is a difference, which no symbol stands for
        sizes = [
            instance.sizes[d] for run in (program.flat_buffer.axes, *program.runs()) for d in run
        ]
        if any(reader.sizes.example(size) != size for size in sizes):
            return False
    named: dict[str, int] = {}
    rules = zip(op.region["names"], op.region["multiples"], instance.sizes, strict=True)
    return all(
        named.setdefault(name, size) == size and reader.sizes.is_always_multiple(size, multiple)
        for name, multiple, size in rules
    )


def _distance(reader: FxReader, op: ExportedOp, instance: RegionInstance) -> float:
    """Ranks may compile at different token counts, and must choose alike: only widths count."""
    return sum(
        abs(math.log(size / op.tuned[name]))
        for name, size in zip(op.region["names"], instance.sizes, strict=True)
        if name in op.tuned and name != "tokens" and reader.sizes.example(size) == size
    )


def _call(graph: Any, reader: FxReader, op: ExportedOp, instance: RegionInstance) -> dict[Any, Any]:
    """Adds the op, and returns the nodes that take the place of the region's outputs."""
    call, program = graph.call_function, instance.program

    def sized(shape: Sequence[int]) -> list[Any]:
        return list(map(reader.sizes.node, shape))

    def is_shaped(value: int, ref: TensorRef) -> bool:
        """An eager graph would pay for a needless view in every call."""
        return not _is_permuted(ref) and list(ref.shape) == (instance.shape(value) or [1])

    def as_buffer(value: int) -> Any:
        ref = reader.holders[instance.nodes[value]]
        if is_shaped(value, ref):
            return ref.handle
        tensor = (
            call(_aten.permute.default, (ref.handle, ref.order))
            if _is_permuted(ref)
            else ref.handle
        )
        return call(_aten.reshape.default, (tensor, sized(instance.shape(value) or [1])))

    def as_tensor(buffer: Any, value: int, ref: TensorRef) -> Any:
        if is_shaped(value, ref):
            return buffer
        order = ref.order if _is_permuted(ref) else range(len(ref.shape))
        tensor = call(_aten.view.default, (buffer, sized([ref.shape[dim] for dim in order])))
        inverse = [order.index(dim) for dim in range(len(order))]
        return call(_aten.permute.default, (tensor, inverse)) if _is_permuted(ref) else tensor

    first = next(at for at in instance.members if at in reader.groups)
    with graph.inserting_before(reader.holders[first].handle):
        values = {name: as_buffer(at) for at, name in enumerate(op.region["inputs"])}
        sizes = dict(zip(op.region["names"], instance.sizes, strict=True))
        given = sized([sizes[name] for name in op.given])
        arguments = (*(values[name] for name in op.inputs), *given, reader.groups[first].group_name)
        result, new_values = call(op.without_autograd, arguments), {}
        for name, value in zip(op.region["outputs"], program.outputs, strict=True):
            if (ref := reader.holders.get(instance.nodes[value])) and ref.handle:
                is_only = len(op.outputs) == 1
                buffer = (
                    result if is_only else call(operator.getitem, (result, op.outputs.index(name)))
                )
                new_values[ref.handle] = as_tensor(buffer, value, ref)
    return new_values


def _is_permuted(ref: TensorRef) -> bool:
    order = [dim for dim in ref.order if ref.shape[dim] > 1]
    return order != sorted(order)


def _forget_overwritten(graph: Any) -> None:
    """A collective in place becomes a copy over its input, which would keep that input needed."""
    for node in graph.find_nodes(op="call_function", target=_aten.copy.default):
        source = node.args[1]
        ours, theirs = node.meta.get("val"), source.meta.get("val")
        if ours is None or theirs is None or _layout(ours) != _layout(theirs):
            continue
        if "wait_tensor" in str(source.target) and len(source.users) == 1:
            node.replace_all_uses_with(source)
            graph.erase_node(node)
        else:
            node.target, node.args, node.kwargs = _aten.clone.default, (source,), {}


def _layout(tensor: Any) -> str:
    """As text, since comparing symbolic sizes would add guards."""
    return str(
        (tensor.shape, tensor.stride(), tensor.storage_offset(), tensor.dtype, tensor.device)
    )


def _with_descendants(graph: Any, nodes: set[Any]) -> list[Any]:
    """Those that can go if nothing uses them."""
    found = set(nodes) | {node.args[0] for node in nodes if node.target is operator.getitem}
    for node in graph.nodes:
        is_pure = node.target is operator.getitem or str(node.target).startswith("aten.")
        if is_pure and not node.is_impure() and found.intersection(node.all_input_nodes):
            found.add(node)
    return [node for node in graph.nodes if node in found]


def _erase_unused(graph: Any, doomed: Sequence[Any], reader: FxReader) -> None:
    for node in reversed(doomed):
        size = node.meta.get("val") if node.target is _aten.sym_size.int else None
        if isinstance(size, torch.SymInt) and node.users and (known := reader.sizes.exact(size)):
            with graph.inserting_before(node):
                new = graph.call_function(operator.pos, (reader.sizes.node(known),))
            node.replace_all_uses_with(new)
    for node in reversed(doomed):
        if not node.users:
            graph.erase_node(node)


def _in_order(graph: Any) -> Any:
    """A copy with each node after its inputs, and else in the old order. None if there is none."""
    nodes = list(graph.nodes)
    place = {node: at for at, node in enumerate(nodes)}
    missing = {node: len(node.all_input_nodes) for node in nodes}
    ready = [place[node] for node in nodes if not missing[node]]
    ordered, copies = torch.fx.Graph(), dict[Any, Any]()
    while ready:
        node = nodes[heapq.heappop(ready)]
        copies[node] = ordered.node_copy(node, copies.__getitem__)
        for user in node.users:
            missing[user] -= 1
            if not missing[user]:
                heapq.heappush(ready, place[user])
    return ordered if len(copies) == len(nodes) else None
