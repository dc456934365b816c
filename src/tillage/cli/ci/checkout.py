"""Leaves a stack's folder as the job found it, even if the job is killed.

The engine's data stays in `.terraform`: the paths of downloaded modules end up in plans and states.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tillage.cli.local.supplied import alone_in
from tillage.engine.providers import lockfile
from tillage.sandbox.process import Lifeline


@contextmanager
def borrowed(folder: Path) -> Iterator[None]:
    data, lock = folder / ".terraform", folder / lockfile.NAME
    # The record of the backend holds its settings, passwords included.
    record = data / "terraform.tfstate"
    with alone_in(folder):
        kept = {path: path.read_bytes() for path in (lock, record) if path.is_file()}
        ours = [record if os.path.lexists(data) else data, *([] if os.path.lexists(lock) else [lock])]
        lifeline = Lifeline('rm -rf "$@"', *map(str, ours))
        try:
            yield
        finally:
            lifeline.release(run=True)
            for path, content in kept.items():
                if not path.is_file() or path.read_bytes() != content:
                    path.write_bytes(content)
