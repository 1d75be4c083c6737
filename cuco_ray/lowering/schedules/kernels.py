"""The user's kernels in a schedule: how each can be cut, and the code that gives its footprint."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum

from tree_sitter import Node

from cuco_ray.ir import Access, KernelFootprint
from cuco_ray.lowering.host import mentions_in
from cuco_ray.source.query import Edit, launch_of, name_of, names_in, parts, squeezed
from cuco_ray.source.syntax import find_all, text_of, walk
from cuco_ray.source.unit import Function, TranslationUnit

_INDICES = {"blockIdx", "gridDim"}
_READERS_OF_INDICES = {"this_grid", "grid_group", "group_index", "this_block", "this_cluster"}
_NUMBER = re.compile(
    r"(const |unsigned |signed |long |short |std::|cuco::)*"
    r"(unsigned|int|long|short|char|bool|float|double|size_t|ptrdiff_t|u?int\d+_t|dim3"
    r"|(__)?half|(__)?nv_bfloat16|bf16)\b.*"
)


class SplitMethod(StrEnum):
    """As in cuco/overlap/schedule/kernel_op.cuh."""

    RENUMBERED = "renumbered"
    SKIPPING = "skipping"
    WHOLE = "whole"
    AFTER_SUM = "after_sum"


_OPENINGS = {
    SplitMethod.RENUMBERED: ("cuco::Blocks {}", "CUCO_RENUMBER_BLOCKS({})"),
    SplitMethod.SKIPPING: ("cuco::Blocks {}", "CUCO_SKIP_OTHER_BLOCKS({})"),
    # A plain parameter would take more registers than a block of 1024 threads may have.
    SplitMethod.AFTER_SUM: ("const __grid_constant__ cuco::OneShotSum {}", "{}.run()"),
}
_RESTRICT = re.compile(rb"\s*\b__restrict(__)?\b")
_READS_AS_CONSTANT = re.compile(r"\b__ldg\b|\.nc\b|#\s*define\b.*\b__restrict")


@dataclass(frozen=True)
class KernelParameter:
    name: str
    declaration: str

    @property
    def is_pointer(self) -> bool:
        return self.declaration.count("*") + self.declaration.count("[") == 1

    @property
    def type(self) -> str:
        without_default = self.declaration.partition("=")[0]
        return re.sub(rf"\b({self.name}|const|__grid_constant__)\b", "", without_default).strip()


def parameters_of(kernel: Function) -> list[KernelParameter]:
    declarator = next(find_all(kernel.node, "function_declarator"), None)
    listed = parts(declarator.child_by_field_name("parameters")) if declarator else []
    return [
        KernelParameter(name_of(node.child_by_field_name("declarator")), squeezed(node))
        for node in listed
        if squeezed(node) != "void"
    ]


def obstacle(program: TranslationUnit, name: str) -> str | None:
    """Why the kernel cannot be given another parameter."""
    if not any(function.is_kernel for function in program.functions.get(name, [])):
        return "its source is not among the workload's files"
    if not all(function.is_kernel for function in program.functions[name]):
        return "a function has the same name"
    for _, node, word in mentions_in(program):
        if word == name and node.type != "preproc_arg" and not _is_plain_use(node):
            return "it is used other than by launching it by name"
    return None


def _is_plain_use(node: Node) -> bool:
    wrappers = (
        "template_function",
        "qualified_identifier",
        "pointer_expression",
        "cast_expression",
    )
    while node.parent is not None and node.parent.type in wrappers:
        node = node.parent
    parent = node.parent
    if parent is None or parent.type == "function_declarator":
        return True
    if parent.type == "argument_list":
        return name_of(parent.parent).startswith(("cudaFunc", "cudaOccupancy"))
    return parent.type == "call_expression" and launch_of(parent) is not None


def cutting_of(program: TranslationUnit, name: str) -> SplitMethod:
    """Renumbering reaches only the kernel's own text."""
    kernels = program.functions[name]
    nested = ("lambda_expression", "struct_specifier", "qualified_identifier", "gnu_asm_expression")
    for node in (node for kernel in kernels for node in walk(kernel.body)):
        if node.type in nested and (names_in(node) & _INDICES or "ctaid" in text_of(node)):
            return SplitMethod.SKIPPING
    # A method or an operator may be called without being named, so every helper counts.
    helpers = (f for f in program.every_function if not f.is_kernel)
    if any(names_in(helper.body) & _INDICES for helper in helpers):
        return SplitMethod.SKIPPING
    texts = " ".join(program.texts.values())
    reads = set(re.findall(r"\w+", texts)) & _READERS_OF_INDICES
    return SplitMethod.SKIPPING if reads else SplitMethod.RENUMBERED


def can_follow_a_sum(program: TranslationUnit, name: str) -> bool:
    """A load through the read-only cache need not see what the kernel itself has stored."""
    bodies = b"".join(kernel.body.text or b"" for kernel in program.functions[name])
    return not (
        _RESTRICT.search(bodies) or any(map(_READS_AS_CONSTANT.search, program.texts.values()))
    )


