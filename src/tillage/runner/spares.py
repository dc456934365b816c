"""Checkouts that jobs have finished with. Comparing a file costs far less than making and deleting it.

A spare is never trusted: `archive.unpack` keeps only what equals the next job's own source.
"""

import hashlib
import time
from contextlib import suppress
from pathlib import Path

from tillage.engine.cache import remove_tree
from tillage.errors import TillageError
from tillage.runner import archive

_KEPT = 8
_WORTH_BYTES = 1 << 20


def kind(project: str, *, unreviewed: bool) -> str:
    return hashlib.sha256(repr((project, unreviewed)).encode()).hexdigest()[:32]


class Spares:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def take(self, kind: str, target: Path) -> bool:
        """Move the newest spare of this kind to `target`, if there is one."""
        for spare in sorted(self._folder.glob(f"*-{kind}"), reverse=True):
            with suppress(OSError):  # another job was first
                spare.rename(target)
                return True
        return False

    def keep(self, kind: str, source: Path, tar: Path) -> None:
        """Put away a checkout that no process uses, less all that its job wrote, which may be secret."""
        clean = tar.with_name("clean")
        with suppress(OSError, TillageError, RecursionError):
            if tar.stat().st_size < _WORTH_BYTES:
                return
            clean.mkdir()
            with open(tar, "rb") as file:
                archive.unpack(file, clean, spare=source)
            self._folder.mkdir(exist_ok=True)
            clean.rename(self._folder / f"{time.time_ns()}-{kind}")
            for old in sorted(self._folder.iterdir())[:-_KEPT]:
                remove_tree(old.rename(tar.with_name(old.name)))
