"""Finding things in a syntax tree, and editing the text that it came from."""

import re
from collections.abc import Iterable, Iterator

from tree_sitter import Node

from cuco_ray.source.syntax import live_children as live_children
from cuco_ray.source.syntax import parse, text_of
from cuco_ray.source.syntax import walk as walk

COMMENT = re.compile(r"//.*|/\*[\s\S]*?\*/")  # for a quick search; it does not know strings

Edit = tuple[int, int, str]
"""The bytes from one offset to another, and the text that replaces them."""

_NAMES = ("identifier", "field_identifier", "type_identifier")
_CASTS = ("static_cast", "reinterpret_cast", "const_cast")


def calls_in(root: Node) -> Iterator[Node]:
    return (node for node in walk(root) if node.type == "call_expression")


def names_in(root: Node) -> set[str]:
    """The variables, functions and types that it mentions. A macro's body is taken word by word."""
    mentions = ("identifier", "type_identifier", "preproc_arg")
    return {word for node in walk(root) if node.type in mentions for word in words(text_of(node))}


def field(node: Node, name: str) -> str:
    return text_of(node.child_by_field_name(name))


def parts(node: Node | None) -> list[Node]:
    """The arguments of a list, or the statements of a block."""
    return [child for child in node.named_children if child.type != "comment"] if node else []


def arguments(call: Node) -> list[Node]:
    return parts(call.child_by_field_name("arguments"))


def launch_of(call: Node) -> Node | None:
    """The `<<<...>>>` of a call."""
    return next((child for child in call.children if child.type == "kernel_call_syntax"), None)


def name_of(node: Node | None) -> str:
    """What a declarator declares or a call calls, without scopes and template arguments."""
    while node is not None and node.type not in _NAMES:
        inner = map(node.child_by_field_name, ("declarator", "function", "name", "field"))
        fallback = parts(node)[-1:] if node.type.endswith(("_declarator", "_name")) else []
        node = next((child for child in (*inner, *fallback) if child is not None), None)
    return text_of(node)


def bare(node: Node) -> Node:
    """The expression inside any parentheses and casts."""
    while True:
        if node.type in ("parenthesized_expression", "cast_expression") and parts(node):
            node = parts(node)[-1]
        elif node.type == "call_expression" and name_of(node) in _CASTS and arguments(node):
            node = arguments(node)[0]
        else:
            return node


def squeezed(node: Node | None) -> str:
    return " ".join(text_of(node).split())


def words(text: str) -> set[str]:
    return set(re.findall(r"[A-Za-z_]\w*", text))


def substitute(code: str, replacements: dict[str, str]) -> str:
    """Replaces whole words in a macro's body, leaving its strings and comments alone."""
    token = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)'|//.*|/\*(?s:.*?)\*/|\w+"""
    return re.sub(token, lambda found: replacements.get(found[0], found[0]), code)


def edited(source: str, edits: Iterable[Edit]) -> str:
    """Of edits that overlap, the outer one counts."""
    data, pieces, done = source.encode(), [], 0
    for start, end, text in sorted(edits, key=lambda edit: (edit[0], edit[0] < edit[1], -edit[1])):
        if start >= done:
            pieces += [data[done:start], text.encode()]
            done = end
    return b"".join([*pieces, data[done:]]).decode()


def without_comments(source: str) -> str:
    """Every line keeps its number."""
    comments = (node for node in walk(parse(source)) if node.type == "comment")
    blanks = ((c.start_byte, c.end_byte, " " + "\n" * text_of(c).count("\n")) for c in comments)
    return edited(source, blanks)
