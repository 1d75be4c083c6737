"""Writes cuco_step: the recorded calls, with a formula for each of their numbers."""

import re
import struct
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, count

import numpy as np

from cuco_ray.frontend.cuda import lt_matmul
from cuco_ray.frontend.cuda.buffers import Ask, ImportedBuffer
from cuco_ray.frontend.cuda.formulas import FormulaFitter
from cuco_ray.frontend.cuda.program import SourceLine
from cuco_ray.frontend.cuda.program_run import AllocationKey, Event, ProgramRunner
from cuco_ray.frontend.cuda.region import StepRegion
from cuco_ray.frontend.cuda.spelling import (
    CPP_TYPES,
    ENUMERATORS,
    cuda_name,
    dtype_of,
    kernel_name,
    pointee,
)
from cuco_ray.frontend.cuda.streams import StreamMap
from cuco_ray.frontend.cuda.terms import SymbolicTerm, cpp_type
from cuco_ray.source.query import words
from cuco_ray.source.syntax import text_of
from cuco_ray.workload.dtypes import ITEM_BYTES

_WIDTH, _SHARED_WITHOUT_ASKING = 100, 48 << 10
_INTEGERS = ("char", "short", "int", "long", "size_t")
_CAST_LITERAL = re.compile(r"(?:\(float\)|\bfloat)\((-?[\d.]+(?:e[-+]\d+)?f)\)")
_FROM_BYTES = """\
// An argument, with the bytes that the program gave it.
template <typename T>
static T from_bytes(const char* bytes) {
  T value;
  memcpy(static_cast<void*>(&value), bytes, sizeof value);
  return value;
}
"""


@dataclass
class _CallTemplate:
    """On one rank of one sample. Its text has a `{}` for each of its numbers."""

    event: Event
    text: str = ""
    numbers: list[tuple[float, type, str]] = field(default_factory=list)  # with what each is

    def hole(self, value: float, what: str, dtype: type = np.int64) -> str:
        self.numbers.append((value, dtype, what))
        return "{}"


_Statement = dict[int, _CallTemplate]
"""The same call, by the points that make it."""


