"""The data folder of a server or a runner."""

import fcntl
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tillage.errors import TillageError, UsageError


@contextmanager
def owned(folder: Path) -> Iterator[None]:
    """Make the data folder private, and keep other servers and runners out of it while we live."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if folder.stat().st_mode & stat.S_ISVTX:
            raise UsageError(f"{folder} is shared with other users; pass a --data folder of its own")
        folder.chmod(0o700)
        lock = (folder / "lock").open("w")
    except OSError as error:
        raise TillageError(f"cannot use {folder} as the data folder: {error.strerror}") from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise TillageError(
                f"another server or runner is using {folder}; stop it, or pass another --data"
            ) from None
        yield
