"""The engine's `init`, with providers taken from the store.

The folder ends up as the plain engine would leave it: the same lock file, modules and backend.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tillage.engine import command, configuration
from tillage.engine.configuration import Configuration
from tillage.engine.host.host import Host
from tillage.engine.options import Options
from tillage.engine.providers import lockfile
from tillage.engine.providers.lockfile import Entry, full_address
from tillage.engine.providers.resolve import Resolved, Resolver
from tillage.engine.providers.store import Package
from tillage.engine.workdir import Workdir
from tillage.errors import TillageError

if TYPE_CHECKING:
    from tillage.engine.state import Contents

_NOT_FOUND = re.compile(r"provider\s+([\w.:-]+/[\w-]+/[\w-]+)\s+was\s+not\s+found\s+in\s+any")
_NO_WORKSPACE = re.compile(r'selected\s+workspace\s+"[^"]*"\s+does\s+not\s+exist')


@dataclass(frozen=True)
class Needs:
    """What the host serves to a plan, and later to its apply."""

    providers: tuple[str, ...]
    types: frozenset[str] | None
    runs_commands: bool


class Initializer:
    def __init__(self, workdir: Workdir, resolver: Resolver, host: Host, options: Options) -> None:
        self.resolved: dict[str, Resolved] = {}
        self._workdir = workdir
        self._resolver = resolver
        self._host = host
        self._options = options
        self._lock_path = workdir.folder / lockfile.NAME
        self._lock = lockfile.read(workdir.read(self._lock_path))
        self._pins: Mapping[str, Entry] = {}
        self._overridden = {full_address(name, workdir.engine.name) for name in resolver.sources.overridden}

    def packages(self, addresses: Iterable[str]) -> list[Package]:
        return [self.resolved[address].package for address in addresses if address in self.resolved]

    def plainly(self) -> None:
        self._workdir.checked(self._init(self._resolver.sources.init_options, {}))

    def choose_providers(self, config: Configuration, pins: Mapping[str, Entry]) -> Configuration:
        """Download modules, and settle every provider that the code names."""
        self._pins = pins
        if config.downloads or config.doubtful:
            config = self._get_modules()
        try:
            self._resolve(config.providers)
        except TillageError:
            self._get_modules()  # if the code is at fault, this says in which file and line
            raise
        return config

    def finish(self, known_state: bytes | None) -> "Contents | None":
        """Set up the backend, and add the providers that only the state or the tests name."""
        workdir = self._workdir
        self._write_lock(self._lock)
        standing_in = {*self.resolved, *self._lock, *self._overridden}
        # With nowhere to install from, `init` names any provider that we have not accounted for.
        nowhere = [f"-plugin-dir={workdir.site.inside(workdir.site.scratch)}/none"]
        (workdir.site.scratch / "none").mkdir(exist_ok=True)
        others: set[str] = set()
        while True:
            result = self._init(nowhere, self._host.standing_in(standing_in | others))
            missing = set(_NOT_FOUND.findall(result.cause)) - standing_in - others if result.status else None
            if not missing:
                break
            others |= {full_address(address, workdir.engine.name) for address in missing}
        workdir.writer.remove(workdir.data_dir / "plugin_path")
        workdir.checked(result)
        contents = self.read_state(known_state, self._host.standing_in(standing_in | others))
        kept = lockfile.read(workdir.read(self._lock_path))
        others |= {*kept, *(contents.providers if contents else ())}
        self._resolve({full_address(address, workdir.engine.name): () for address in others})
        self._write_lock(kept)
        self._link()
        return contents

    def restore(self) -> None:
        """Bring back the providers of a folder that was initialised on another machine."""
        self._resolve(dict.fromkeys(self._lock, ()))
        self._link()

    def read_state(self, known: bytes | None, env: Mapping[str, str]) -> "Contents | None":
        from tillage.engine import state

        if known is not None and (contents := state.read(known)):
            return contents
        variables = self._options.variables if self._workdir.since(tofu="1.8.0", terraform=None) else []
        return state.read(self._workdir.capture(["state", "pull", *variables], env))

    def _get_modules(self) -> Configuration:
        workdir = self._workdir
        variables = self._options.variables if workdir.since(tofu="1.8.0", terraform="1.15.0") else []
        workdir.checked(workdir.run(["get", "-no-color", *variables]))
        manifest = workdir.read(workdir.data_dir / "modules/modules.json")
        return configuration.read(
            workdir.tree, workdir.relative(workdir.folder), workdir.engine.name, manifest
        )

    def _init(self, sources: list[str], env: Mapping[str, str]) -> command.Result:
        args = ["init", "-input=false", "-no-color", *sources, *self._options.init, *self._options.variables]
        result = self._workdir.run(args, env)
        configured = "TF_WORKSPACE" in self._workdir.env and self._workdir.may_create_workspace
        if result.status and configured and _NO_WORKSPACE.search(result.text):
            # The backend makes a workspace when it is first used, but `init` insists on finding it.
            return self._workdir.run(args, {**env, "TF_WORKSPACE": "default"})
        return result

    def _resolve(self, wanted: Mapping[str, tuple[str, ...]]) -> None:
        for address in sorted(wanted.keys() - self.resolved.keys() - self._overridden):
            self.resolved[address] = self._resolver.resolve(address, wanted[address], self._lock, self._pins)

    def _write_lock(self, current: Mapping[str, Entry]) -> None:
        entries = {**current, **{address: found.entry for address, found in self.resolved.items()}}
        if entries != current:
            self._workdir.writer.write(self._lock_path, lockfile.render(entries, self._workdir.engine.name))

    def _link(self) -> None:
        workdir = self._workdir
        for package in self.packages(self.resolved):
            workdir.writer.link(
                workdir.data_dir / "providers" / package.place, workdir.site.inside(package.files)
            )
            workdir.reads.append(package.files)
