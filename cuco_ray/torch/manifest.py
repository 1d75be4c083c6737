"""A plan's workload.yaml."""

import textwrap
from collections.abc import Collection, Iterator, Mapping
from itertools import cycle

from cuco_ray.torch.host import TEMPLATES
from cuco_ray.torch.plan import TOKENS, Dim, HostPlan
from cuco_ray.torch.runtime.dataflow import COLLECTIVE
from cuco_ray.torch.runtime.program import INPUT

_RAGGED = {TOKENS: 37, "elements": 517, "hidden": 9}  # in units of the dimension's multiple
_OTHER_RAGGED = (5, 3, 7)
_SAME_EVERYWHERE = ("all_reduce", "all_gather", "broadcast")


def recorded_dims(plan: HostPlan, world: int) -> dict[str, int]:
    return {d.name: d.size * (world if d.is_sharded else 1) for d in plan.dims if d.is_free}


def manifest_source(
    plan: HostPlan,
    name: str,
    summary: str,
    world: int,
    dims: Mapping[str, int],
    weights: Collection[int],
) -> str:
    free, others = [dim for dim in plan.dims if dim.is_free], cycle(_OTHER_RAGGED)
    ragged = {dim.name: _size(dim, _RAGGED.get(dim.name) or next(others)) for dim in free}
    return TEMPLATES.get_template("workload.yaml.jinja").render(
        summary=textwrap.wrap(summary, 98),
        name=name,
        dims=_inline(dims),
        require=dict.fromkeys(_requirements(plan, world)),
        check_dims=dict.fromkeys([_inline({d.name: _size(d, 1) for d in free}), _inline(ragged)]),
        buffers={plan.names[at]: _inline(_buffer(plan, at, weights)) for at in plan.buffers},
    )


def _size(dim: Dim, units: int) -> str:
    size = units if dim.name == TOKENS else min(units * dim.multiple, dim.size)
    return f"{size} * world".removeprefix("1 * ") if dim.is_sharded else str(size)


def _requirements(plan: HostPlan, world: int) -> Iterator[str]:
    program = plan.program
    named = [word for v in program.values if v.kind == COLLECTIVE for word in v.op.split()]
    if program.world >= 0 and program.fixed[program.world]:
        yield f"world == {world}"
    else:
        yield f"world > {max([1, *(int(word) for word in named if word.isdigit())])}"
    for dim in plan.dims:
        if dim.is_free:
            yield f"{dim.name} > 0"
        if dim.is_sharded or dim.multiple > 1:
            yield f"{dim.name} % {'world' if dim.is_sharded else dim.multiple} == 0"


def _buffer(plan: HostPlan, at: int, weights: Collection[int]) -> dict[str, str]:
    value, is_sent = plan.values[at], at in plan.communicated
    role = "output" if at in plan.program.outputs else "scratch"
    if value.kind == INPUT:
        role = "weight" if at in weights and not is_sent else "input"
    shape = ", ".join(plan.dims[dim].extent for dim in value.axes) or "1"
    keys = {"role": role, "dtype": value.dtype, "shape": f"[{shape}]"}
    if role in ("input", "output") and not is_sent:  # an export then works on PyTorch's own tensor
        keys["symmetric"] = "false"
    if role == "output" and value.kind == COLLECTIVE and value.op.split()[0] in _SAME_EVERYWHERE:
        keys["replicated"] = "true"
    return keys


def _inline(mapping: Mapping[str, object]) -> str:
    return "{" + ", ".join(f"{key}: {value}" for key, value in mapping.items()) + "}"
