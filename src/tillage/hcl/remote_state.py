"""The dependencies that `terraform_remote_state` implies. Only literal settings count: in doubt, none."""

import graphlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from urllib.parse import unquote

from tillage.hcl.memo import Memo, Source
from tillage.hcl.stacks import Stack, in_order
from tillage.hcl.survey import Survey
from tillage.hcl.syntax import Body, parse

_TYPE = "terraform_remote_state"
# For each backend, the settings that name a state: those it must have, and those it may.
_NAMING = {
    "http": (("address",), ()),
    "s3": (("bucket", "key"), ("endpoint", "endpoints", "workspace_key_prefix")),
    "gcs": (("bucket", "prefix"), ()),
    "azurerm": (("storage_account_name", "container_name", "key"), ()),
    "consul": (("path",), ("address",)),
    "kubernetes": (("secret_suffix",), ("namespace", "host", "config_context")),
    "pg": (("conn_str",), ("schema_name",)),
}

Place = tuple[str, ...]
"""A backend's type, and the values of the settings that name a state in it."""


@dataclass(frozen=True)
class Linked:
    stacks: list[Stack]
    """In order, with what was found added to `depends_on`."""
    cycles: dict[str, str]
    """By stack: the cycle for which a found dependency of it was left out."""


def link(survey: Survey, stacks: Iterable[Stack], addresses: Collection[str] = ()) -> Linked:
    """`addresses` are those below which a server holds these stacks' states, each ending in a slash."""
    ordered = in_order(stacks)
    found: dict[str, set[str]] = defaultdict(set)
    owners: dict[tuple[Place, str], list[str]] | None = None
    for stack in ordered:
        for place, workspace in _reads_below(survey, stack.path):
            if (name := _held_name(place, addresses)) is not None:
                found[stack.name].add(name)
                continue
            owners = _owners(survey, ordered) if owners is None else owners
            if len(names := owners.get((place, workspace), [])) == 1:
                found[stack.name].update(names)
        found[stack.name] -= {stack.name, *stack.depends_on}
    cycles = _break_cycles(ordered, found)
    linked = [replace(each, depends_on=(*each.depends_on, *sorted(found[each.name]))) for each in ordered]
    return Linked(in_order(linked), cycles)


def _break_cycles(stacks: Sequence[Stack], found: dict[str, set[str]]) -> dict[str, str]:
    cycles: dict[str, str] = {}
    while True:
        graph = {each.name: [*each.depends_on, *sorted(found[each.name])] for each in stacks}
        try:
            graphlib.TopologicalSorter(graph).prepare()
        except graphlib.CycleError as error:
            names = error.args[1][::-1]
            for place, name in enumerate(names[:-1]):
                found[name].discard(names[place + 1])
                cycles.setdefault(name, " -> ".join(names))
        else:
            return cycles


def _held_name(place: Place, addresses: Collection[str]) -> str | None:
    for address in addresses if place[0] == "http" else ():
        if place[1].casefold().startswith(address.casefold()):
            name = unquote(place[1][len(address) :].removesuffix("/outputs"))
            plain = 0 < len(name) <= 255 and name.isprintable() and "?" not in place[1]
            return name if plain and "/versions/" not in place[1] else None
    return None


def _reads_below(survey: Survey, root: str) -> Iterator[tuple[Place, str]]:
    pending, seen = [root], {root}
    while pending:
        folder = survey.folder(pending.pop())
        if any(_TYPE.encode() in data for _, data in folder.sources):
            yield from _reads(folder.sources)
        called = {call.path for call in folder.calls if call.path in survey.configured} - seen
        seen |= called
        pending += called


def _owners(survey: Survey, stacks: Sequence[Stack]) -> dict[tuple[Place, str], list[str]]:
    owners = defaultdict(list)
    for stack in stacks:
        folder = survey.folder(stack.path)
        if folder.outline.has_backend and len(places := _backends(folder.sources)) == 1 and places[0]:
            owners[places[0], stack.workspace or "default"].append(stack.name)
    return owners


@Memo
def _reads(files: Sequence[Source]) -> tuple[tuple[Place, str], ...]:
    blocks = [
        block
        for name, data in files
        if _TYPE.encode() in data
        for block in parse(data, name).blocks
        if block.type == "data" and block.labels[:1] == (_TYPE,)
    ]
    declared, reads = Counter(block.labels for block in blocks), []
    for block in blocks:
        settings = block.body.attributes
        workspace, config = settings.get("workspace", "default"), settings.get("config")
        certain = declared[block.labels] == 1 and "count" not in settings and "for_each" not in settings
        place = _place(settings.get("backend"), config) if isinstance(config, dict) else None
        if certain and place and isinstance(workspace, str):
            reads.append((place, workspace))
    return tuple(reads)


@Memo
def _backends(files: Sequence[Source]) -> tuple[Place | None, ...]:
    bodies: list[Body] = [parse(data, name) for name, data in files if b"backend" in data]
    return tuple(
        _place(inner.labels[0], inner.body.attributes)
        for body in bodies
        for block in body.blocks
        if block.type == "terraform"
        for inner in block.body.blocks
        if inner.type == "backend" and inner.labels
    )


def _place(kind: object, settings: Mapping[str, object]) -> Place | None:
    if not isinstance(kind, str) or kind not in _NAMING:
        return None
    required, optional = _NAMING[kind]
    values = [*(settings.get(name) for name in required), *(settings.get(name, "") for name in optional)]
    values = [value.get("s3", "") if isinstance(value, dict) else value for value in values]
    return (kind, *map(str, values)) if all(isinstance(value, str) for value in values) else None
