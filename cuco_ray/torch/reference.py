"""A plan's reference.py, and its comparison with what PyTorch computed."""

import base64
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cuco_ray.torch.host import TEMPLATES
from cuco_ray.torch.plan import HostPlan
from cuco_ray.torch.runtime.calls import FLOATS
from cuco_ray.torch.runtime.collectives import SCATTERING
from cuco_ray.torch.runtime.dataflow import COLLECTIVE, MATMUL, OWN, POINTWISE, REDUCE, STACK
from cuco_ray.torch.runtime.indexing import AxisMapping
from cuco_ray.torch.runtime.program import INPUT, PART, Value
from cuco_ray.workload.dtypes import DTYPES

Recorded = Sequence[Mapping[int, np.ndarray | None]]
"""For each rank, the program's inputs and outputs as PyTorch had them."""

_SAMPLE_ELEMENTS = 600_000  # in all; a workload's file may have 2 MB
_LEAST_SAMPLE_ROWS = 16
# Over a region's ops.
_ROUNDING = {"float64": 1e-13, "float32": 2e-5, "float16": 2**-9, "bfloat16": 2**-6}


def reference_source(plan: HostPlan, recorded: Recorded, keeps_samples: bool) -> str:
    program = plan.program
    lines = [f"{plan.names[at]} = {_computed(plan, at)}" for at in range(len(program.values))]
    results = ", ".join(f'"{plan.names[at]}": {_result(plan, at)}' for at in program.outputs)
    root = next((v.op.split()[-1] for v in program.values if _is_at_root_only(v)), None)
    only = f" if rank == {root} else {{}}" if root else ""
    lines.append(f"return [{{{results}}}{only} for rank in range(world)]")

    drawn = [at for at, value in enumerate(program.inputs) if value.dtype in FLOATS]
    draws, samples = {}, {}
    for at in drawn:
        name = plan.names[at]
        values = np.concatenate([rank[at] for rank in recorded if rank[at] is not None])
        shape = _shape(plan, program.values[at].axes) if program.values[at].axes else "(1,)"
        if keeps_samples:
            width = plan.dims[program.values[at].axes[-1]].size if program.values[at].axes else 1
            samples[name] = _sample(values, width, _SAMPLE_ELEMENTS // len(drawn))
            draws[name] = f'sampled(xp, rng, "{name}", {shape})'
        else:
            draws[name] = _draw(plan, at, values, shape)
    sizes = {"world": 'dims["world"]'} | {
        dim.variable: f'dims["{dim.name}"]' + " // world" * dim.is_sharded
        for dim in plan.dims
        if dim.is_free
    }
    sizes |= {dim.name: dim.formula.replace("/", "//") for dim in plan.dims if dim.formula}
    region = {
        "program": program.as_json(),
        "names": [dim.name for dim in plan.dims],
        "multiples": [dim.multiple for dim in plan.dims],
        "inputs": [plan.names[at] for at in range(len(program.inputs))],
        "outputs": [plan.names[at] for at in program.outputs],
    }
    return TEMPLATES.get_template("reference.py.jinja").render(
        words=set(re.findall(r"\w+", " ".join(lines))),
        sizes=[f"{name} = {size}" for name, size in sizes.items()],
        lines=lines,
        draws=draws,
        samples=samples,
        region=repr(region),
    )


def disagreement(plan: HostPlan, source: str, recorded: Recorded, dims: Mapping[str, int]) -> str:
    """Empty if the reference gives PyTorch's outputs from PyTorch's inputs."""
    program, module = plan.program, _loaded(source)

    def given(at: int, values: np.ndarray | None) -> np.ndarray:
        shape = [plan.dims[dim].size for dim in program.values[at].axes] or [1]
        return np.zeros(shape, np.float32) if values is None else values.reshape(shape)

    inputs = range(len(program.inputs))
    with np.errstate(all="ignore"):
        results = module["reference"](
            np, [{plan.names[at]: given(at, rank[at]) for at in inputs} for rank in recorded], dims
        )
    tolerance = max(_ROUNDING.get(value.dtype, 0) for value in program.values)
    for rank, (ours, theirs) in enumerate(zip(results, recorded, strict=True)):
        for at in program.outputs:
            if (name := plan.names[at]) not in ours:
                continue
            error = _relative_error(ours[name].ravel(), given(at, theirs[at]).ravel(), plan, at)
            if not error <= tolerance:
                return (
                    f"its translation is off from PyTorch by {error:.2g} in {name} on rank {rank}"
                )
    return ""


def has_faint_input(plan: HostPlan, source: str, world: int) -> bool:
    """Whether the peers' values of an input change rank 0's outputs, but by no more than rounding.

    The judge could not tell such a step from one that leaves a transfer out, and would refuse it.
    """
    program, module = plan.program, _loaded(source)
    if "make_inputs" not in module or any(value.dtype not in FLOATS for value in program.inputs):
        return False
    dims = {
        d.name: min(d.size, 16) * (world if d.is_sharded else 1) for d in plan.dims if d.is_free
    }
    dims["world"], rng = world, np.random.default_rng(0)
    first, second = (module["make_inputs"](np, rng, dims) for _ in range(2))
    with np.errstate(all="ignore"):
        before = module["reference"](np, first, dims)[0]
        for name in first[0]:
            peers = [old | {name: new[name]} for old, new in zip(first, second, strict=True)]
            after = module["reference"](np, [first[0], *peers[1:]], dims)[0]
            changes = [
                np.linalg.norm(after[out] - before[out])
                / (np.linalg.norm(before[out]) * _ROUNDING[program.values[at].dtype])
                for at in program.outputs
                if (out := plan.names[at]) in before
            ]
            if any(0 < change < 1 for change in changes):
                return True
    return False


def _loaded(source: str) -> dict[str, Any]:
    module: dict[str, Any] = {}
    exec(compile(source, "reference.py", "exec"), module)
    return module


def _relative_error(ours: np.ndarray, theirs: np.ndarray, plan: HostPlan, at: int) -> float:
    if (dtype := plan.values[at].dtype) not in _ROUNDING:
        return float(not np.array_equal(ours, theirs, equal_nan="float" in dtype))
    with np.errstate(all="ignore"):
        ours = ours.astype(DTYPES[dtype].numpy).astype(np.float64)  # so that both overflow alike
    finite = np.isfinite(theirs)
    if not np.array_equal(finite, np.isfinite(ours)):
        return np.inf
    difference = np.linalg.norm(ours[finite] - theirs[finite])
    return float(difference and difference / max(float(np.linalg.norm(ours[finite])), 1e-300))


def _is_at_root_only(value: Value) -> bool:
    return value.kind == COLLECTIVE and value.op.split()[0] in ("reduce", "gather")


def _result(plan: HostPlan, at: int) -> str:
    return f"{plan.names[at]}[rank]" + ("" if plan.values[at].axes else ".reshape(1)")


def _shape(plan: HostPlan, dims: Sequence[int]) -> str:
    return f"({', '.join(plan.dims[dim].variable for dim in dims)}{',' * (len(dims) == 1)})"


def _computed(plan: HostPlan, at: int) -> str:
    value = plan.program.values[at]
    if value.kind == INPUT:
        scalar = "" if value.axes else ".reshape(())"
        return f'[given["{plan.names[at]}"]{scalar} for given in inputs]'
    if value.kind == COLLECTIVE:
        return _collective(plan, value)
    every = tuple(range(len(value.loop)))
    if value.kind == MATMUL:
        a, b = _matrices(plan, value, 0, (1, 3)), _matrices(plan, value, 1, (3, 2))
        is_shaped = [len(group) for group in value.groups[:3]] == [0, 1, 1]
        text = f"xp.matmul({a}, {b})" + f".reshape({_shape(plan, value.axes)})" * (not is_shaped)
    elif value.kind == PART:
        flat = f"{plan.names[value.operands[0].value]}[rank].reshape(-1)[{plan.start(at)} :]"
        text = f"{flat}[: {plan.product(value.axes)}].reshape({_shape(plan, value.axes)})"
    elif value.kind == REDUCE:
        text = f"xp.{value.op}({_operand(plan, value, 0, every)}, axis={value.slots(1)})"
    elif value.kind == STACK and value.op == OWN:
        piece = _operand(plan, value, 0, value.slots(2))
        zeros = f"xp.zeros_like({piece})"
        text = f"xp.stack([{piece} if peer == rank else {zeros} for peer in range(world)])"
    elif value.kind == STACK:
        pieces = (_operand(plan, value, at, value.slots(0, 2)) for at in range(len(value.operands)))
        text = f"xp.stack([{', '.join(pieces)}], axis={len(value.groups[0])})"
    elif value.kind == POINTWISE:
        reached = {slot for operand in value.operands for slot in operand.index}
        spread = not reached.issuperset(every)
        terms = [_operand(plan, value, at, every, spread) for at in range(len(value.operands))]
        text = re.sub(r"\b(erf|sigmoid|rsqrt)\(", r"\1(xp, ", value.op)
        text = re.sub(r"\b(exp|log|sqrt|tanh|sin|cos|where)\(", r"xp.\1(", text).format(*terms)
    else:
        text = _operand(plan, value, 0, every)
    return f"[{text} for rank in range(world)]"


def _matrices(plan: HostPlan, value: Value, side: int, groups: tuple[int, ...]) -> str:
    groups = (0, *groups) if value.groups[0] else groups
    text = _operand(plan, value, side, value.slots(*groups))
    if all(len(value.groups[group]) == 1 for group in groups):
        return text
    return f"{text}.reshape({', '.join(plan.product(value.groups[group]) for group in groups)})"


def _collective(plan: HostPlan, value: Value) -> str:
    name, *options = value.op.split()
    slots = tuple(range(len(value.loop)))
    if name in SCATTERING:
        slots = value.slots(1, 0)
    elif "gather" in name:
        slots = value.slots(1)
    sent = _operand(plan, value, 0, slots)

    def from_rank(rank: str) -> str:
        return sent.replace("[rank]", f"[{rank}]")

    share = "[rank]" if name in (*SCATTERING, "all_to_all") else ""
    stacked = f"xp.stack([{from_rank('peer')}{share} for peer in range(world)])"
    if name == "shift":
        text = from_rank(f"(rank - {options[0]}) % world")
    elif name in ("broadcast", "scatter"):
        text = from_rank(options[0]) + share
    elif "reduce" not in name:
        text = stacked
    elif "int" in value.dtype and options[0] not in ("min", "max"):
        text = f"{stacked}.{'prod' if options[0] == 'product' else 'sum'}(0, xp.{value.dtype})"
        text += " // world" * (options[0] == "avg")
    else:
        text = f"{stacked}.{ {'avg': 'mean', 'product': 'prod'}.get(options[0], options[0]) }(0)"
    if "[rank]" in text or "(rank" in text:
        return f"[{text} for rank in range(world)]"
    return f"[{text}] * world"


def _operand(
    plan: HostPlan, value: Value, side: int, slots: Sequence[int], spread: bool = True
) -> str:
    operand = value.operands[side]
    arranged, text = AxisMapping.of(operand, slots), f"{plan.names[operand.value]}[rank]"
    if any(digit is not None for digit in arranged.selection):
        text += f"[{', '.join(':' if d is None else str(d) for d in arranged.selection)}]"
    if list(arranged.order) != sorted(arranged.order):
        text += ".T" if len(arranged.order) == 2 else f".transpose{arranged.order}"
    if list(arranged.present) != sorted(arranged.present):
        text += f"[{', '.join(':' if kept else 'None' for kept in arranged.present)}]"
    if spread and not all(arranged.present):
        return f"xp.broadcast_to({text}, {_shape(plan, [value.loop[slot] for slot in slots])})"
    return text


def _draw(plan: HostPlan, at: int, values: np.ndarray, shape: str) -> str:
    """A root or a quotient may need its operand's sign. Products are kept near 1."""
    finite, drawn = values[np.isfinite(values)], f"rng.standard_normal({shape})"
    if finite.size and (finite.min() >= 0 or finite.max() < 0):
        drawn = "-" * bool(finite.max() < 0) + f"(0.25 + 1.5 * rng.random({shape}))"
    for value in plan.program.values:
        given = [o.value for o in value.operands if o.value < len(plan.program.inputs)]
        if value.kind == MATMUL and given[-1:] == [at]:
            return f"{drawn} / ({plan.product(value.groups[3])}) ** 0.5"
    return drawn


def _sample(values: np.ndarray, width: int, most: int) -> str:
    rows = np.nan_to_num(values, posinf=0, neginf=0).reshape(-1, width)
    width = min(width, most // min(len(rows), _LEAST_SAMPLE_ROWS))
    chosen = np.linspace(0, len(rows) - 1, min(len(rows), most // width)).astype(int)
    kept = rows[chosen, :width].astype(DTYPES["bfloat16"].numpy)
    text = base64.b64encode(kept.tobytes()).decode()
    return f'({width}, {bool(rows.min() < 0 < rows.max())}, "{text}")'
