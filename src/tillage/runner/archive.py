"""Packs and unpacks tar files whose content a repository chose."""

import os
import shutil
import tarfile
from pathlib import Path, PurePosixPath
from typing import IO

from tillage.errors import TillageError

MAX_BYTES = 2 << 30
MAX_FILES = 500_000
_LFS = b"version https://git-lfs"
_CAUSE = "TILLAGE.cause"


def unpack(archive: IO[bytes], folder: Path, causes: dict[str, str] | None = None) -> list[str]:
    """Unpack into an empty folder. Returns the paths that are hollow: submodules and LFS pointers.

    `causes` receives, by path, why the server could not fetch them.

    Links are made last, so that nothing is ever written through one. They may point anywhere, which
    `tarfile`'s own safe filter would refuse.
    """
    links, hollow = [], set()
    limit = _Limit("the source")
    try:
        with tarfile.open(fileobj=archive, mode="r:") as tar:
            for member in tar:
                limit.count(member)
                name = PurePosixPath(member.name)
                if name.is_absolute() or ".." in name.parts:
                    raise TillageError(f"the source holds the path {member.name!r}, which leaves its folder")
                hollow.discard(str(name.parent))
                if causes is not None and _CAUSE in member.pax_headers:
                    causes[str(name)] = member.pax_headers[_CAUSE]
                path = folder / name
                if member.issym():
                    links.append((path, member.linkname))
                elif member.isdir():
                    path.mkdir(parents=True, exist_ok=True)
                    hollow.add(str(name))
                elif member.isfile() and (content := tar.extractfile(member)):
                    start = content.read(len(_LFS))
                    hollow |= {str(name)} if start == _LFS else set()
                    with open(path, "xb") as file:
                        file.write(start)
                        shutil.copyfileobj(content, file)
                    os.chmod(path, member.mode & 0o755 | 0o600)
                    os.utime(path, (member.mtime, member.mtime))
        for path, target in links:
            if path.parent.resolve() != path.parent:
                raise TillageError(f"the source holds {path.relative_to(folder)}, which lies behind a link")
            path.symlink_to(target)
    except (tarfile.TarError, OSError) as error:
        raise TillageError(f"the source cannot be unpacked: {error}") from error
    return sorted(hollow)


def pack(folder: Path, archive: IO[bytes]) -> None:
    limit = _Limit("what the plan left behind")
    with tarfile.open(fileobj=archive, mode="w:") as tar:

        def admit(member: tarfile.TarInfo) -> tarfile.TarInfo:
            limit.count(member)
            tar.inodes.clear()  # type: ignore[attr-defined]  # so that a hard link is stored as a file
            member.mtime = int(member.mtime)  # a fraction would cost every file a second header
            return member

        for path in sorted(folder.iterdir()):
            tar.add(path, path.name, filter=admit)


class _Limit:
    def __init__(self, what: str) -> None:
        self._what = what
        self._bytes = self._files = 0

    def count(self, member: tarfile.TarInfo) -> None:
        self._bytes += member.size
        self._files += 1
        if self._bytes > MAX_BYTES or self._files > MAX_FILES:
            raise TillageError(
                f"{self._what} is over the limit of {MAX_BYTES >> 30} GiB or {MAX_FILES:,} files"
            )