class StepWriter:
    def __init__(
        self,
        runner: ProgramRunner,
        formulas: FormulaFitter,
        buffers: Mapping[AllocationKey, ImportedBuffer],
        taken: Iterable[str],
        ask: Ask,
    ) -> None:
        self._runner, self._formulas, self._buffers, self._ask = runner, formulas, buffers, ask
        self._taken = {*taken, *(buffer.name for buffer in buffers.values()), "r"}
        self._names: dict[object, str] = {}
        self._definitions: list[str] = []
        self._needs_bytes = False
        self.groups: dict[tuple[int, int], str] = {}  # their names, by size and stride
        self.lt_streams: list[str] = []  # those that call cuBLASLt, each with its own workspace
        self.is_complete = True  # every number has a formula

    def write(self) -> str:
        points = self._formulas.points
        streams = [StreamMap(sample.region.calls[rank]) for sample, rank in points]
        calls = [
            list(self._calls(s.region, rank, streams[i])) for i, (s, rank) in enumerate(points)
        ]
        body = list(self._statements(self._merged(calls)))
        pointers = [
            f'auto* {b.name} = r.buffer<{CPP_TYPES[b.dtype]}>("{b.name}");'
            for b in self._buffers.values()
        ]
        sides = [f"r.side_stream({index})" for index in range(max(s.count for s in streams) - 1)]
        forks = [f"r.order(r.stream, {side});" for side in sides]
        joins = [f"r.order({side}, r.stream);" for side in sides]
        if any("cublasSetStream" in line for line in body):
            joins.append("cublasSetStream(r.cublas(), r.stream);")
        sections = ([*self._definitions, *pointers], forks, body, joins)
        text = "\n\n".join(_indented(lines) for lines in sections if lines)
        helper = f"{_FROM_BYTES}\n" * self._needs_bytes
        return f'{helper}extern "C" void cuco_step(cuco::Rank& r) {{\n{text}\n}}\n'

    def _calls(self, region: StepRegion, rank: int, streams: StreamMap) -> Iterator[_CallTemplate]:
        for event in region.calls[rank]:
            if event["kind"] != "work":
                yield from (_CallTemplate(event, text) for text in streams.ordering(event))
                continue
            call, stream = _CallTemplate(event), streams.name(event["stream"])
            if event["name"] == lt_matmul.NAME:
                self.lt_streams += [stream] * (stream not in self.lt_streams)
                spell = partial(self._argument, region, rank, call, stream=stream)
                workspace = self.lt_streams.index(stream)
                call.text = lt_matmul.call_text(event, stream, workspace, spell, call.hole)
                yield call
                continue
            if "launch" in event:
                kernel = kernel_name(self._runner.symbol_at(event["stack"][0])[0])
                *extents, shared = event["launch"]
                if shared > _SHARED_WITHOUT_ASKING:
                    limit = _CallTemplate(event)
                    size = limit.hole(shared, "its shared memory")
                    attribute = "cudaFuncAttributeMaxDynamicSharedMemorySize"
                    limit.text = f"cudaFuncSetAttribute({kernel}, {attribute}, {size});"
                    yield limit
                grid, block = (
                    f"dim3({', '.join(call.hole(v, f'its {what}') for v in values)})"
                    for what, values in (("grid", extents[:3]), ("block", extents[3:]))
                )
                size = call.hole(shared, "its shared memory")
                name = f"{kernel}<<<{grid}, {block}, {size}, {stream}>>>"
            else:
                name = event["name"]
                if name.startswith("cublas") and streams.count > 1:
                    yield _CallTemplate(event, f"cublasSetStream(r.cublas(), {stream});")
            given = list(enumerate(filter(None, event["arguments"]), start=1))
            listed = (
                self._argument(region, rank, call, a, f"argument {i}", stream) for i, a in given
            )
            call.text = f"{name}({', '.join(listed)});"
            yield call

    def _argument(
        self,
        region: StepRegion,
        rank: int,
        call: _CallTemplate,
        argument: Event,
        what: str,
        stream: str,
    ) -> str:
        spelt = cuda_name(argument["type"])
        if "handle" in argument:
            if "group" in argument:
                return self._communicator(region, call, *argument["group"])
            return "r.cublas()" if "cublas" in spelt else stream
        if "null" in argument:
            return "nullptr"
        if "at" in argument:
            return self._pointer(region, rank, call, argument, what)
        if "host" in argument:
            return _factor(call, argument, what)
        if "members" in argument:
            members = []
            for member in filter(None, argument["members"]):
                text = self._argument(region, rank, call, member, what, stream)
                is_number = text == "{}"
                members.append(f"({cuda_name(member['type'])})({text})" if is_number else text)
            return f"{spelt}{{{{{', '.join(members)}}}}}"
        if "bytes" in argument:
            self._needs_bytes = True
            return f'from_bytes<{spelt}>("{escaped(argument["bytes"])}")'
        if "real" in argument:
            dtype = np.float32 if spelt == "float" else np.float64
            return call.hole(float.fromhex(argument["real"]), what, dtype)
        if name := ENUMERATORS.get(spelt, {}).get(argument["integer"]):
            return name
        hole = call.hole(argument["integer"], what)
        return hole if spelt.endswith(_INTEGERS) else f"static_cast<{spelt}>({hole})"

    def _communicator(self, region: StepRegion, call: _CallTemplate, size: int, stride: int) -> str:
        if size == region.run.world:
            return "r.comm"
        if (size, stride) not in self.groups:
            statement = self._runner.program.statement_at(self._runner.call_site(call.event)[0])
            variables = (w for w in sorted(words(text_of(statement))) if "comm" in w.lower())
            stems = (re.sub(r"(?i)_?comm(unicator)?s?_?", "", word) for word in variables)
            names = chain(stems, (f"group_{number}" for number in count(1)))
            self.groups[size, stride] = next(
                n for n in names if n.isidentifier() and n not in self.groups.values()
            )
        return f'r.group("{self.groups[size, stride]}").comm'

    def _pointer(
        self, region: StepRegion, rank: int, call: _CallTemplate, argument: Event, what: str
    ) -> str:
        allocation = region.run.allocations[argument["at"][0]] if argument["at"] else None
        if allocation is None or allocation["device"] != rank:
            owner = "another rank's memory" if allocation else "memory that no cudaMalloc gave"
            self._ask(self._line(call), f"{what} points to {owner}; pass it a buffer")
            return "nullptr"
        buffer, offset = self._buffers[allocation["key"]], argument["at"][1]
        element, item = pointee(argument["type"]), ITEM_BYTES[buffer.dtype]
        if offset % item:
            return f"({element}*)((char*){buffer.name}{call.hole(offset, f'offset of {what}')})"
        text = buffer.name + call.hole(offset // item, f"offset of {what}")
        is_same = dtype_of(element) == buffer.dtype and element in _ALIKE.get(buffer.dtype, ())
        is_same |= element in ("void", CPP_TYPES[buffer.dtype])
        return text if is_same else f"reinterpret_cast<{element}*>({text})"

    def _merged(self, calls: list[list[_CallTemplate]]) -> list[_Statement]:
        """One order that holds each rank's. Calls that differ in more than numbers stay apart."""
        keys: list[object] = []
        statements: list[_Statement] = []
        for point, own in enumerate(calls):
            at, earlier = 0, Counter[object]()
            for call in own:
                place = call.event["stack"], call.text
                key = *place, earlier[place]
                earlier[place] += 1
                if key in keys[at:]:
                    at = keys.index(key, at)
                else:
                    if point >= self._formulas.points[0][0].region.run.world:
                        self.is_complete = False  # its calls follow the sizes, or the world
                        self._ask(self._line(call), "this call is not the same at other sizes")
                        continue
                    keys.insert(at, key)
                    statements.insert(at, {})
                statements[at][point] = call
                at += 1
        return statements

    def _statements(self, statements: list[_Statement]) -> Iterator[str]:
        groups: dict[int, int] = {}  # the open one, by point
        commented: set[SourceLine] = set()
        for statement in statements:
            own = {point: call.event.get("group", 0) for point, call in statement.items()}
            if groups and any(not g or groups.get(point, g) != g for point, g in own.items()):
                groups = {}
                yield "ncclGroupEnd();"
            first = next(iter(statement.values()))
            for line in self._runner.call_site(first.event)[::-1]:
                if line not in commented and self._is_in_step(line, statements):
                    commented.add(line)
                    yield from self._runner.program.comments_above(line)
            if not groups and any(own.values()):
                yield "ncclGroupStart();"
            groups |= {point: group for point, group in own.items() if group}
            yield self._guard(statement) + self._filled(statement)
        if groups:
            yield "ncclGroupEnd();"

    def _is_in_step(self, line: SourceLine, statements: list[_Statement]) -> bool:
        """A line that all the calls go through is one of the step's callers."""
        sites = [self._runner.call_site(next(iter(each.values())).event) for each in statements]
        return line == sites[0][0] or any(line not in site for site in sites)

    def _guard(self, statement: _Statement) -> str:
        if len(statement) == len(self._formulas.points):
            return ""
        if test := self._formulas.condition(list(statement)):
            return f"if ({test.as_cpp(self._name_of)}) "
        self.is_complete = False
        self._ask(self._line(next(iter(statement.values()))), "say which ranks make this call")
        return ""

    def _filled(self, statement: _Statement) -> str:
        first = next(iter(statement.values()))
        site, texts = self._runner.call_site(first.event), []
        for index, (own, dtype, what) in enumerate(first.numbers):
            seen = {point: call.numbers[index][0] for point, call in statement.items()}
            if (term := self._formulas.find(seen, site, dtype)) is None:
                self.is_complete = False
                self._ask(site[0], f"no formula gives {what}, which is {own} at the dims on rank 0")
                term = SymbolicTerm("literal", np.array([own], dtype))
            if what.startswith("offset"):
                is_zero = term.kind == "literal" and not term.values[0]
                texts.append("" if is_zero else f" + {term.as_cpp(self._name_of, above=10)}")
            else:
                texts.append(term.as_cpp(self._name_of))
        return _without_unit_extents(_CAST_LITERAL.sub(r"\1", first.text.format(*texts)))

    def _name_of(self, term: SymbolicTerm) -> str:
        if term.name in ("rank", "world") and term.kind == "variable":
            return f"r.{term.name}"
        if (key := (term.name, term.values.tobytes())) not in self._names:
            is_dim = term.kind == "variable"
            value = f'r.dim("{term.name}")' if is_dim else term.parts[0].as_cpp(self._name_of)
            names = (term.name, term.name.lower(), *(f"{term.name}_{n}" for n in range(2, 9999)))
            name = self._names[key] = next(name for name in names if name not in self._taken)
            self._taken.add(name)
            self._definitions.append(f"const {cpp_type(term)} {name} = {value};")
        return self._names[key]

    def _line(self, call: _CallTemplate) -> SourceLine:
        return self._runner.call_site(call.event)[0]


# What <cstdint>'s names stand for.
_ALIKE = {
    "int8": ("signed char",),
    "uint8": ("unsigned char",),
    "uint32": ("unsigned int",),
    "int64": ("long",),
    "uint64": ("unsigned long",),
}


def escaped(digits: str) -> str:
    return "".join(f"\\x{byte:02x}" for byte in bytes.fromhex(digits))


def _factor(call: _CallTemplate, argument: Event, what: str) -> str:
    """cuBLAS takes alpha and beta by address. A GemmEx has them in its compute type."""
    given = filter(None, call.event["arguments"])
    compute = next((a["integer"] for a in given if a["type"] == "cublasComputeType_t"), None)
    by_compute = {64: "__half", 70: "double"}.get(compute or 0, "float")
    element = by_compute if compute else pointee(argument["type"])
    code = {"__half": "e", "float": "f", "double": "d"}[element]
    (value,) = struct.unpack_from(code, bytes.fromhex(argument["host"]))
    hole = call.hole(value, what, np.float64 if code == "d" else np.float32)
    return f"std::data({{{{{element}({hole})}}}})"


def _without_unit_extents(text: str) -> str:
    """`dim3(n, 1, 1)` is written `n`, and `dim3(n, m, 1)` is `dim3(n, m)`."""
    launch, separator, rest = text.partition(">>>(")
    if not separator:
        return text
    head, *shapes = launch.split("dim3(")
    for shape in shapes:
        extents, _, tail = shape.rpartition(", 1, 1)")
        head += extents + tail if extents else "dim3(" + ")".join(shape.rsplit(", 1)", 1))
    return head + separator + rest


def _indented(statements: Iterable[str]) -> str:
    return "\n".join(_wrapped(line) for each in statements for line in each.split("\n"))


def _wrapped(line: str) -> str:
    lines, rest = [], f"  {line}"
    while (
        len(rest) > _WIDTH and not line.startswith("//") and (at := rest.rfind(", ", 8, _WIDTH)) > 0
    ):
        lines.append(rest[: at + 1])
        rest = " " * 6 + rest[at + 2 :]
    return "\n".join([*lines, rest])
