"""`tillage find`."""

import json
import os
import posixpath
from dataclasses import asdict
from pathlib import Path

import click

from tillage.hcl.affected import changes_since
from tillage.hcl.stacks import find_stacks, repository_root
from tillage.hcl.tree import DiskTree, lineage


@click.command()
@click.option("--since", metavar="REF", help="Only the stacks that changes since this git ref affect.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line, with the settings.")
def find(since: str | None, as_json: bool) -> None:
    """List the stacks below here, or those a change affects."""
    root = repository_root(Path.cwd())
    here = Path.cwd().relative_to(root).as_posix()
    stacks = find_stacks(DiskTree(root)) if since is None else changes_since(root, since)
    shown = {
        posixpath.relpath(stack.path, here) + stack.name.removeprefix(stack.path): stack
        for stack in stacks
        if here in lineage(stack.path)
    }
    for label, stack in sorted(shown.items()):
        click.echo(json.dumps({"stack": label, **asdict(stack)}) if as_json else os.fsencode(label))
