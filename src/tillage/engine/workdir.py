"""A stack's folder, and the engine that runs in it."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tillage.engine import command
from tillage.engine.install.select import Engine
from tillage.engine.install.versions import Version
from tillage.errors import TillageError
from tillage.hcl.tree import DiskTree
from tillage.sandbox.folder import Folder
from tillage.sandbox.site import Launch, Site


@dataclass
class Workdir:
    site: Site
    folder: Path
    engine: Engine
    env: Mapping[str, str]
    stop: command.Stop
    reads: list[Path] = field(default_factory=list)
    """Provider packages that the engine may have to start itself."""
    may_create_workspace: bool = True
    """False if `TF_WORKSPACE` was typed and not configured: a slip must not select an empty state."""
    fetcher: Callable[[Launch], command.Result] | None = None
    """Runs the commands that download modules, with credentials that no other command has."""

    @property
    def tree(self) -> DiskTree:
        return DiskTree(self.site.source, confined=self.site.confined)

    @property
    def writer(self) -> Folder:
        return Folder(self.site.source, self.site.confined)

    @property
    def data_dir(self) -> Path:
        return self.folder / (self.env.get("TF_DATA_DIR") or ".terraform")

    def relative(self, path: Path) -> str:
        return os.path.relpath(path, self.site.source)

    def read(self, path: Path) -> bytes | None:
        if (file := self.tree.open(self.relative(path))) is None:
            return None
        with file:
            if os.fstat(file.fileno()).st_size > command.MAX_OUTPUT:
                raise TillageError(f"{self.relative(path)} is larger than the limit of 1 GiB")
            return file.read()

    def since(self, *, tofu: str, terraform: str | None) -> bool:
        """Whether the engine has a feature, given the versions that brought it."""
        first = tofu if self.engine.name == "tofu" else terraform
        return first is not None and Version.parse(self.engine.version) >= Version.parse(first)

    def run(
        self,
        args: Sequence[str],
        env: Mapping[str, str] | None = None,
        lines: Callable[[str], None] | None = None,
    ) -> command.Result:
        return command.run(self.site, self._launch(args, env), self.stop, lines)

    def fetching(self, args: Sequence[str]) -> command.Result:
        """Run `get`, which `args` begin with."""
        return self.fetcher(self._launch(args, None)) if self.fetcher else self.run(args)

    def capture(self, args: Sequence[str], env: Mapping[str, str] | None = None) -> bytes:
        return self.checked(command.capture(self.site, self._launch(args, env), self.stop)).data

    def checked(self, result: command.Result) -> command.Result:
        if result.status:
            self.stop.check()
            # A confined process's signal arrives as a shell would report it.
            if result.status < 0 or result.status > 128:
                raise command.KilledError(f"the engine was killed by signal {abs(result.status) % 128}")
            raise TillageError(result.cause)
        return result

    def _launch(self, args: Sequence[str], env: Mapping[str, str] | None) -> Launch:
        return Launch(
            [str(self.engine.path), *args],
            self.folder,
            {"CHECKPOINT_DISABLE": "1", "TF_IN_AUTOMATION": "1", **self.env, **(env or {})},
            reads=[self.engine.path, *self.reads],
            # Git may ask for a passphrase. Other commands must not get the terminal's Ctrl-C as well
            # as ours: on a second signal the engine quits without saving its state.
            terminal=args[0] in ("get", "init"),
        )
