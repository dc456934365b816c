"""Works out what can be known of an expression that builds a path, without evaluating anything.

A result is text in which three control characters stand for what is not literal.
"""

import itertools
import re
from collections.abc import Iterable, Mapping, Sequence

from tree_sitter import Node

from tillage.hcl.syntax import operands, text_of, unescape

MODULE = "\x01"
"""`path.module`."""
ROOT = "\x02"
"""`path.root` and `path.cwd`."""
ANY = "\x03"
"""A value that only the engine knows."""

STRINGS = ("string_lit", "quoted_template", "heredoc_template")
DIRECTIVES = ("template_if", "template_for")
PATH_FUNCTIONS = frozenset({"abspath", "pathexpand", "tostring", "trimspace", "dirname", "format", "join"})

_PLACES = {"path.module": MODULE, "path.root": ROOT, "path.cwd": ROOT}
_MAX_DEPTH = 60
_MAX_CHOICES = 32
_MAX_LENGTH = 2**16


def call_of(node: Node) -> tuple[str, list[Node]]:
    """A function call's name and arguments."""
    name, *rest = operands(node)
    arguments = [argument for group in rest for argument in operands(group)]
    return text_of(name).removeprefix("core::"), [a for a in arguments if a.type == "expression"]


def concatenations(parts: Iterable[Sequence[str]]) -> list[str]:
    results = [""]
    for choices in parts:
        if len(results) * len(choices) > _MAX_CHOICES:
            choices = [ANY]
        results = [start + choice for start, choice in itertools.product(results, choices)]
        if any(len(result) > _MAX_LENGTH for result in results):
            return [ANY]
    return results


class Paths:
    """The texts that expressions may yield in a module with these local values."""

    def __init__(self, local_values: Mapping[str, Sequence[Node]]) -> None:
        self._definitions = local_values
        self._locals: dict[str, list[str]] = {}

    def of(self, node: Node, depth: int = 0) -> list[str]:
        if depth > _MAX_DEPTH or node.has_error:
            return [ANY]
        parts, depth = operands(node), depth + 1
        match node.type, [part.type for part in parts]:
            case "expression", ["variable_expr", "get_attr"]:
                return self._reference("".join(text_of(node).split()), depth)
            case (("expression" | "literal_value" | "template_expr"), [_]):
                return self.of(parts[0], depth)
            case kind, _ if kind in STRINGS or kind in DIRECTIVES:
                return concatenations(self._template(node, depth))
            case "conditional", [_, _, _]:
                return self._either(parts[1:], depth)
            case "function_call", _:
                return self._call(*call_of(node), depth)
        return [ANY]

    def _either(self, nodes: Sequence[Node], depth: int) -> list[str]:
        return concatenations([sorted({text for node in nodes for text in self.of(node, depth)}) or [ANY]])

    def _reference(self, reference: str, depth: int) -> list[str]:
        scope, _, name = reference.partition(".")
        if scope != "local":
            return [_PLACES.get(reference, ANY)]
        if name not in self._locals:
            self._locals[name] = [ANY]  # what a definition that refers to itself sees
            self._locals[name] = self._either(self._definitions.get(name, ()), depth)
        return self._locals[name]

    def _template(self, node: Node, depth: int) -> Iterable[list[str]]:
        # The grammar leaves white space out of its literals, so they are cut from the source.
        source = node.text or b""
        at, end = 0, len(source)
        if node.type == "heredoc_template":
            at, end = source.find(b"\n") + 1, source.rfind(b"\n")
        elif node.type in STRINGS:
            at, end = 1, end - 1
        for part in node.named_children:
            if part.type == "template_literal" or not part.type.startswith("template_"):
                continue
            yield [unescape(source[at : part.start_byte - node.start_byte].decode(errors="replace"))]
            if part.type == "template_interpolation":
                yield self._either([inner for inner in part.children if inner.type == "expression"], depth)
            elif part.type == "template_directive":  # its text may appear any number of times
                yield [ANY, *self._either(operands(part), depth)]
            else:
                yield [" "]
            at = part.end_byte - node.start_byte
        yield [unescape(source[at:end].decode(errors="replace"))]

    def _call(self, name: str, arguments: list[Node], depth: int) -> list[str]:
        if not arguments:
            return [ANY]
        if name in ("try", "coalesce"):
            return self._either(arguments, depth)
        if name not in PATH_FUNCTIONS:
            return [ANY]
        first = self.of(arguments[0], depth)
        if name == "dirname":
            return [f"{text}/.." for text in first]
        if name == "format":
            values = [self.of(argument, depth) for argument in arguments[1:]]
            return concatenations([[text for spec in first for text in _formatted(spec, values)]])
        if name == "join":
            items = [part for item in _items(arguments[1:]) for part in (first, self.of(item, depth))]
            return concatenations(items[1:] or [[ANY]])
        return first


def _formatted(spec: str, values: list[list[str]]) -> list[str]:
    pieces = re.split(r"%[sv]", spec)
    if len(pieces) != len(values) + 1 or any("%" in piece for piece in pieces):
        return [re.sub(r"%[^a-zA-Z]*[a-zA-Z]", ANY, spec)]
    rest = (part for value, piece in zip(values, pieces[1:], strict=True) for part in (value, [piece]))
    return concatenations([pieces[:1], *rest])


def _items(nodes: list[Node]) -> list[Node]:
    """The items of a list that is written out; nothing for any other expression."""
    while len(nodes) == 1 and nodes[0].type in ("expression", "collection_value"):
        nodes = operands(nodes[0])
    if len(nodes) != 1 or nodes[0].type != "tuple":
        return []
    return [item for item in operands(nodes[0]) if item.type == "expression"]
