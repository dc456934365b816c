"""A commit as a tar, with its submodules and LFS files filled in.

What cannot be fetched stays hollow, an empty folder or a pointer, with the cause in its tar header:
only the stacks that read it need fail.
"""

import contextlib
import hashlib
import os
import tarfile
import tempfile
from dataclasses import astuple, dataclass
from typing import IO

from tillage.errors import TillageError
from tillage.server.projects import lfs
from tillage.server.projects.git import Git, GitError, Repository
from tillage.server.projects.reach import Place, Reach

_CAUSE = "TILLAGE.cause"  # runner.archive reads it
_MAX_BYTES = 2 << 30
_MAX_DEPTH = 8
_MAX_SUBMODULES = 500
_MAX_REMEMBERED = 10_000
_PATIENCE = 15


class Checkouts:
    def __init__(self, git: Git) -> None:
        self._git = git
        self._plain: set[str] = set()
        self._admitted: set[bytes] = set()

    def archive(self, reach: Reach, commit: str) -> IO[bytes]:
        for remembered in (self._plain, self._admitted):
            if len(remembered) > _MAX_REMEMBERED:
                remembered.clear()
        with contextlib.ExitStack() as on_failure:
            bare = on_failure.enter_context(self._git.archive(reach.project, commit))
            if self._is_plain(reach.project, commit):
                on_failure.pop_all()
                return bare
            file = on_failure.enter_context(tempfile.TemporaryFile(dir=reach.project.path.parent))
            with bare, tarfile.open(fileobj=file, mode="w:") as tar:
                _Checkout(self._git, reach, self._admitted, tar).add(reach.project, commit, bare, "", 0)
            file.flush()
            on_failure.pop_all()
        return file

    def _is_plain(self, repository: Repository, commit: str) -> bool:
        if commit not in self._plain:
            signs = ("-e", "filter=lfs", "-e", "[submodule")
            files = (".gitmodules", ":(glob)**/.gitattributes")
            if self._git.succeeds(repository, "grep", "-qiF", *signs, commit, "--", *files):
                return False
            self._plain.add(commit)
        return True


@dataclass
class _Checkout:
    git: Git
    reach: Reach
    admitted: set[bytes]
    tar: tarfile.TarFile
    submodules: int = 0

    def add(self, repository: Repository, commit: str, bare: IO[bytes], prefix: str, depth: int) -> None:
        pinned = self._submodules(repository, commit)
        bare.seek(0)
        with tarfile.open(fileobj=bare, mode="r:") as source:
            pointers = {
                member.name: pointer
                for member in source
                if member.isfile() and member.size < lfs.MAX_POINTER
                if (file := source.extractfile(member)) and (pointer := lfs.Pointer.parse(file.read()))
            }
            url = self._settings(repository, commit, ".lfsconfig").get("lfs.url") if pointers else None
            objects = lfs.Objects(self.git, self.reach, repository, url)
            room = _MAX_BYTES - self.tar.offset - os.fstat(bare.fileno()).st_size
            fitting = set()
            for name in sorted(pointers, key=lambda name: pointers[name].size):
                if (room := room - pointers[name].size) >= 0:
                    fitting.add(name)
            causes = objects.fetch({pointers[name] for name in fitting})
            for member in source.getmembers():
                name, content = member.name, source.extractfile(member) if member.isfile() else None
                member.name, member.pax_headers = prefix + name, {}
                if member.isdir() and name in pinned:
                    self._add_submodule(member, repository, *pinned[name], depth + 1)
                elif name in fitting and pointers[name] not in causes:
                    member.size = pointers[name].size
                    with open(objects.path(pointers[name]), "rb") as real:
                        self.tar.addfile(member, real)
                else:
                    if name in pointers:
                        cause = causes.get(pointers[name], "the source would be over the limit of 2 GiB")
                        member.pax_headers = {_CAUSE: cause}
                    self.tar.addfile(member, content)

    def _add_submodule(
        self, folder: tarfile.TarInfo, parent: Repository, commit: str, url: str | None, depth: int
    ) -> None:
        self.submodules += 1
        try:
            if url is None:
                raise TillageError(".gitmodules gives no URL for it")
            if depth > _MAX_DEPTH or self.submodules > _MAX_SUBMODULES or self.tar.offset > _MAX_BYTES:
                raise TillageError(
                    f"the limits are {_MAX_SUBMODULES} submodules, {_MAX_DEPTH} deep, and 2 GiB in all"
                )
            repository = self.reach.submodule(parent, url)
            self._fetch(repository, commit)
            bare = self.git.archive(repository, commit)
        except TillageError as error:
            folder.pax_headers = {_CAUSE: str(error)}
            self.tar.addfile(folder)
            return
        with bare:
            self.tar.addfile(folder)
            self.add(repository, commit, bare, f"{folder.name}/", depth)

    def _fetch(self, repository: Repository, commit: str) -> None:
        # A mirror that was filled with one stack's credential must not serve a stack that has none.
        secret = astuple(repository.credential) if repository.credential else None
        ticket = hashlib.sha256(repr((repository.path, secret)).encode()).digest()
        if ticket not in self.admitted:
            try:
                self.git.run(repository, "ls-remote", "--", repository.url, "HEAD", timeout=_PATIENCE)
            except GitError as error:
                place = Place.of(repository.url)
                if repository.credential or repository.as_server or place.scheme == "file":
                    raise
                raise GitError(
                    f"{error}\nThere is no fetch credential for {place.host}:{place.port}"
                ) from None
            self.admitted.add(ticket)
        ref = f"refs/pinned/{commit}"
        if self.git.succeeds(repository, "rev-parse", "--verify", ref):
            return
        try:
            self.git.fetch(repository, commit, ref)
        except GitError:
            # Some servers hand out only the commits that a branch or tag points at.
            for kind in ("heads", "tags"):
                self.git.fetch(repository, f"refs/{kind}/*", f"refs/{kind}/*")
            if not self.git.succeeds(repository, "update-ref", ref, commit):
                raise GitError(f"{repository.url} does not have the commit {commit}; push it") from None

    def _submodules(self, repository: Repository, commit: str) -> dict[str, tuple[str, str | None]]:
        """The commit and URL of each, by its path."""
        settings = self._settings(repository, commit, ".gitmodules")
        urls = {
            path: settings.get(f"{name.removesuffix('.path')}.url")
            for name, path in settings.items()
            if name.startswith("submodule.") and name.endswith(".path")
        }
        listing = os.fsdecode(self.git.run(repository, "ls-tree", "-r", "-z", commit))
        entries = (line.partition("\t") for line in listing.split("\0") if line.startswith("160000 "))
        return {path: (about.split()[2], urls.get(path)) for about, _, path in entries}

    def _settings(self, repository: Repository, commit: str, name: str) -> dict[str, str]:
        try:
            listing = self.git.run(
                repository, "config", "--no-includes", f"--blob={commit}:{name}", "-z", "-l"
            )
        except GitError:
            return {}
        return dict(entry.partition("\n")[::2] for entry in os.fsdecode(listing).split("\0"))
