"""Finds a program in a graph."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice

from .dataflow import COLLECTIVE, COPY, Graph
from .layout import Unsupported
from .program import INPUT, PART, RegionInstance, RegionProgram, abstract

_MOST_TRIES = 200
_Binding = dict[int, int]  # from the program's values to the graph's nodes


def matches(
    graph: Graph, program: RegionProgram, anchor: int, taken: Collection[int]
) -> Iterator[RegionInstance]:
    """Those whose first collective is `anchor`.

    Ops and edges only suggest the nodes. They match if they give the very same program.
    """
    first = next(at for at, value in enumerate(program.values) if value.kind == COLLECTIVE)
    start, with_parts = _bind(graph, program, {}, first, anchor), bool(program.parts)
    for binding in islice(_completed(graph, program, start), _MOST_TRIES) if start else ():
        members = [binding[at] for at in range(len(program.inputs), len(program.values))]
        outputs = [binding[at] for at in program.outputs]
        escaping = graph.escaping(members, with_parts)
        if any(at in taken for at in members) or not set(escaping) <= set(outputs):
            continue
        with suppress(Unsupported):
            if (instance := abstract(graph, members, outputs, with_parts)).program == program:
                yield instance


def _bind(
    graph: Graph, program: RegionProgram, known: _Binding, at: int, node: int
) -> _Binding | None:
    """With the value, and all that it is computed from."""
    if at in known:
        return known if known[at] == node else None
    value, found = program.values[at], graph.nodes[node]
    if value.dtype != found.dtype or node in known.values():
        return None
    binding: _Binding | None = {**known, at: node}
    if value.kind == INPUT:
        return binding if found.is_tensor else None
    kind, op = (COPY, "") if value.kind == PART else (value.kind, value.op)
    if (kind, op, len(value.operands)) != (found.kind, found.op, len(found.operands)):
        return None
    for operand, view in zip(value.operands, found.operands, strict=True):
        binding = binding and _bind(graph, program, binding, operand.value, view.source)
    return binding


def _completed(graph: Graph, program: RegionProgram, known: _Binding) -> Iterator[_Binding]:
    if len(known) == len(program.values):
        yield known
        return
    for at, value in enumerate(program.values):
        sources = [known[o.value] for o in value.operands if o.value in known]
        if at not in known and sources:
            for user in graph.users[sources[0]]:
                if binding := _bind(graph, program, known, at, user):
                    yield from _completed(graph, program, binding)
            return