def with_blocks(
    program: TranslationUnit, name: str, cutting: SplitMethod, blocks: str
) -> Iterator[tuple[str, Edit]]:
    """Gives each declaration of the kernel its first parameter, and its body its first line."""
    first, line = (each.format(blocks) for each in _OPENINGS[cutting])
    for file, root in program.trees.items():
        for declarator in find_all(root, "function_declarator"):
            listed = declarator.child_by_field_name("parameters")
            if name_of(declarator) != name or listed is None:
                continue
            at = listed.start_byte + 1
            if [squeezed(node) for node in parts(listed)] in ([], ["void"]):
                yield file, (at, listed.end_byte - 1, first)
            else:
                yield file, (at, at, f"{first}, ")
            if cutting is SplitMethod.AFTER_SUM:  # it now writes what it goes on to read
                for found in _RESTRICT.finditer(listed.text or b""):
                    yield (
                        file,
                        (listed.start_byte + found.start(), listed.start_byte + found.end(), ""),
                    )
    for kernel in program.functions[name]:
        at = kernel.body.start_byte + 1
        yield kernel.file, (at, at, f"\n  {line};")


def declared_footprint(program: TranslationUnit, name: str, arity: int) -> KernelFootprint:
    """With no recording: anywhere in what its pointers point to, if that is all it can reach."""
    kernels = program.functions.get(name, [])
    has_globals = any(
        "__device__" in text_of(node).partition("(")[0]
        and "(" not in text_of(node).partition("=")[0]
        for root in program.trees.values()
        for node in find_all(root, "declaration")
    )
    if len(kernels) != 1 or has_globals or len(parameters := parameters_of(kernels[0])) != arity:
        return KernelFootprint()
    accesses = []
    for index, parameter in enumerate(parameters):
        if not _NUMBER.fullmatch(parameter.declaration.removeprefix("__restrict__ ")):
            return KernelFootprint()  # a struct may hold pointers
        if parameter.is_pointer:
            writes = not re.search(r"\bconst\b", re.split(r"[*\[]", parameter.declaration)[0])
            accesses.append(Access(index, writes))
        elif "*" in parameter.declaration:
            return KernelFootprint()
    return KernelFootprint(whole=tuple(accesses))


def footprint_code(
    function: str, footprint: KernelFootprint, names: list[str], us: float, cutting: SplitMethod
) -> str:
    """A lambda that fills in a cuco::Footprint from arguments with these names."""
    names = [f"{name}_" if name == "f" else name for name in names]
    splits = footprint.splits if cutting is not SplitMethod.WHOLE else ()
    whole = () if splits else footprint.whole or ()
    lines = [f"f.us = {us:.0f};"]
    if footprint.holds_if and (splits or whole):
        lines.append(f"if (!f.assume({_code(footprint.holds_if, names)})) return;")
    if splits and footprint.resizable:
        lines.append("f.is_resizable = true;")
    lines += [_access_code(access, names) for access in whole]
    for split in splits:
        lines.append(f"f.along({'xyz'.index(split.axis)});")
        for access in sorted(split.accesses, key=lambda access: access.edge is not None):
            lines.append(_access_code(access, names))
            if edge := access.edge:
                last = f"f.only_last({edge.depth}, {edge.ragged_depth});"
                lines.append(last if edge.is_last else f"f.only_first({edge.depth});")

    accesses = [*whole, *(a for split in splits for a in split.accesses)]
    pointers = {access.pointer for access in accesses}
    used = set(re.findall(r'(?<![.\w"])\w+', " ".join(lines)))
    parameters = [
        f"const void* {name}" if i in pointers else f"int64_t {name}" if name in used else "auto"
        for i, name in enumerate(names)
    ]
    body = "".join(f"  {line}\n" for line in lines)
    listed = ", ".join(["cuco::Footprint& f", *parameters])
    return f"static const auto {function} = []({listed}) {{\n{body}}};"


def _code(expression: str, names: list[str]) -> str:
    members = re.sub(r"\b(grid|block|r)\.", r"f.\1.", expression or "0")
    return re.sub(r"\{(\d+)\}", lambda found: names[int(found[1])], members)


def _access_code(access: Access, names: list[str]) -> str:
    pointer = access.pointer
    given = [names[pointer] if isinstance(pointer, int) else f'f.r.memory("{pointer}").data']
    if not access.is_anywhere:
        fields = [access.offset, access.stride, access.bytes]
        if access.end or access.pitch not in ("", "0"):
            fields += [access.pitch, access.end] if access.end else [access.pitch]
        given.append(f"{{{', '.join(_code(each, names) for each in fields)}}}")
    return f"f.{'writes' if access.writes else 'reads'}({', '.join(given)});"
