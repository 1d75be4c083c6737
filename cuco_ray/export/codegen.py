"""A workload's names, types and sizes, as C++ and Python spell them."""

import ast
import re
from functools import reduce
from itertools import pairwise

from cuco_ray.workload import Buffer, Dims
from cuco_ray.workload.dtypes import DTYPES, ITEM_BYTES

_FROM_TOPOLOGY = ("world", "nodes", "ranks_per_node")
_RESERVED = re.compile(
    "alignas|alignof|asm|auto|bool|case|catch|char|class|const|default|delete|do|double|enum|errno"
    "|explicit|export|extern|false|float|friend|goto|inline|int|linux|long|namespace|new|operator"
    "|private|protected|public|register|restrict|short|signed|sizeof|static|struct|switch|template"
    "|this|throw|true|typedef|typename|union|unix|unsigned|using|virtual|void|volatile|xor"
    "|and|break|continue|else|for|if|not|or|return|try|while|Bytes"
)
_FUNCTIONS: dict[type[ast.AST], str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "div",
    ast.FloorDiv: "div",
    ast.Mod: "mod",
    ast.Pow: "pow",
    ast.LShift: "shl",
    ast.RShift: "shr",
}
_OPERATORS: dict[type[ast.AST], str] = {
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.And: "&&",
    ast.Or: "||",
    ast.Not: "!",
    ast.USub: "-",
    ast.UAdd: "+",
}
# The relative error that an example accepts.
_TOLERANCES = {
    "float64": 1e-10,
    "float32": 1e-4,
    "float16": 4e-3,
    "bfloat16": 2e-2,
    "float8_e4m3": 0.125,
    "float8_e5m2": 0.25,
}


def identifier(name: str) -> str:
    word = re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_").lower()
    is_taken = word in ("", "all", "clean", "help", "install", "test", "nccl", "cuco", "session")
    is_taken |= word == "size" or word[:1].isdigit() or bool(_RESERVED.fullmatch(word))
    return f"step_{word}".rstrip("_") if is_taken else word


def member(name: str) -> str:
    return f"{name}_" if _RESERVED.fullmatch(name) else name


def own_dims(dims: Dims) -> dict[str, int]:
    """Those that a caller gives."""
    return {name: size for name, size in dims.items() if name not in _FROM_TOPOLOGY}


def cpp_type(buffer: Buffer) -> str:
    return DTYPES[buffer.dtype].cpp


def torch_type(buffer: Buffer) -> str:
    return DTYPES[buffer.dtype].torch


def tolerance(buffer: Buffer, lossy: bool = False) -> float:
    """An exact float is still held against a wider one, so it keeps its rounding."""
    if buffer.dtype not in _TOLERANCES:
        return 0
    rounded_to = (buffer.dtype, "float8_e4m3") if lossy and buffer.allow_lossy else (buffer.dtype,)
    return max(buffer.tolerance or 0, *(_TOLERANCES[dtype] for dtype in rounded_to))


def cpp_bytes(buffer: Buffer) -> str:
    extents = (f"size::extent({cpp(extent)})" for extent in buffer.shape)
    return reduce(lambda a, b: f"size::mul({a}, {b})", extents, str(ITEM_BYTES[buffer.dtype]))


def cpp(expression: str) -> str:
    """With runtime/size.h, and a cuco::Rank called r."""
    return _cpp(_parsed(expression))


def python(expression: str) -> str:
    """With cdiv(), and a dict called d."""
    return ast.unparse(_Integers().visit(_parsed(expression)))


def _parsed(expression: str) -> ast.expr:
    return ast.parse(" ".join(expression.split()), mode="eval").body


def _cpp(node: ast.expr) -> str:
    match node:
        case ast.Constant(int(number) | float(number)):
            return str(int(number))
        case ast.Name(name):
            return f'r.dim("{name}")'
        case ast.BinOp(left, op, right):
            return f"size::{_FUNCTIONS[type(op)]}({_cpp(left)}, {_cpp(right)})"
        case ast.Call(ast.Name("cdiv" | "min" | "max" as name), [left, right]):
            return f"size::{name}({_cpp(left)}, {_cpp(right)})"
        case ast.UnaryOp(op, operand):
            return f"({_OPERATORS[type(op)]}{_cpp(operand)})"
        case ast.BoolOp(op, operands):
            return "(" + f" {_OPERATORS[type(op)]} ".join(map(_cpp, operands)) + ")"
        case ast.Compare(first, ops, rest):
            pairs = zip(ops, pairwise(map(_cpp, [first, *rest])), strict=True)
            return (
                "(" + " && ".join(f"{a} {_OPERATORS[type(op)]} {b}" for op, (a, b) in pairs) + ")"
            )
        case ast.IfExp(test, then, otherwise):
            return f"({_cpp(test)} ? {_cpp(then)} : {_cpp(otherwise)})"
    raise ValueError(f"'{ast.unparse(node)}' is not an integer expression")


class _Integers(ast.NodeTransformer):
    def visit_Div(self, _: ast.Div) -> ast.AST:
        return ast.FloorDiv()

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        return ast.Constant(int(node.value)) if isinstance(node.value, float) else node

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Subscript(ast.Name("d"), ast.Constant(node.id))

    def visit_Call(self, node: ast.Call) -> ast.AST:
        return ast.Call(node.func, list(map(self.visit, node.args)), [])

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        truth = ast.Call(
            ast.Name("bool"), [ast.BoolOp(node.op, [*map(self.visit, node.values)])], []
        )
        return ast.Call(ast.Name("int"), [truth], [])
