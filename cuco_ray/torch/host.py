"""A plan's host.cu."""

import re
import textwrap
from pathlib import Path

from cuco_ray.source import nccl
from cuco_ray.torch.kernels import cpp_type, kernel
from cuco_ray.torch.plan import VECTOR, HostPlan
from cuco_ray.torch.runtime.dataflow import COLLECTIVE, MATMUL
from cuco_ray.torch.runtime.program import PART
from cuco_ray.util.templating import text_templates
from cuco_ray.workload.dtypes import DTYPES

TEMPLATES = text_templates(Path(__file__).parent / "templates")
TEMPLATES.keep_trailing_newline = True

_WIDTH = 100
_NCCL_TYPES = {"float8_e4m3fn": "ncclFloat8e4m3", "float8_e5m2": "ncclFloat8e5m2"}
_AS_ONE_CALL = ("all_reduce", "reduce_scatter", "all_gather", "all_to_all", "broadcast", "reduce")
_NCCL_CALLS = {method: name for name, method in nccl.METHODS.items() if method in _AS_ONE_CALL}


def host_source(plan: HostPlan, summary: str) -> str:
    kernels, statements = [], []
    for step in plan.steps:
        kind = plan.values[step[0]].kind
        if kind == MATMUL:
            statements.append(_gemm(plan, step[0]))
        elif kind == COLLECTIVE:
            statements += _collective(plan, step[0])
        elif kind == PART:
            whole = plan.names[plan.values[step[0]].operands[0].value]
            start = f"{whole} + {plan.start(step[0])}".removesuffix(" + 0")
            statements.append(f"auto* {plan.names[step[0]]} = {start};")
        else:
            written = kernel(plan, step)
            kernels.append(written.definition)
            statements.append(written.launch)
    lengths = {dim.name: dim.formula for dim in plan.dims if dim.formula}
    words = set(re.findall(r"\w+", " ".join([*kernels, *statements, *lengths.values()])))
    sizes = {
        dim.variable: f'r.dim("{dim.name}")' + " / r.world" * dim.is_sharded
        if dim.is_free
        else "r.world"
        for dim in plan.dims
        if dim.variable in words and not dim.name.isdigit() and not dim.formula
    }
    text = TEMPLATES.get_template("host.cu.jinja").render(
        summary=textwrap.wrap(summary, _WIDTH - 3),
        words=words,
        vector=VECTOR,
        kernels=kernels,
        sizes=sizes | lengths,
        buffers={plan.names[at]: cpp_type(plan.values[at].dtype) for at in plan.buffers},
        statements=statements,
    )
    return "".join(f"{_wrapped(line)}\n" for line in text.splitlines())


def _gemm(plan: HostPlan, at: int) -> str:
    value = plan.values[at]
    batch, m, n, k = (f"int({plan.product(group)})" for group in value.groups)
    (a, b), c = (plan.names[operand.value] for operand in value.operands), plan.names[at]
    is_batched = bool(value.groups[0])
    a_by_rows, b_by_rows = (
        operand.index in (value.slots(0, own, 3), value.slots(own, 3))
        for own, operand in enumerate(value.operands, 1)
    )
    if value.dtype == "bfloat16" and a_by_rows and b_by_rows and not is_batched:
        return f"cuco::cublas_gemm(r, {{{a}, {b}, {c}, {m}, {n}, {k}}});"

    def matrix(name: str, leading: str, index: tuple[int, ...], *groups: int) -> str:
        described = f"{name}, {DTYPES[value.dtype].cuda}, {leading}"
        stride = plan.product(dim for group in groups for dim in value.groups[group])
        return f"{described}, {stride if 0 in index else 0}" if is_batched else described

    # cuBLAS is column-major, so it computes the transpose, from b and then a.
    arguments = [
        "r.cublas()",
        "CUBLAS_OP_T" if b_by_rows else "CUBLAS_OP_N",
        "CUBLAS_OP_N" if a_by_rows else "CUBLAS_OP_T",
        *(n, m, k, "&one"),
        matrix(b, k if b_by_rows else n, value.operands[1].index, 2, 3),
        matrix(a, k if a_by_rows else m, value.operands[0].index, 1, 3),
        "&zero",
        matrix(c, n, (0,), 1, 2),
        *([batch] if is_batched else []),
        *("CUBLAS_COMPUTE_32F", "CUBLAS_GEMM_DEFAULT"),
    ]
    function = "cublasGemmStridedBatchedEx" if is_batched else "cublasGemmEx"
    return f"check({function}({', '.join(arguments)}));"


def _collective(plan: HostPlan, at: int) -> list[str]:
    value = plan.values[at]
    name, *options = value.op.split()
    sent, received = plan.names[value.operands[0].value], plan.names[at]
    count = plan.product(value.groups[0 if value.summed else -1])
    typed = f"{count}, {_NCCL_TYPES.get(value.dtype, f'nccl{value.dtype.capitalize()}')}"
    if name in _NCCL_CALLS:
        spelt = [o if o.isdigit() else f"nccl{o[:4].capitalize()}" for o in options]
        arguments = ", ".join([sent, received, typed, *spelt])
        return [f"{_NCCL_CALLS[name]}({arguments}, r.comm, r.stream);"]

    def call(function: str, pointer: str, peer: str) -> str:
        return f"{function}({pointer}, {typed}, {peer}, r.comm, r.stream);"

    (number,) = options
    each_peer = f"for (int peer = 0; r.rank == {number} && peer < r.world; ++peer) {{"
    if name == "shift":
        calls = [
            call("ncclSend", sent, f"(r.rank + {number}) % r.world"),
            call("ncclRecv", received, f"(r.rank + r.world - {number}) % r.world"),
        ]
    elif name == "gather":
        receive = call("ncclRecv", f"{received} + peer * {count}", "peer")
        calls = [call("ncclSend", sent, number), each_peer, f"  {receive}", "}"]
    else:
        send = call("ncclSend", f"{sent} + peer * {count}", "peer")
        calls = [each_peer, f"  {send}", "}", call("ncclRecv", received, number)]
    return ["ncclGroupStart();", *calls, "ncclGroupEnd();"]


def _wrapped(line: str) -> str:
    """Broken after commas, but not within a launch's brackets."""
    indent = " " * (len(line) - len(line.lstrip()) + 4)
    first, *rest = re.split(r", (?!kThreads, 0|0, r.stream>|r.stream>)", line)
    lines = [first]
    for piece in rest:
        if len(lines[-1]) + len(piece) + 3 > _WIDTH and not line.startswith("//"):
            lines[-1] += ","
            lines.append(indent + piece)
        else:
            lines[-1] += f", {piece}"
    return "\n".join(lines)
