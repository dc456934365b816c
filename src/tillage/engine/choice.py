"""Picks a stack's engine from everything that has a say in it."""

import os
from dataclasses import dataclass
from pathlib import Path

from tillage.engine import configuration
from tillage.engine.configuration import Configuration
from tillage.engine.install.select import Engine, Progress, engine_name, select_engine, version_files
from tillage.engine.providers import lockfile
from tillage.errors import TillageError
from tillage.hcl.tree import Tree, child


@dataclass(frozen=True)
class Preference:
    name: str | None = None
    version: str | None = None


def choose(
    tree: Tree,
    folder: str,
    wanted: Preference,
    pinned: Preference,
    cache: Path,
    progress: Progress | None = None,
    fetch_into: Path | None = None,
) -> tuple[Engine, Configuration]:
    files = version_files(tree.read, folder)
    earlier = pinned.name
    if earlier is None and not os.environ.get("TILLAGE_ENGINE"):
        # The mere default must not take a stack away from the engine that wrote its lock file.
        earlier = lockfile.written_by(tree.read(child(folder, lockfile.NAME)))
    name = engine_name(wanted=wanted.name, pinned=earlier, version_files=files)
    config = configuration.read(tree, folder, name)
    # Planning an empty folder against a state would propose to destroy all of it.
    if not config.root.files:
        raise TillageError(f"the folder holds no configuration that {name} reads")
    engine = select_engine(
        name,
        wanted_version=wanted.version,
        version_files=files,
        required=config.required_versions,
        pinned_version=pinned.version if pinned.name == name else None,
        cache=cache,
        progress=progress,
        fetch_into=fetch_into,
    )
    return engine, config
