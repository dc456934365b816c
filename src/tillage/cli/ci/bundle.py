"""A saved plan with all that its apply needs beside the commit: modules, lock file and generated files."""

import os
import stat
from collections.abc import Collection, Mapping
from pathlib import Path

import msgspec
import zstandard

from tillage.engine.changes import Change
from tillage.engine.initialize import Needs
from tillage.engine.policy.rules import Finding
from tillage.errors import TillageError
from tillage.hcl.module import Engine

_MAX_BYTES = 1 << 30
Stamps = Mapping[str, tuple[int, int]]


class Manifest(msgspec.Struct, frozen=True):
    stacks: tuple[str, ...]
    """All that the plan job took."""
    has_changes: bool
    changes: tuple[Change, ...]
    findings: tuple[Finding, ...]
    needs: Needs
    engine: Engine
    version: str
    folder: str
    variables: tuple[str, ...]
    """COMMAND's -var and -var-file, since a plan does not keep ephemeral values."""
    basis: dict[str, str]
    """Digests of what makes the plan stale by changing."""
    known_hold: str | None
    """The server's hold, which the plan job has shown."""
    secrets: frozenset[str]


class File(msgspec.Struct, frozen=True):
    mode: int
    content: bytes
    """For a link, its target."""


class Bundle(msgspec.Struct, frozen=True):
    """Only ever in this process's memory: a container's /dev/shm is too small for large generated files."""

    manifest: Manifest
    plan: bytes
    files: dict[str, File]

    def restore(self, root: Path) -> None:
        for name, file in self.files.items():
            (path := root / name).parent.mkdir(parents=True, exist_ok=True)
            path.unlink(missing_ok=True)
            if stat.S_ISLNK(file.mode):
                path.symlink_to(os.fsdecode(file.content))
            else:
                path.write_bytes(file.content)
                path.chmod(stat.S_IMODE(file.mode))


def stamps(root: Path, skipped: Collection[Path] = ()) -> Stamps:
    """Of every file and link below a folder, outside git's own."""
    found = {}
    pending = [root] if root.is_dir() else []
    while pending:
        with os.scandir(pending.pop()) as entries:
            for entry in entries:
                status = entry.stat(follow_symlinks=False)
                if stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
                    found[os.path.relpath(entry.path, root)] = (status.st_size, status.st_ctime_ns)
                elif stat.S_ISDIR(status.st_mode) and entry.name != ".git" and Path(entry) not in skipped:
                    pending.append(Path(entry))
    return found


def pack(manifest: Manifest, plan: Path, root: Path, names: Collection[str]) -> bytes:
    if sum((root / name).lstat().st_size for name in names) > _MAX_BYTES:
        raise TillageError("the plan's modules and generated files are over the limit of 1 GiB")
    bundle = Bundle(manifest, plan.read_bytes(), {name: _read(root / name) for name in names})
    return zstandard.compress(msgspec.msgpack.encode(bundle))


def unpack(data: bytes) -> Bundle:
    try:
        return msgspec.msgpack.decode(zstandard.decompress(data), type=Bundle)
    except msgspec.DecodeError:
        raise TillageError("another version of Tillage saved the plan; run the plan job again") from None


def _read(path: Path) -> File:
    return File(path.lstat().st_mode, os.readlink(bytes(path)) if path.is_symlink() else path.read_bytes())
