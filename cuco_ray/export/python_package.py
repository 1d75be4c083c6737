"""The part of an export that pip installs: the step as a PyTorch custom op."""

import ast
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cuco_ray.export import codegen
from cuco_ray.workload import Role, Workload

# Copied, never imported: it needs torch.
_RUNTIME = Path(__file__).parents[1] / "torch" / "runtime"
_REGION = "PYTORCH_REGION"


def package_files(workload: Workload, name: str) -> dict[str, str]:
    """All but the templates."""
    files = {f"_runtime/{p.name}": p.read_text("utf-8") for p in sorted(_RUNTIME.glob("*.py"))}
    files["spec.json"] = json.dumps(op_spec(workload, name), indent=1) + "\n"
    return {f"python/cuco_{name}/{path}": text for path, text in files.items()}


def op_spec(workload: Workload, name: str) -> dict[str, Any]:
    buffers = [buffer for buffer in workload.buffers if buffer.role is not Role.SCRATCH]
    dims = list(codegen.own_dims(workload.dims))
    given, solved = _solve(workload, dims)
    extents = " ".join(extent for buffer in buffers for extent in buffer.shape)
    return {
        "name": name,
        "dims": dims,
        "tuned": dict(workload.dims),
        "given": given,
        "solved": solved,
        "counts_nodes": bool(re.search(r"\b(nodes|ranks_per_node)\b", extents)),
        "inputs": [buffer.name for buffer in buffers if buffer.is_read],
        "outputs": [buffer.name for buffer in buffers if buffer.is_result],
        "pointers": [b.name for b in sorted(buffers, key=lambda b: not b.is_lent)],  # as in api.h
        "buffers": {
            buffer.name: {
                "dtype": codegen.torch_type(buffer),
                "shape": [codegen.python(extent) for extent in buffer.shape],
                "declared": f"{buffer.dtype}[{', '.join(buffer.shape)}]",
            }
            for buffer in buffers
        },
        "region": _region(workload),
    }


def _solve(workload: Workload, dims: list[str]) -> tuple[list[str], dict[str, str]]:
    """The dims that a caller must give, and Python for the others, over the input tensors `t`."""
    equations = [
        (ast.parse(" ".join(extent.split()), mode="eval").body, f"t[{buffer.name!r}].shape[{axis}]")
        for buffer in workload.buffers
        if buffer.is_read
        for axis, extent in enumerate(buffer.shape)
    ]
    given: list[str] = []
    solved: dict[str, str] = {}
    while unknown := [dim for dim in dims if dim not in given and dim not in solved]:
        found = (
            solution
            for extent, size in equations
            for solution in _inverted(extent, size, set(unknown), workload.require)
        )
        if solution := next(found, None):
            solved[solution[0]] = solution[1]
        else:
            given.append(unknown[0])
    return given, solved


def _inverted(
    extent: ast.expr, size: str, unknown: set[str], require: tuple[str, ...]
) -> Iterator[tuple[str, str]]:
    """A quotient tells its dividend only if the workload requires that nothing remains."""
    if isinstance(extent, ast.Name) and extent.id in unknown:
        yield extent.id, size
    if not isinstance(extent, ast.BinOp):
        return
    for sought, other in ((extent.left, extent.right), (extent.right, extent.left)):
        if any(isinstance(node, ast.Name) and node.id in unknown for node in ast.walk(other)):
            continue
        known, is_left = codegen.python(ast.unparse(other)), sought is extent.left
        exact = ast.unparse(ast.BinOp(sought, ast.Mod(), other)).replace(" ", "") + "==0"
        rules = ["".join(part.split()) for rule in require for part in rule.split(" and ")]
        if isinstance(extent.op, ast.Add):
            yield from _inverted(sought, f"({size} - ({known}))", unknown, require)
        elif isinstance(extent.op, ast.Mult):
            yield from _inverted(sought, f"({size} // ({known}))", unknown, require)
        elif isinstance(extent.op, ast.Sub) and is_left:
            yield from _inverted(sought, f"({size} + ({known}))", unknown, require)
        elif isinstance(extent.op, ast.Div | ast.FloorDiv) and is_left and exact in rules:
            yield from _inverted(sought, f"({size} * ({known}))", unknown, require)


def _region(workload: Workload) -> Any:
    """What `cuco-ray import` left in reference.py, if the workload still has its buffers."""
    for node in ast.parse(workload.reference or "").body:
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == _REGION:
            region = ast.literal_eval(node.value)
            read = {buffer.name for buffer in workload.buffers if buffer.is_read}
            results = {buffer.name for buffer in workload.buffers if buffer.is_result}
            if (read, results) == (set(region["inputs"]), set(region["outputs"])):
                return region
    return None
