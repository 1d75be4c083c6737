"""CUDA as a tree-sitter tree, so that strings, comments and `#if 0` are not taken for code."""

from collections.abc import Callable, Iterator

import tree_sitter_cuda
from tree_sitter import Language, Node, Parser

_CUDA = Language(tree_sitter_cuda.language())
_CONSTANT_CONDITIONS = {"0": False, "false": False, "1": True, "true": True}


def parse(source: str) -> Node:
    return Parser(_CUDA).parse(source.encode()).root_node


def text_of(node: Node | None) -> str:
    return node.text.decode() if node is not None and node.text else ""


def line_of(node: Node) -> int:
    row, _ = node.start_point
    return row + 1


def last_line_of(node: Node) -> int:
    row, _ = node.end_point
    return row + 1


def live_children(node: Node) -> list[Node]:
    """Without the branch that an `#if 0` or an `#if 1` leaves out."""
    if node.type not in ("preproc_if", "preproc_elif"):
        return node.children
    taken = _CONSTANT_CONDITIONS.get(text_of(node.child_by_field_name("condition")).strip("() "))
    others = node.children_by_field_name("alternative")
    if taken is None:
        return node.children
    return [child for child in node.children if child not in others] if taken else others


def walk(root: Node, enters: Callable[[Node], bool] = lambda _: True) -> Iterator[Node]:
    """Every live node in source order, but for what lies inside those that it does not enter."""
    pending = [root]
    while pending:
        yield (node := pending.pop())
        if enters(node):
            pending += reversed(live_children(node))


def find_all(root: Node, kind: str) -> Iterator[Node]:
    return (node for node in walk(root) if node.type == kind)
