"""A struct of static settings, with its `// one of:` and `// require:` comments."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from tree_sitter import Node

from cuco_ray.source.errors import SourceError
from cuco_ray.source.syntax import find_all, last_line_of, line_of, parse, text_of
from cuco_ray.space import Value

_ONE_OF = re.compile(r"//\s*one of:(.*)")
_REQUIRE = re.compile(r"//\s*require:(.*)")
_INTEGER = re.compile(r"(-?(?:0|[1-9][0-9']{0,24}|0[xX][0-9a-fA-F]{1,16}))[uUlL]*")


@dataclass(frozen=True)
class Member:
    line: int
    value: Value | None  # an integer or an enumerator; None for anything computed
    span: tuple[int, int]  # the bytes that spell the value
    choices: tuple[Value, ...] | None


@dataclass(frozen=True)
class Requirement:
    line: int
    expression: str


@dataclass(frozen=True)
class Struct:
    source: str
    line: int
    members: Mapping[str, Member]
    requirements: tuple[Requirement, ...]

    def rewrite(self, values: Mapping[str, Value]) -> str:
        """The whole source with these members set. Every other byte stays as it is."""
        data = self.source.encode()
        for name, member in reversed(list(self.members.items())):
            if values.get(name, member.value) != member.value:
                start, end = member.span
                data = data[:start] + str(values[name]).encode() + data[end:]
        return data.decode()


def find_struct(source: str, name: str) -> Struct | None:
    bodies = [
        body
        for struct in find_all(parse(source), "struct_specifier")
        if text_of(struct.child_by_field_name("name")) == name
        for body in struct.children_by_field_name("body")
    ]
    if not bodies:
        return None
    if len(bodies) > 1:
        raise SourceError(line_of(bodies[1]), f"a second struct {name}; a file has one")
    return _read(source, bodies[0])


def _read(source: str, body: Node) -> Struct:
    comments = [(line_of(node), text_of(node)) for node in find_all(body, "comment")]
    one_of = {line: found[1] for line, text in comments if (found := _ONE_OF.match(text))}
    members: dict[str, Member] = {}
    for field in filter(_is_setting, body.children):
        # A trailing comment is taken first, so the next member cannot mistake it for its own.
        line = line_of(field)
        listed = one_of.pop(last_line_of(field), None)
        if listed is None:
            listed = one_of.pop(line - 1, None)
        choices = None if listed is None else _choices(line, listed)
        names = field.children_by_field_name("declarator")
        for name, value in zip(names, field.children_by_field_name("default_value"), strict=False):
            members[text_of(name)] = _member(line, value, choices)
    for line in one_of:
        cause = "`one of:` belongs beside or just above a static constexpr or static inline member"
        raise SourceError(line, cause)
    requirements = tuple(
        Requirement(line, found[1].strip())
        for line, text in comments
        if (found := _REQUIRE.match(text))
    )
    return Struct(source, line_of(body), members, requirements)


def _is_setting(node: Node) -> bool:
    words = {text_of(child) for child in node.children}
    is_static = node.type == "field_declaration" and "static" in words
    return is_static and not words.isdisjoint(("constexpr", "inline"))


def _member(line: int, node: Node, choices: tuple[Value, ...] | None) -> Member:
    if node.type == "initializer_list" and len(node.named_children) == 1:
        node = node.named_children[0]
    while node.type == "qualified_identifier":
        node = node.children[-1]
    value = text_of(node) if node.type == "identifier" else integer(text_of(node))
    return Member(line, value, (node.start_byte, node.end_byte), choices)


def _choices(line: int, listed: str) -> tuple[Value, ...]:
    words = listed.replace(",", " ").split()
    if not words:
        raise SourceError(line, "`one of:` lists no values")
    return tuple(dict.fromkeys(word if (n := integer(word)) is None else n for word in words))


def integer(text: str) -> int | None:
    found = _INTEGER.fullmatch(text)
    return int(found[1].replace("'", ""), 0) if found else None
