"""The real engines, behind a script that notes each command, and real providers in other guises."""

import json
import os
import shutil

from tests import programs
from tillage.engine.host.host import SMALL_BYTES

ENGINES = {"tofu": programs.TOFU, "terraform": programs.TERRAFORM, "old-terraform": programs.OLD_TERRAFORM}
REGISTRIES = ("registry.opentofu.org", "registry.terraform.io")


class Spy:
    def __init__(self, folder, engine):
        self.log = folder / "engine.log"
        self.path = folder / "spy" / ENGINES[engine].name
        self.path.parent.mkdir()
        self.path.write_text(
            f'#!/bin/sh\necho "$1 ${{TF_REATTACH_PROVIDERS:-{{\\}}}}" >> {self.log}\nexec {ENGINES[engine]} "$@"\n'
        )
        self.path.chmod(0o755)

    def hosted(self, command):
        """For each time the command ran since last asked, the types of the providers it attached to."""
        calls = [line.split(" ", 1) for line in self.log.read_text().splitlines()]
        self.log.write_text("".join(f"{name} {rest}\n" for name, rest in calls if name != command))
        return [{a.rpartition("/")[2] for a in json.loads(rest)} for name, rest in calls if name == command]


def binary(name, plugins=programs.PLUGINS):
    return next(plugins.glob(f"registry.terraform.io/hashicorp/{name}/*/*/terraform-provider-*"))


def add_provider(mirror, name, version, content):
    """Put a program, given as a path or as a script, into a filesystem mirror."""
    for registry in REGISTRIES:
        path = mirror / registry / "hashicorp" / name / version / binary("null").parent.name
        path.mkdir(parents=True, exist_ok=True)
        path /= f"terraform-provider-{name}_v{version}"
        if isinstance(content, str):
            path.write_text(content)
        else:
            shutil.copyfile(content, path)
        path.chmod(0o755)
        yield path


def mirror_of(mirror, *, large=False, **providers):
    """`large` pads each program to the size at which the host relays its calls instead of splicing."""
    for name, content in providers.items():
        version = "1.0.0" if isinstance(content, str) else content.parent.parent.name
        for path in add_provider(mirror, name, version, content):
            if large:
                os.truncate(path, SMALL_BYTES + 1)
    return mirror
