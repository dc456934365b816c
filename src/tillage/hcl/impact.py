"""Decides whether a set of changed paths reaches a stack. In doubt, it does.

Changes are indexed by folder and each module is judged once, so the time is linear in the repository.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cache

from tillage.hcl.globs import is_glob, matches
from tillage.hcl.module import is_configuration
from tillage.hcl.paths import ANY, MODULE
from tillage.hcl.reads import Read, reads_of, template_as_source
from tillage.hcl.roots import is_loaded_variables
from tillage.hcl.stacks import CONFIG_FILE, Stack
from tillage.hcl.survey import Survey
from tillage.hcl.tree import Route, UnreadableError, child, join, lineage, parent, resolve

_VERSION_FILES = (".terraform-version", ".opentofu-version")
_LOCK_FILE = ".terraform.lock.hcl"
_VARIABLES = (".tfvars", ".tfvars.json")
# What no plan depends on unless the configuration names it: documents, tests, hidden files, engine output.
_INERT_FILE = re.compile(
    r"\..*|(readme|licen[cs]e|changelog|notice|codeowners)(\.txt)?|.*(~|#)"
    r"|.*\.(md|markdown|rst|adoc|tfstate|tfstate\.backup|tfplan|(tf|tofu)(test|mock)\.(hcl|json))",
    re.IGNORECASE | re.DOTALL,
)
_INERT_FOLDER = re.compile(r"\..*|docs?|examples?|tests?")


class Impact:
    """`configured` is every folder with configuration, before or after the change."""

    def __init__(
        self, survey: Survey, stacks: Sequence[Stack], changed: Iterable[str], configured: Collection[str]
    ) -> None:
        self._survey = survey
        self._configured = configured
        self._changed = frozenset(changed)
        self._changed_below = _by_folder(self._changed)
        self._links_below = _by_folder(survey.links)
        self._owned_changes = self._by_owner(self._changed)
        self._owned_links = self._by_owner(survey.links)
        self._variable_files = {join(stack.path, name) for stack in stacks for name in stack.var_files}
        edited = {parent(path) for path in self._changed if is_configuration(_name(path))}
        self._edited = frozenset(edited)
        self._shared_code_edited = bool(edited - {stack.path for stack in stacks})
        self._reads = cache(self._module_reads)
        self._touches_module = cache(self._module_changed)
        self._touches_pattern = cache(self._pattern_changed)
        self._touches_glob = cache(self._glob_changed)
        self._touches_folder = cache(lambda path: self._route_changed(resolve(survey.tree, path)))

    def reaches(self, stack: Stack) -> bool:
        if self._settings_changed(stack) or any(map(self._touches_glob, stack.watch)):
            return True
        if any(self._touches_folder(policy.path) for policy in stack.policies):
            return True
        for module in self._modules(stack.path):
            if self._touches_module(module):
                return True
            if self._reads_changed(self._reads(module), module, stack.path):
                return True
        return False

    def _modules(self, root: str) -> Iterator[str]:
        seen, pending = {root}, [root]
        while pending:
            yield (module := pending.pop())
            called = {call.path for call in self._survey.folder(module).calls} - seen
            seen |= called
            pending += called

    def _settings_changed(self, stack: Stack) -> bool:
        """What counts for a root module only: variables, the lock file and the engine's version."""
        entries = self._survey.listings[stack.path]
        variables = [*filter(is_loaded_variables, entries), *stack.var_files]
        routes = [resolve(self._survey.tree, name, stack.path) for name in variables]
        if any(map(self._route_changed, routes)):
            return True
        if any(map(self._file_changed, (child(stack.path, _LOCK_FILE), *self._version_files(stack.path)))):
            return True
        # Another variable file may be passed on the command line, unless it is known to be another stack's.
        for path in (*self._owned_changes.get(stack.path, ()), *self._owned_links.get(stack.path, ())):
            loaded = parent(path) == stack.path and is_loaded_variables(_name(path))
            spare = path.endswith(_VARIABLES) and path not in self._variable_files
            if (loaded or spare) and self._file_changed(path):
                return True
        sources = [(route.path, self._content(route.path)) for route in routes]
        return bool(sources) and self._reads_changed(reads_of(sources), stack.path, stack.path)

    def _version_files(self, folder: str) -> Iterator[str]:
        for name in _VERSION_FILES:
            for above in lineage(folder):
                yield child(above, name)
                if name in self._survey.listings[above]:
                    break

    def _module_changed(self, path: str) -> bool:
        folder = self._survey.folder(path)
        if path in self._edited or self._replaced(path):
            return True
        if any(not self._changed.isdisjoint(call.links) for call in folder.calls):
            return True
        if folder.outline.computed_source and self._shared_code_edited:
            return True
        if any(self._may_use(path, file) for file in self._owned_changes.get(path, ())):
            return True
        return any(self._link_changed(path, link) for link in self._owned_links.get(path, ()))

    def _link_changed(self, module: str, link: str) -> bool:
        route = self._survey.links[link]
        if parent(link) == module and is_configuration(_name(link)):
            return self._route_changed(route)
        if not self._may_use(module, link):
            return False
        if route.path not in self._survey.listings:
            return self._route_changed(route)
        # A linked folder counts as a subfolder would: without the modules and documents inside it.
        return not self._changed.isdisjoint(route.links) or any(
            self._owner(path) not in set(lineage(path)) - set(lineage(parent(route.path)))
            and _is_data(path, route.path)
            for path in self._changed_below.get(route.path, ())
        )

    def _may_use(self, module: str, path: str) -> bool:
        """Whether a file in a module's folder may be used in ways that cannot be seen, as by a script."""
        if not _is_data(path, module):
            return False
        if module != ".":
            return True
        # A repository's root holds everything else too, so here the configuration must mention the name.
        name = re.escape(path.partition("/")[0].encode(errors="replace"))
        mention = re.compile(rb"""["'/ ]%s["'/ \r\n]""" % name)
        return any(mention.search(data) for _, data in self._survey.folder(module).sources)

    def _module_reads(self, module: str) -> frozenset[Read]:
        return reads_of(self._survey.folder(module).sources)

    def _reads_changed(self, reads: Iterable[Read], module: str, root: str) -> bool:
        pending = list(reads)
        seen = set(pending)
        while pending:
            read = pending.pop()
            start = {MODULE: module, ANY: "."}.get(read.pattern[0], root)
            pattern = read.pattern if read.pattern[0] == ANY else f".{read.pattern[1:]}"
            if self._touches_pattern(start, pattern):
                return True
            if read.is_template and ANY not in pattern:
                template = self._content(resolve(self._survey.tree, pattern, start).path)
                inner = reads_of([template_as_source(template)]) - seen if b"file" in template else set()
                seen |= inner
                pending += inner
        return False

    def _pattern_changed(self, start: str, pattern: str) -> bool:
        known, unknown, rest = pattern.partition(ANY)
        if not unknown:
            return self._route_changed(resolve(self._survey.tree, pattern, start))
        if "/../" in rest:  # it climbs from an unknown depth
            return self._touches_pattern(".", ANY + "/" + rest.rpartition("/../")[2])
        if not known and not rest.strip(f"{ANY}/."):
            return any(_is_data(path, parent(path)) for path in self._changed)
        folder, _, stem = known.rpartition("/")
        route = resolve(self._survey.tree, folder or ".", start)
        if stem == "." and not folder:  # "${path.module}${var.suffix}"
            stem = ""
        glob = re.sub(r"[\[*?]", r"[\g<0>]", stem + ANY + rest).replace(ANY, "*").rstrip("/")
        glob = re.sub(r"/(\.?/)+", "/", glob).replace("*/", "*")
        return self._below_changed(route, glob)

    def _below_changed(self, route: Route, glob: str) -> bool:
        """Whether a change below a folder matches a glob, in which `*` spans folders too."""
        if self._replaced(route.path) or not self._changed.isdisjoint(route.links):
            return True
        for path in self._changed_below.get(route.path, ()):
            if any(fnmatchcase(_below(above, route.path), glob) for above in _down_to(path, route.path)):
                return True
        return any(
            self._route_changed(target)
            for link in self._links_below.get(route.path, ())
            if (target := self._survey.links[link]).path in self._survey.listings
            or fnmatchcase(_below(link, route.path), glob)
        )

    def _glob_changed(self, glob: str) -> bool:
        if not is_glob(glob):
            return self._route_changed(resolve(self._survey.tree, glob))
        folder = re.split(r"[*?]", glob)[0].rpartition("/")[0]
        route, rest = resolve(self._survey.tree, folder or "."), f"{glob[len(folder) :]}/**"
        if self._replaced(route.path) or not self._changed.isdisjoint(route.links):
            return True
        paths = (*self._changed_below.get(route.path, ()), *self._links_below.get(route.path, ()))
        return any(matches(rest, _below(path, route.path)) and self._file_changed(path) for path in paths)

    def _file_changed(self, path: str) -> bool:
        link = self._survey.links.get(path)
        return path in self._changed or (link is not None and self._route_changed(link))

    def _route_changed(self, route: Route) -> bool:
        """Whether anything changed on the way to a path, at it or below it, through any links."""
        seen, pending = {route}, [route]
        while pending:
            route = pending.pop()
            if route.path in self._changed_below or self._replaced(route.path):
                return True
            if not self._changed.isdisjoint(route.links):
                return True
            further = {self._survey.links[link] for link in self._links_below.get(route.path, ())} - seen
            seen |= further
            pending += further
        return False

    def _replaced(self, path: str) -> bool:
        """Whether the path itself changed, or a submodule or a former link above it."""
        return not self._changed.isdisjoint(lineage(path))

    def _content(self, path: str) -> bytes:
        try:
            return self._survey.tree.read(path) or b""
        except UnreadableError:
            return b""

    def _owner(self, path: str) -> str | None:
        return next((folder for folder in lineage(parent(path)) if folder in self._configured), None)

    def _by_owner(self, paths: Iterable[str]) -> dict[str | None, list[str]]:
        owned = defaultdict(list)
        for path in paths:
            owned[self._owner(path)].append(path)
        return owned


def _by_folder(paths: Iterable[str]) -> dict[str, list[str]]:
    below = defaultdict(list)
    for path in paths:
        for folder in lineage(parent(path)):
            below[folder].append(path)
    return dict(below)


def _is_data(path: str, folder: str) -> bool:
    """Whether a file below a folder is neither inert nor one of the kinds that have rules of their own."""
    *folders, name = _below(path, folder).split("/")
    if is_configuration(name) or name.endswith(_VARIABLES) or path == CONFIG_FILE:
        return False
    return not _INERT_FILE.fullmatch(name) and not any(map(_INERT_FOLDER.fullmatch, folders))


def _down_to(path: str, folder: str) -> Iterator[str]:
    for above in lineage(path):
        if above == folder:
            return
        yield above


def _below(path: str, folder: str) -> str:
    return path if folder == "." else path[len(folder) + 1 :]


def _name(path: str) -> str:
    return path.rpartition("/")[2]
