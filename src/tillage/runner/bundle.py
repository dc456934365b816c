"""What a plan leaves beside its source, so that any runner can apply it."""

import shutil
from pathlib import Path

import msgspec

from tillage.engine.initialize import Needs
from tillage.engine.policy.rules import Rules
from tillage.hcl.tree import DiskTree
from tillage.runner.backend import Keeper


class Manifest(msgspec.Struct, frozen=True):
    """What an apply must know of its plan. Runs cannot write to it."""

    needs: Needs
    kept_by: Keeper
    folder: str
    """The stack's real folder, below the source."""
    seen_as: str
    inputs: str
    """A digest of the variables that the plan embeds."""
    rules: Rules
    """Those from the server that the plan was held to."""
    secrets: set[str]
    """To mask in the apply's log, as the plan may have copied them."""


def fill(bundle: Path, manifest: Manifest, plan_file: Path) -> None:
    (bundle / "manifest.json").write_bytes(msgspec.json.encode(manifest))
    saved = DiskTree(plan_file.parent, confined=True).open(plan_file.name)
    assert saved
    with saved, open(bundle / "plan", "xb") as copy:
        shutil.copyfileobj(saved, copy)


def manifest(bundle: Path) -> Manifest:
    return msgspec.json.decode((bundle / "manifest.json").read_bytes(), type=Manifest)


def take_plan(bundle: Path, plan_file: Path) -> None:
    shutil.move(bundle / "plan", plan_file)
