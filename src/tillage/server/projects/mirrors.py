"""One bare mirror for each repository. Mirrors are a cache: a deleted one is fetched again."""

import contextlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO
from urllib.parse import urlsplit

from tillage.secrets.hosts import Keyring, Login
from tillage.server.projects.checkout import Checkouts
from tillage.server.projects.git import Git, Repository
from tillage.server.projects.git import GitError as GitError
from tillage.server.projects.reach import Reach, short
from tillage.server.projects.remote import Remote


@dataclass(frozen=True)
class Commit:
    id: str
    subject: str


class Mirrors:
    def __init__(self, folder: Path, timeout: float) -> None:
        self._folder = folder
        self._git = Git(timeout)
        self._checkouts = Checkouts(self._git)

    def path(self, remote: Remote) -> Path:
        return self._folder / f"{short(remote.url)}.git"

    def fetch(self, remote: Remote) -> Commit:
        """Bring the mirror up to date, and return the head of the branch."""
        ref = self._fetch(remote, f"refs/heads/{remote.branch}" if remote.branch else "HEAD")
        line = self._read(remote, "rev-list", "-1", "--no-commit-header", "--format=%H %s", ref, "--")
        commit, _, subject = line.rstrip("\n").partition(" ")
        return Commit(commit, subject[:200])

    def ref(self, remote: Remote) -> str:
        """The full name of the tracked branch, which a run's identity carries."""
        if remote.branch:
            return f"refs/heads/{remote.branch}"
        listing = self._read(remote, "ls-remote", "--symref", "--", remote.url, "HEAD")
        return found[1] if (found := re.search(r"^ref: (\S+)\tHEAD$", listing, re.MULTILINE)) else "HEAD"

    def descends(self, remote: Remote, old: str, new: str) -> bool:
        """False after a force push, and when the old commit is gone."""
        return self._git.succeeds(self._repository(remote), "merge-base", "--is-ancestor", old, new)

    def authors(self, remote: Remote, old: str | None, new: str) -> frozenset[str]:
        """Who wrote the commits since `old`, or else the last one. To merge a change is not to write it."""
        listing = ("rev-list", "--no-merges", "--no-commit-header", "--format=%ae", "--ignore-missing")
        found = self._read(remote, *listing, new, f"^{old}", "--") if old else ""
        return frozenset((found or self._read(remote, *listing, "-1", new, "--")).casefold().split())

    def archive(self, remote: Remote, commit: str, credentials: Mapping[str, str] = {}) -> IO[bytes]:
        """The commit as a tar, in a nameless file: it is known to be whole before any of it is sent.

        `credentials` are the stack's `fetch` values by host, for submodules and LFS files.
        """
        repository = self._repository(remote)
        reach = Reach(repository, Keyring.parse(credentials))
        with contextlib.suppress(GitError, FileNotFoundError):
            return self._checkouts.archive(reach, commit)
        self.fetch(remote)
        if not self._git.succeeds(repository, "cat-file", "-e", commit):
            self._fetch(remote, commit)
        return self._checkouts.archive(reach, commit)

    def close(self) -> None:
        """Stop the git processes that are still at work."""
        self._git.close()

    def _repository(self, remote: Remote) -> Repository:
        login = None
        if remote.token and remote.url.startswith(("https://", "http://")):
            login = Login(urlsplit(remote.url).username or "oauth2", remote.token)
        return Repository(self.path(remote), remote.url, login, as_server=True)

    def _fetch(self, remote: Remote, wanted: str) -> str:
        # Hashed, so that a branch `a` can give way to a branch `a/b`.
        ref = f"refs/tillage/{short(wanted)}"
        self._git.fetch(self._repository(remote), wanted, ref)
        return ref

    def _read(self, remote: Remote, *args: str) -> str:
        return self._git.run(self._repository(remote), *args).decode(errors="replace")
