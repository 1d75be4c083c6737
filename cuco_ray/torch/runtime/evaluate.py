"""A program in PyTorch's own ops: an exported op's CPU kernel, and the source of its gradient."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
import torch.distributed as dist

from .collectives import SCATTERING
from .dataflow import COLLECTIVE, MATMUL, OWN, POINTWISE, REDUCE, STACK
from .indexing import AxisMapping
from .program import PART, RegionProgram, Value

_FUNCTIONS = ("exp", "log", "sqrt", "rsqrt", "tanh", "sigmoid", "erf", "abs", "sin", "cos", "where")


def evaluate(
    program: RegionProgram, inputs: Sequence[Any], group: Any, given: Mapping[int, int]
) -> list[Any]:
    """Each tensor has one dimension for each of its value's axes. `given` has the other sizes."""
    sizes = {**given, program.world: group.size()}
    sizes |= {dim: size for dim, size in enumerate(program.fixed) if size}
    values = []
    for value, tensor in zip(program.inputs, inputs, strict=True):
        values.append(tensor if value.axes else tensor.reshape(()))
        sizes |= dict(zip(value.axes, values[-1].shape, strict=True))
    for value in program.values[len(inputs) :]:
        shape = [sizes[dim] for dim in value.axes]
        if value.kind == PART:
            start = sum(math.prod(sizes[dim] for dim in run) for run in program.runs(len(values)))
            result = values[value.operands[0].value].reshape(-1).narrow(0, start, math.prod(shape))
        else:
            result = _compute(value, values, [sizes[dim] for dim in value.loop], group)
        values.append(result.to(getattr(torch, value.dtype)).reshape(shape))
    return [torch.atleast_1d(values[at]) for at in program.outputs]


def _compute(value: Value, values: Sequence[Any], loop: Sequence[Any], group: Any) -> Any:
    def operand(side: int, *groups: int) -> Any:
        """With one dimension for each of these groups."""
        slots = value.slots(*groups)
        arranged = AxisMapping.of(value.operands[side], slots)
        tensor = values[value.operands[side].value]
        tensor = tensor[tuple(slice(None) if at is None else at for at in arranged.selection)]
        spread = tuple(slice(None) if kept else None for kept in arranged.present)
        tensor = tensor.permute(arranged.order)[spread].expand([loop[slot] for slot in slots])
        return tensor.reshape([math.prod(loop[s] for s in value.slots(g)) for g in groups])

    sides = range(len(value.operands))
    if value.kind == MATMUL:
        return torch.bmm(operand(0, 0, 1, 3), operand(1, 0, 3, 2))
    if value.kind == REDUCE:
        return getattr(operand(0, 0, 1).float(), value.op)(1)
    if value.kind == STACK and value.op == OWN:
        piece, rank = operand(0, 2), dist.get_rank(group)
        zeros = torch.zeros_like(piece)
        return torch.stack([piece if peer == rank else zeros for peer in range(group.size())])
    if value.kind == STACK:
        return torch.stack([operand(side, 0, 2) for side in sides], 1)
    if value.kind == POINTWISE:
        names = {name: getattr(torch, name) for name in _FUNCTIONS}
        names |= {f"a{side}": operand(side, 0).float() for side in sides}
        return eval(value.op.format(*(f"a{side}" for side in sides)), names)
    if value.kind != COLLECTIVE:
        return operand(0, 0)
    name = value.op.split()[0]
    groups = (1, 0) if name in SCATTERING else (1,) if "gather" in name else (0, 1)
    sent = operand(0, *groups[: len(value.groups)]).reshape(-1)
    return _Collective.apply(sent, value.op, group)


class _Collective(torch.autograd.Function):  # type: ignore[misc]
    """Its gradient is that of the sum of all ranks' losses."""

    @staticmethod
    def forward(ctx: Any, sent: Any, op: str, group: Any) -> Any:
        ctx.op, ctx.group = op, group
        return _communicate(sent, op, group)

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> Any:
        group, gradient = ctx.group, gradient.contiguous()
        match ctx.op.split():
            case ["all_gather"]:
                gradient = _communicate(gradient, "reduce_scatter sum", group)
            case ["reduce_scatter", "sum" | "avg" as how]:
                gradient = _communicate(gradient, "all_gather", group)
                gradient = gradient / group.size() if how == "avg" else gradient
            case ["all_reduce", "sum" | "avg"] | ["all_to_all"]:
                gradient = _communicate(gradient, ctx.op, group)
            case ["shift", distance]:
                gradient = _communicate(gradient, f"shift {-int(distance)}", group)
            case ["broadcast", root]:
                is_root = dist.get_rank(group) == int(root)
                gradient = _communicate(gradient, "all_reduce sum", group) * is_root
            case _:
                raise NotImplementedError(f"{ctx.op} has no gradient")
        return gradient, None, None


def _communicate(sent: Any, op: str, group: Any) -> Any:
    ops, (name, *options) = torch.ops._c10d_functional, op.split()
    rank, world, count, key = dist.get_rank(group), group.size(), sent.shape[0], group.group_name
    sent = sent.contiguous()
    if name == "reduce_scatter":
        result = ops.reduce_scatter_tensor(sent, options[0], world, key)
    elif "reduce" in name:
        result = ops.all_reduce(sent, options[0], key)
    elif "gather" in name:
        result = ops.all_gather_into_tensor(sent, world, key)
    elif name == "all_to_all":
        result = ops.all_to_all_single(
            sent, [count // world] * world, [count // world] * world, key
        )
    elif name == "shift":
        peers = ((rank - int(options[0])) % world, (rank + int(options[0])) % world)
        splits = [[count if at == peer else 0 for at in range(world)] for peer in peers]
        result = ops.all_to_all_single(sent, *splits, key)
    else:
        result = ops.broadcast(sent, int(options[0]), key)
    result = ops.wait_tensor(result)
    return result.view(world, -1)[rank] if name == "scatter" else result
