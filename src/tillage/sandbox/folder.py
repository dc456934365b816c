"""Writes below a folder that a run's processes can change at the same time."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from tillage.errors import TillageError


@dataclass(frozen=True)
class Folder:
    """When confined, no link below `root` is followed, so that nothing outside it is written."""

    root: Path
    confined: bool

    def write(self, path: Path, data: bytes) -> None:
        with self._parent(path) as parent:
            draft = f".tillage-{os.urandom(6).hex()}"
            with open(
                os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644, dir_fd=parent), "wb"
            ) as out:
                out.write(data)
            os.replace(draft, path.name, src_dir_fd=parent, dst_dir_fd=parent)

    def link(self, path: Path, target: Path) -> None:
        """Point `path` at `target`, unless a real file or folder is there."""
        with self._parent(path) as parent:
            with suppress(OSError):
                if os.readlink(path.name, dir_fd=parent) != str(target):
                    os.unlink(path.name, dir_fd=parent)
            with suppress(FileExistsError):
                os.symlink(target, path.name, dir_fd=parent)

    def remove(self, path: Path) -> None:
        with self._parent(path) as parent, suppress(FileNotFoundError):
            os.unlink(path.name, dir_fd=parent)

    @contextmanager
    def _parent(self, path: Path) -> Iterator[int]:
        start = self.root if self.confined else Path(path.anchor)
        flags = os.O_DIRECTORY | getattr(os, "O_PATH", os.O_RDONLY)
        handle = os.open(start, flags)
        try:
            for name in path.parent.relative_to(start).parts:
                if self.confined and name == "..":
                    raise PermissionError(0, "it is outside the run's folder")
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=handle)
                child = os.open(name, flags | (os.O_NOFOLLOW if self.confined else 0), dir_fd=handle)
                os.close(handle)
                handle = child
            yield handle
        except OSError as error:
            raise TillageError(
                f"cannot write {os.path.relpath(path, self.root)}: {error.strerror}"
            ) from error
        finally:
            os.close(handle)
