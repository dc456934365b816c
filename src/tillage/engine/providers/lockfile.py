"""`.terraform.lock.hcl`, read and written as the engine does."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from tillage.errors import TillageError
from tillage.hcl.syntax import parse

NAME = ".terraform.lock.hcl"
REGISTRIES = {"tofu": "registry.opentofu.org", "terraform": "registry.terraform.io"}
_ADDRESS = re.compile(r"\w[\w.-]*(:\d+)?/\w[\w-]*/\w[\w-]*")
_VERSION = re.compile(r"\d[\w.+-]*")


@dataclass(frozen=True)
class Entry:
    version: str
    hashes: tuple[str, ...]
    # The engine does not rewrite the file for a change of constraints alone.
    constraints: str = field(default="", compare=False)


def full_address(source: str, engine: str) -> str:
    """The provider's `host/namespace/type`, safe to use as a relative path."""
    parts = source.lower().split("/")
    address = "/".join([REGISTRIES[engine], "hashicorp"][: max(0, 3 - len(parts))] + parts)
    if not _ADDRESS.fullmatch(address):
        raise TillageError(f"{source!r} is not a provider's source address")
    return address


def read(data: bytes | None) -> dict[str, Entry]:
    """Refuses a damaged file: to skip an entry would be to unlock its provider."""
    body = parse(data or b"", NAME)
    if body.broken:
        raise TillageError(f"{NAME} is not valid HCL; repair it, or restore it from git")
    entries = {}
    for block in (block for block in body.blocks if block.type == "provider"):
        address, values = "/".join(block.labels), block.body.attributes
        version, hashes = values.get("version"), values.get("hashes", [])
        constraints = values.get("constraints", "")
        if not (
            _ADDRESS.fullmatch(address)
            and address not in entries
            and isinstance(version, str)
            and _VERSION.fullmatch(version)
            and isinstance(hashes, list)
            and isinstance(constraints, str)
        ):
            raise TillageError(f"{NAME}: the entry for {address!r} is malformed or repeated; repair it")
        entries[address] = Entry(version, tuple(sorted({str(digest) for digest in hashes})), constraints)
    return entries


def render(entries: Mapping[str, Entry], engine: str) -> bytes:
    lines = [
        f'# This file is maintained automatically by "{engine} init".',
        "# Manual edits may be lost in future updates.",
    ]
    for address, entry in sorted(entries.items(), key=lambda item: item[0].split("/")):
        lines += ["", f"provider {_quote(address)} {{"]
        if entry.constraints:
            lines += [
                f"  version     = {_quote(entry.version)}",
                f"  constraints = {_quote(entry.constraints)}",
            ]
        else:
            lines += [f"  version = {_quote(entry.version)}"]
        if entry.hashes:
            lines += ["  hashes = [", *(f"    {_quote(digest)}," for digest in entry.hashes), "  ]"]
        lines += ["}"]
    return "\n".join([*lines, ""]).encode()


def written_by(data: bytes | None) -> str | None:
    """The engine that wrote the file, which tells what an existing stack has been run with."""
    found = re.search(rb'maintained automatically by "(tofu|terraform) init"', (data or b"")[:200])
    return found[1].decode() if found else None


def _quote(text: str) -> str:
    escaped = re.sub(r'[\x00-\x1f"\\$%]', lambda found: f"\\u{ord(found[0]):04x}", text)
    return f'"{escaped}"'
