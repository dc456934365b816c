"""One bare mirror for each repository. Mirrors are a cache: a deleted one is fetched again."""

import contextlib
import hashlib
import os
import shutil
import signal
import subprocess
import tempfile
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO
from urllib.parse import urlsplit

from tillage.errors import TillageError
from tillage.server.projects.remote import Remote

# A run must see the files that a checkout has, whatever the repository says about its archives.
_ATTRIBUTES = "* -export-ignore -export-subst -filter\n"
_SETTINGS = ("core.autocrlf=false", "tar.umask=022", "http.lowSpeedLimit=1", "http.lowSpeedTime=60")
# The token reaches git through the environment, and only when the repository's own host asks for it.
_HELPER = '!f() { test "$1" = get && printf "username=%s\\npassword=%s\\n" "$FORGE_USER" "$FORGE_TOKEN"; }; f'
_NOT_INHERITED = ("TILLAGE_", "GIT_DIR", "GIT_WORK_TREE", "GIT_OBJECT_", "GIT_TRACE", "GIT_CURL_VERBOSE")


class GitError(TillageError):
    """Git failed, or took too long."""


@dataclass(frozen=True)
class Commit:
    id: str
    subject: str


class Mirrors:
    def __init__(self, folder: Path, timeout: float) -> None:
        self._folder = folder
        self._timeout = timeout
        self._fetching: dict[str, threading.Lock] = {}
        self._running: set[subprocess.Popen[bytes]] = set()
        self._closed = False

    def path(self, remote: Remote) -> Path:
        return self._folder / f"{_short(remote.url)}.git"

    def fetch(self, remote: Remote) -> Commit:
        """Bring the mirror up to date, and return the head of the branch."""
        ref = self._fetch(remote, f"refs/heads/{remote.branch}" if remote.branch else "HEAD")
        line = self._git(remote, "rev-list", "-1", "--no-commit-header", "--format=%H %s", ref, "--")
        commit, _, subject = line.rstrip("\n").partition(" ")
        return Commit(commit, subject[:200])

    def descends(self, remote: Remote, old: str, new: str) -> bool:
        """False after a force push, and when the old commit is gone."""
        return self._succeeds(remote, "merge-base", "--is-ancestor", old, new)

    def authors(self, remote: Remote, old: str | None, new: str) -> frozenset[str]:
        """Who wrote the commits since `old`, or else the last one. To merge a change is not to write it."""
        listing = ("rev-list", "--no-merges", "--no-commit-header", "--format=%ae", "--ignore-missing")
        found = self._git(remote, *listing, new, f"^{old}", "--") if old else ""
        return frozenset((found or self._git(remote, *listing, "-1", new, "--")).casefold().split())

    def archive(self, remote: Remote, commit: str, credentials: Mapping[str, str] = {}) -> IO[bytes]:
        """The commit as a tar, in a nameless file: it is known to be whole before any of it is sent."""
        with contextlib.suppress(GitError, FileNotFoundError):
            return self._archive(remote, commit)
        self.fetch(remote)
        if not self._succeeds(remote, "cat-file", "-e", commit):
            self._fetch(remote, commit)
        return self._archive(remote, commit)

    def close(self) -> None:
        """Stop the git processes that are still at work."""
        self._closed = True
        for process in list(self._running):
            _kill(process)

    def _archive(self, remote: Remote, commit: str) -> IO[bytes]:
        with contextlib.ExitStack() as on_failure:
            file = on_failure.enter_context(tempfile.TemporaryFile(dir=self._folder))
            self._git(remote, "archive", "--format=tar", commit, output=file)
            on_failure.pop_all()
        return file

    def _fetch(self, remote: Remote, wanted: str) -> str:
        # Hashed, so that a branch `a` can give way to a branch `a/b`.
        ref = f"refs/tillage/{_short(wanted)}"
        with self._fetching.setdefault(remote.url, threading.Lock()):
            self._prepare(remote)
            (self.path(remote) / f"{ref}.lock").unlink(missing_ok=True)  # left by a git that was killed
            options = ("--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules")
            self._git(remote, "fetch", *options, "--", remote.url, f"+{wanted}:{ref}")
        return ref

    def _prepare(self, remote: Remote) -> None:
        mirror = self.path(remote)
        ready = mirror / "info/attributes"
        if all(part.exists() for part in (ready, mirror / "HEAD", mirror / "objects", mirror / "refs")):
            return
        shutil.rmtree(mirror, ignore_errors=True)
        ready.parent.mkdir(parents=True)
        self._git(remote, "init", "--quiet", "--bare", "--template=")
        draft = ready.with_suffix(".new")
        draft.write_text(_ATTRIBUTES)
        draft.replace(ready)

    def _succeeds(self, remote: Remote, *args: str) -> bool:
        try:
            self._git(remote, *args)
        except GitError:
            return False
        return True

    def _git(self, remote: Remote, *args: str, output: IO[bytes] | None = None) -> str:
        settings = list(_SETTINGS)
        env = _environment()
        if remote.token and args[0] == "fetch" and remote.url.startswith(("https://", "http://")):
            parts = urlsplit(remote.url)
            origin = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
            settings += ["credential.helper=", f"credential.{origin}.helper={_HELPER}"]
            env |= {"FORGE_USER": parts.username or "oauth2", "FORGE_TOKEN": remote.token}
        options = [word for setting in settings for word in ("-c", setting)]
        with subprocess.Popen(
            ["git", f"--git-dir={self.path(remote)}", *options, *args],
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=output or subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,  # no terminal for ssh to prompt on, and one group to kill
        ) as process:
            self._running.add(process)
            try:
                out, err = process.communicate(timeout=0 if self._closed else self._timeout)
            except subprocess.TimeoutExpired:
                _kill(process)
                raise GitError(f"{remote.url}: git {args[0]} took over {self._timeout:g} seconds") from None
            finally:
                self._running.discard(process)
        if process.returncode:
            cause = err.decode(errors="replace").strip()
            cause = cause.replace(remote.token, "***") if remote.token else cause
            raise GitError(f"{remote.url}: git {args[0]} failed: {cause[-2000:]}")
        return (out or b"").decode(errors="replace")


def _environment() -> dict[str, str]:
    env = {name: value for name, value in os.environ.items() if not name.startswith(_NOT_INHERITED)}
    if env.get("SSL_CERT_FILE"):
        env.setdefault("GIT_SSL_CAINFO", env["SSL_CERT_FILE"])
    return env | {
        "GIT_ALLOW_PROTOCOL": "https:http:ssh:file",
        "GIT_TERMINAL_PROMPT": "0",
        "GIT_ASKPASS": "",
        "SSH_ASKPASS_REQUIRE": "never",
        "LC_ALL": "C",
    }


def _kill(process: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


def _short(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]
