"""host.cu with its launches and calls made on a cuco::Schedule. Every other byte stays."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import PurePosixPath
from statistics import fmean

from tree_sitter import Node

from cuco_ray.ir import CallSite, KernelFootprint, Op, OpKind, StepGraph
from cuco_ray.lowering.host import NotCovered, entry_statements, mentions_in, unused_name
from cuco_ray.lowering.schedules import calls, kernels
from cuco_ray.lowering.schedules.choice import is_sum_within_a_node
from cuco_ray.lowering.schedules.kernels import SplitMethod
from cuco_ray.source.query import Edit, arguments, edited, launch_of, name_of, squeezed
from cuco_ray.source.syntax import find_all, last_line_of, line_of, text_of
from cuco_ray.source.unit import TranslationUnit

_SIDE_STREAMS = 4
_UNKNOWN_KERNEL_US = 100


@dataclass(frozen=True)
class ChunkKnob:
    """The number of chunks of one or more call sites."""

    name: str
    ops: tuple[Op, ...]  # the calls that were recorded there


@dataclass(frozen=True)
class _CallInSource:
    file: str
    node: Node

    @property
    def name(self) -> str:
        return name_of(self.node)

    @property
    def where(self) -> str:
        return f"{PurePosixPath(self.file).name}:{line_of(self.node)}"

    def is_at(self, site: CallSite) -> bool:
        """Within a macro's arguments, a compiler may name any line of the statement."""
        outer = self.node
        while outer.parent is not None and outer.parent.type in (
            "argument_list",
            "call_expression",
        ):
            outer = outer.parent
        return (
            re.sub(r"<.*", "", site.name).split("::")[-1] == self.name
            and PurePosixPath(site.file).name == PurePosixPath(self.file).name
            and line_of(outer) <= site.line <= last_line_of(outer)
        )


