"""The files that a module may read besides its own configuration.

A read is an argument of a file function, an argument with a name such as `source_dir`, or any text
built on `path.module` or `../`. Searches of the bytes find the few places worth a look in the syntax.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tree_sitter import Node

from tillage.hcl.memo import Memo, Source
from tillage.hcl.paths import (
    ANY,
    DIRECTIVES,
    MODULE,
    PATH_FUNCTIONS,
    ROOT,
    STRINGS,
    Paths,
    call_of,
    concatenations,
)
from tillage.hcl.survey import outline_of
from tillage.hcl.syntax import MAX_DEPTH, JsonObject, json_document, operands, syntax_tree, text_of

_FUNCTION = re.compile(r"templatefile|file(exists|set|md5|(base64)?(sha(1|256|512))?)")
_PATH_ARGUMENT = re.compile(r"(?!working_dir)(\w+_)?(dir|directory|file|filename|path|source|chart|context)")
# Each search starts with literal text, which `re` can skip ahead to.
_CALLS = re.compile(rb"file\w{0,12}\s*\(")
_PLACES = re.compile(rb"path\s*\.\s*(?:module|root|cwd)\b")
_RELATIVE = re.compile(rb'\.(?:(?<![\w}./]\.)\.[/"]|(?<="\.)/)')
_ARGUMENTS = re.compile(rb'=[ \t]*"[^"\n$]*"')
_WORD = re.compile(rf"""(?:[{MODULE}{ROOT}]|(?<![^\s"'=@<(:])(?:\.\.?(?=/)|\.\.$))[^\s"'`;|&)<>,]*""")
_GLOB_SYNTAX = re.compile(r"\*\*/|[*?]|\{.*\}|\[.*\]")
_WRAPPERS = frozenset(STRINGS + DIRECTIVES) | {
    "collection_value",
    "expression",
    "function_arguments",
    "literal_value",
    "template_directive",
    "template_expr",
    "template_interpolation",
    "variable_expr",
}


@dataclass(frozen=True, slots=True)
class Read:
    """A file or folder, in the notation of `paths`. It starts with `MODULE`, `ROOT` or `ANY`."""

    pattern: str
    is_template: bool = False


@Memo
def reads_of(files: Sequence[Source]) -> frozenset[Read]:
    """For the configuration files of one module, or for variable files."""
    module_sources = {f'"{source}"'.encode() for source in outline_of(files).sources}
    texts = [_json_as_native(data) if name.endswith(".json") else data for name, data in files]
    reading = {text for text in texts if next(_places(text, module_sources), None) is not None}
    if not reading:
        return frozenset()
    trees = [syntax_tree(text) for text in texts if text in reading or b"local" in text]
    reads = set(_Reader([(text, root, list(_places(text, module_sources))) for text, root in trees]).reads())
    if any(root.has_error for _, root in trees):  # the engine may understand what the grammar does not
        reads.add(Read(ANY))
    return frozenset(reads)


def template_as_source(data: bytes) -> Source:
    """A template file as configuration, since templates may call file functions too."""
    return "template.tf", b"template = <<END_OF_TEMPLATE\n%s\nEND_OF_TEMPLATE\n" % data


def _places(text: bytes, module_sources: set[bytes]) -> Iterator[int]:
    for search in (_CALLS, _PLACES):
        yield from (match.start() for match in search.finditer(text))
    for match in _RELATIVE.finditer(text):
        line_start = max(match.start() - 300, 0)
        start, end = text.rfind(b'"', line_start, match.start()), text.find(b'"', match.start())
        if text[start : end + 1] not in module_sources:
            yield match.start()
    for match in _ARGUMENTS.finditer(text):
        name = text[max(match.start() - 80, 0) : match.start()].split()[-1:]
        # Nearly every `source` names a module or a provider; a file's name has an extension.
        if name == [b"source"] and not re.search(rb'\.[a-zA-Z]\w*"$', match[0]):
            continue
        if name and _PATH_ARGUMENT.fullmatch(name[0].decode(errors="replace")):
            yield match.end() - 1


class _Reader:
    def __init__(self, files: Sequence[tuple[bytes, Node, list[int]]]) -> None:
        self._files = files
        definitions = defaultdict(list)
        self._local_names: dict[Node, str] = {}
        for _, root, _ in self._files:
            for name, expression in _local_values(root):
                definitions[name].append(expression)
                self._local_names[expression] = name
        self._paths = Paths(definitions)

    def reads(self) -> Iterator[Read]:
        pending = [root.descendant_for_byte_range(at, at + 1) for _, root, ats in self._files for at in ats]
        seen: set[Node] = set()
        while pending:
            node = pending.pop()
            if node is None or node.type == "comment":
                continue
            node = _whole_path(node)
            if node in seen:
                continue
            seen.add(node)
            if node.type == "function_call":
                yield from self._function_reads(*call_of(node))
            elif node in self._local_names:  # naming a folder reads nothing yet
                pending += self._uses(self._local_names[node])
            else:
                yield from self._other_reads(node)

    def _uses(self, name: str) -> Iterator[Node | None]:
        use = re.compile(rb"local\.%s(?![\w-])" % re.escape(name.encode()))
        for text, root, _ in self._files:
            for match in use.finditer(text):
                yield root.descendant_for_byte_range(match.start(), match.start() + 1)

    def _function_reads(self, name: str, arguments: list[Node]) -> Iterator[Read]:
        if not _FUNCTION.fullmatch(name) or not arguments:
            return
        paths = self._paths.of(arguments[0])
        if name == "fileset" and len(arguments) > 1:
            globs = [_GLOB_SYNTAX.sub(ANY, glob) for glob in self._paths.of(arguments[1])]
            paths = concatenations([paths, ["/"], globs])
        for path in paths:
            yield Read(_anchored(path), is_template=name == "templatefile")

    def _other_reads(self, node: Node) -> Iterator[Read]:
        holder = node.parent
        if holder is None or _is_accounted_for(node, holder):
            return
        name = text_of(operands(holder)[0]) if holder.type in ("attribute", "object_elem") else ""
        is_path = bool(_PATH_ARGUMENT.fullmatch(name))
        for text in self._paths.of(node):
            if is_path and text and not text.startswith(ANY):
                yield Read(_anchored(text))
            # A command holds paths among other words, and a path may hold spaces.
            for word in _WORD.finditer(text):
                for path in {word[0], text[word.start() :]} if word.start() == 0 else {word[0]}:
                    if path.strip(f"{MODULE}{ROOT}/.") or ".." in path:
                        yield Read(_anchored(path))
                    if path.startswith(".."):  # it may be joined to either folder later
                        yield Read(f"{MODULE}/{path}")


def _is_accounted_for(node: Node, holder: Node) -> bool:
    """Whether this is the path of a file function, which has its own entry, or only lends its name."""
    if holder.type != "function_arguments" or holder.parent is None:
        return False
    name, arguments = call_of(holder.parent)
    return name == "basename" or (bool(_FUNCTION.fullmatch(name)) and arguments[:1] == [node])


def _whole_path(node: Node) -> Node:
    """The call that an identifier names, or else the largest path expression that a node is part of."""
    whole = node
    for _ in range(MAX_DEPTH):
        above = node.parent
        if above is None:
            break
        if above.type == "function_call" and node.type == "identifier":
            return above
        if not _extends(above, node):
            break
        node = above
        whole = node if node.type == "expression" else whole
    return whole


def _extends(above: Node, node: Node) -> bool:
    match above.type:
        case "function_call":
            return call_of(above)[0] in PATH_FUNCTIONS
        case "tuple":
            return _is_joined(above)
        case "expression":  # not when an index or an attribute follows
            return node.type == "variable_expr" or len(operands(above)) == 1
    return above.type in _WRAPPERS


def _is_joined(items: Node) -> bool:
    node: Node | None = items
    for _ in ("collection_value", "expression", "function_arguments", "function_call"):
        node = node and node.parent
    return node is not None and node.type == "function_call" and text_of(node).startswith('join("/",')


def _anchored(path: str) -> str:
    start = max(path.rfind(MODULE), path.rfind(ROOT))
    if start >= 0:
        return path[start:]
    return path if path.startswith(ANY) else f"{ROOT}/{path}"


def _local_values(root: Node) -> Iterator[tuple[str, Node]]:
    for block in _members(root, "block"):
        if block.children[0].text == b"locals":
            for attribute in _members(block, "attribute"):
                yield text_of(attribute.children[0]), operands(attribute)[-1]


def _members(node: Node, kind: str) -> list[Node]:
    bodies = [body for body in node.named_children if body.type == "body"]
    return [member for body in bodies for member in body.named_children if member.type == kind]


def _json_as_native(data: bytes) -> bytes:
    """Each string of a JSON file as an attribute: in HCL's JSON syntax, a string is a template."""
    lines = []
    pending: list[tuple[str, object, bool]] = [("", json_document(data), False)]
    while pending:
        name, value, is_local = pending.pop()
        if isinstance(value, JsonObject):
            pending += [(key, item, name == "locals") for key, item in value if key != "//"]
        elif isinstance(value, list):
            pending += [(name, item, False) for item in value]
        elif isinstance(value, str):
            text = f"<<END_OF_STRING\n{value}\nEND_OF_STRING" if "{" in value else json.dumps(value)
            attribute = f"{name if name.isidentifier() else 'value'} = {text}\n"
            lines.append(f"locals {{\n{attribute}}}\n" if is_local else attribute)
    return "".join(lines).encode(errors="replace")
