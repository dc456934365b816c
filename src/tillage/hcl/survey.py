"""One pass over a repository: its folders of configuration, which calls which, and its symbolic links.

A survey serves both engines at once, so it takes in every file that either would load.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tillage.hcl.memo import Memo, Source
from tillage.hcl.module import Call, is_configuration
from tillage.hcl.syntax import parse
from tillage.hcl.tree import Kind, Route, Tree, UnreadableError, child, resolve

_CACHES = frozenset({".git", ".terraform", ".terragrunt-cache", ".external_modules", "node_modules", ".venv"})
_OUTLINED = re.compile(rb"module|backend|cloud|state_store|provider")
_SOURCE = re.compile(rb'source"?\s*[=:]\s*"([^"\n]*)"')


@dataclass(frozen=True, slots=True)
class Outline:
    """The little that finding stacks needs to know of a folder's configuration."""

    sources: tuple[str, ...]
    """Of local module calls."""
    computed_source: bool
    has_backend: bool
    has_provider: bool


@dataclass(frozen=True, slots=True)
class Folder:
    outline: Outline
    calls: tuple[Route, ...]
    sources: tuple[Source, ...]


class Survey:
    """`known` holds folders that are the same as in another survey, and need not be read again."""

    def __init__(self, tree: Tree, known: Mapping[str, Folder] | None = None) -> None:
        self.tree = tree
        self.listings = _walk(tree)
        self.links = {
            child(path, name): resolve(tree, name, path)
            for path, entries in self.listings.items()
            for name, kind in entries.items()
            if kind is Kind.LINK
        }
        self.configured = frozenset(path for path, entries in self.listings.items() if files_in(entries))
        self._folders = dict(known or {})

    def folder(self, path: str) -> Folder:
        """Any real folder, also one that is absent, ignored or inside a submodule."""
        if path not in self._folders:
            sources = tuple((name, self._read(child(path, name))) for name in files_in(self._entries(path)))
            outline = outline_of(sources)
            calls = tuple(resolve(self.tree, source, path) for source in outline.sources)
            self._folders[path] = Folder(outline, calls, sources)
        return self._folders[path]

    def _entries(self, path: str) -> Mapping[str, Kind]:
        return self.listings.get(path) or _readable_entries(self.tree, path)

    def _read(self, path: str) -> bytes:
        try:
            return self.tree.read(path) or b""
        except UnreadableError:  # the folder stays a stack, and its run names the cause
            return b""


def files_in(entries: Mapping[str, Kind]) -> list[str]:
    return sorted(
        name for name, kind in entries.items() if kind is not Kind.FOLDER and is_configuration(name)
    )


def _readable_entries(tree: Tree, path: str) -> Mapping[str, Kind]:
    try:
        return tree.entries(path)
    except UnreadableError:  # such as a container's volume, owned by another user
        return {}


def _walk(tree: Tree) -> dict[str, Mapping[str, Kind]]:
    ignored = tree.ignored()
    listings: dict[str, Mapping[str, Kind]] = {}
    pending = ["."]
    while pending:
        path = pending.pop()
        entries = _readable_entries(tree, path)
        if path != "." and ".git" in entries:  # a submodule or a worktree: another repository's stacks
            continue
        if ignored:
            entries = {name: kind for name, kind in entries.items() if child(path, name) not in ignored}
        listings[path] = entries
        pending += [child(path, n) for n, kind in entries.items() if kind is Kind.FOLDER and n not in _CACHES]
    return listings


@Memo
def outline_of(files: Sequence[Source]) -> Outline:
    calls, kinds = [], set()
    for name, data in files:
        if not _OUTLINED.search(data):
            continue
        body = parse(data, name)
        if body.broken:  # one error can hide every block after it
            calls += [Call("", source.decode(errors="replace"), None) for source in _SOURCE.findall(data)]
        for block in body.blocks:
            kinds.add(block.type)
            if block.type == "terraform":
                kinds.update(inner.type for inner in block.body.blocks)
            elif block.type == "module" and (source := block.body.attributes.get("source")) is not None:
                calls.append(Call("", source if isinstance(source, str) else None, None))
    return Outline(
        sources=tuple(sorted({c.source.replace("\\", "/") for c in calls if c.source and c.is_local})),
        computed_source=any(call.source is None for call in calls),
        has_backend=not kinds.isdisjoint(("backend", "cloud", "state_store")),
        has_provider="provider" in kinds,
    )