class Rewriter:
    def __init__(
        self,
        program: TranslationUnit,
        graph: StepGraph | None,
        buffers: list[str],
        low_latency: bool = False,
    ) -> None:
        self._program, self._graph, self._low_latency = program, graph, low_latency
        self._ops = [op for ops in graph.ops for op in ops] if graph else []
        self._edits: dict[str, list[Edit]] = defaultdict(list)
        self._words = {word for _, _, word in mentions_in(program)}
        lambdas = (
            node for root in program.trees.values() for node in find_all(root, "lambda_expression")
        )
        named = (
            node.parent for node in lambdas if node.parent and node.parent.type == "init_declarator"
        )
        self._defined = {*program.functions, *program.macros, *map(name_of, named)}
        self.name = unused_name(program, "schedule")
        self.knobs: dict[str, ChunkKnob] = {}
        self.footprints: list[str] = []
        self.notes: list[str] = []  # on what stays whole

        if refused := self._words.intersection(calls.REFUSED):
            raise NotCovered(f"a step that uses {min(refused)} cannot be issued in another order")
        found = list(self._host_calls())
        self._rewrite_launches([call for call in found if launch_of(call.node)])
        for call in found:
            if not launch_of(call.node):
                self._rewrite_call(call)
        listed = ", ".join(f'"{name}"' for name in buffers)
        scope = unused_name(program, "scheduled")
        opening = f"const auto {scope} = {self.name}.open({{}}, {{{{{listed}}}}});"
        self._edits[program.name][:0] = entry_statements(program, opening)

    @property
    def texts(self) -> dict[str, str]:
        return {file: edited(text, self._edits[file]) for file, text in self._program.texts.items()}

    def _host_calls(self) -> Iterator[_CallInSource]:
        seen: set[tuple[str, int]] = set()
        on_device = [f for f in self._program.every_function if not f.is_host]
        for function in on_device:
            seen |= {
                (function.file, node.id) for node in find_all(function.node, "call_expression")
            }
        for file, root in self._program.trees.items():
            found = list(find_all(root, "call_expression"))
            if len(list(find_all(root, "<<<"))) != sum(launch_of(n) is not None for n in found):
                raise NotCovered(f"{file}: one of its launches cannot be parsed")
            yield from (_CallInSource(file, node) for node in found if (file, node.id) not in seen)

    def _fresh(self, name: str) -> str:
        while name in self._words:
            name += "_"
        self._words.add(name)
        return name

    def _replace_callee(self, call: _CallInSource, text: str) -> None:
        """The text ends inside the call's parentheses."""
        listed = call.node.child_by_field_name("arguments")
        assert listed is not None
        self._edits[call.file].append((call.node.start_byte, listed.children[1].start_byte, text))

    def _rewrite_call(self, call: _CallInSource) -> None:
        name = call.name
        callee = text_of(call.node.child_by_field_name("function"))
        if name in self._defined:
            return
        is_library_name = callee.removeprefix("cuco").removeprefix("::") == name
        if is_library_name and name in calls.COLLECTIVES:
            method, knob = calls.COLLECTIVES[name], self._knob(call)
            self._replace_callee(call, f"{self.name}.{method}(Directive::{knob}, ")
        elif is_library_name and name in calls.SAME_ARGUMENTS:
            self._replace_callee(call, f"{self.name}.{calls.SAME_ARGUMENTS[name]}(")
        elif calls.may_use_the_gpu(name) or self._may_take_a_stream(call, callee):
            streams = _SIDE_STREAMS if "side_stream" in self._words else 0
            start, end = call.node.start_byte, call.node.end_byte
            self._edits[call.file] += [
                (start, start, f"{self.name}.in_order({streams}, [&] {{ return "),
                (end, end, "; })"),
            ]
            self.notes.append(f"{name} ({call.where}): nothing is moved across it")

    def _may_take_a_stream(self, call: _CallInSource, callee: str) -> bool:
        if calls.is_harmless(call.name) or callee.startswith("std::"):
            return False
        given = arguments(call.node)
        declared = "|".join(self._program.texts.values())
        handles = set(re.findall(r"(?:cudaStream_t|Rank\s*&)\s*(\w+)", declared))
        return callee.startswith(("thrust::", "cub::")) or any(
            squeezed(argument) in handles
            or (
                argument.type != "lambda_expression" and re.search(r"(?i)stream", text_of(argument))
            )
            for argument in given
        )

    def _knob(self, call: _CallInSource) -> str:
        """The two ends of a transfer must cut it alike, so they share a knob."""
        if call.name in calls.POINT_TO_POINT:
            name = "send_recv_chunks"
        elif self._ranks_call_alike():
            name = f"{calls.COLLECTIVES[call.name]}_{line_of(call.node)}_chunks"
        else:
            name = f"{calls.COLLECTIVES[call.name].replace('bcast', 'broadcast')}_chunks"
        earlier = self.knobs[name].ops if name in self.knobs else ()
        self.knobs[name] = ChunkKnob(
            name, (*earlier, *(op for op in self._ops if call.is_at(op.site)))
        )
        return name

    def _ranks_call_alike(self) -> bool:
        sites = {
            tuple(
                op.site
                for op in ops
                if op.collective and op.collective.function not in calls.POINT_TO_POINT
            )
            for ops in (self._graph.ops if self._graph else ())
        }
        return len(sites) == 1

    def _footprint(self, call: _CallInSource) -> KernelFootprint:
        recorded = self._graph.kernels if self._graph else {}
        found = {footprint for site, footprint in recorded.items() if call.is_at(site)}
        footprint = (
            found.pop() if len(found) == 1 else KernelFootprint(reason="it was not recorded")
        )
        if footprint.whole is None and not footprint.splits:
            declared = kernels.declared_footprint(
                self._program, call.name, len(arguments(call.node))
            )
            return replace(declared, reason=footprint.reason)
        return footprint

    def _rewrite_launches(self, launches: list[_CallInSource]) -> None:
        footprints = {call: self._footprint(call) for call in launches}
        blocks = unused_name(self._program, "sum" if self._low_latency else "blocks")
        for name in dict.fromkeys(call.name for call in launches):
            own = [call for call in launches if call.name == name]
            cutting, reason = SplitMethod.WHOLE, kernels.obstacle(self._program, name)
            if not reason and any(footprints[call].splits for call in own):
                cutting = self._cutting_of(name, own)
            if cutting is not SplitMethod.WHOLE:
                for file, edit in kernels.with_blocks(self._program, name, cutting, blocks):
                    self._edits[file].append(edit)
            for call in own:
                self._rewrite_launch(call, footprints[call], cutting)
                if cutting is SplitMethod.WHOLE or not footprints[call].splits:
                    why = reason or footprints[call].reason
                    self.notes.append(f"{name} ({call.where}) stays whole: {why}")

    def _cutting_of(self, name: str, launches: list[_CallInSource]) -> SplitMethod:
        if not self._low_latency:
            return kernels.cutting_of(self._program, name)
        after_sums = (
            op.site
            for ops in (self._graph.ops if self._graph else ())
            for before, op in pairwise(ops)
            if is_sum_within_a_node(before)
        )
        follows = any(call.is_at(site) for site in after_sums for call in launches)
        fuses = follows and kernels.can_follow_a_sum(self._program, name)
        return SplitMethod.AFTER_SUM if fuses else SplitMethod.WHOLE

    def _rewrite_launch(
        self, call: _CallInSource, footprint: KernelFootprint, cutting: SplitMethod
    ) -> None:
        given = arguments(call.node)
        kernel = self._program.function(call.name, len(given))
        parameters = kernels.parameters_of(kernel) if kernel else []
        names = [parameter.name for parameter in parameters[: len(given)]]
        if len(names) < len(given) or not all(names):
            names = [f"argument_{index}" for index in range(len(given))]
        if _uses_arguments_from(footprint, len(given)):  # one that has a default value
            footprint = KernelFootprint()

        ranks = (
            [op.ms for op in ops if op.kind is OpKind.KERNEL and call.is_at(op.site)]
            for ops in (self._graph.ops if self._graph else ())
        )
        # The busiest rank ends the step, so the plan should suit that one.
        us = max((1000 * fmean(times) for times in ranks if times), default=_UNKNOWN_KERNEL_US)
        function = self._fresh(f"{call.name}_{line_of(call.node)}_footprint")
        self.footprints.append(kernels.footprint_code(function, footprint, names, us, cutting))

        callee = squeezed(call.node.child_by_field_name("function"))
        shape = text_of(launch_of(call.node))[3:-3].strip()
        indent = " " * (call.node.start_point.column + 4)
        self._replace_callee(
            call,
            f"{self.name}.launch<cuco::SplitMethod::{cutting}>(\n{indent}CUCO_KERNEL({callee}), "
            f"{{{shape}}}, {function}" + (f",\n{indent}" if given else ""),
        )
        # These arguments take their type from the parameter, which a schedule does not see.
        for argument, parameter in zip(given, parameters, strict=False):
            start, end = argument.start_byte, argument.end_byte
            if argument.type == "initializer_list":
                self._edits[call.file].append((start, start, parameter.type))
            elif "*" in parameter.declaration and text_of(argument) in ("0", "NULL"):
                self._edits[call.file].append((start, end, "nullptr"))


def _uses_arguments_from(footprint: KernelFootprint, first: int) -> bool:
    accesses = [
        *(footprint.whole or ()),
        *(a for split in footprint.splits for a in split.accesses),
    ]
    used = [access.pointer for access in accesses if isinstance(access.pointer, int)]
    used += map(int, re.findall(r"\{(\d+)\}", repr(accesses) + footprint.holds_if))
    return any(index >= first for index in used)
